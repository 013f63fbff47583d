"""The real service, auth on, in front of the EC2 simulator. Everything is on loopback."""

import contextlib
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import make_url

from attachsvc.common.access import Role
from attachsvc.service.store.operation import tokens
from attachsvc.service.store.sql.database import Database
from attachsvc.service.store.store import transact
from benchmarks.caller import Caller
from benchmarks.figures import require
from benchmarks.link import Link
from tests.support import postgres
from tests.support.ec2sim import Ec2Sim, SimServer
from tests.support.process import ServiceProcess

READ_ROUND_TRIP, WRITE_ROUND_TRIP = 0.08, 0.2


@dataclass(frozen=True)
class Deployment:
    ec2: Ec2Sim
    service: ServiceProcess
    token: str  # an operator's
    link: Link | None = None

    def caller(self, token=None):
        return Caller(self.service.port, token or self.token)

    async def request(self, method, path):
        with self.caller() as caller:
            return await caller.request(method, path)

    def database(self):
        return contextlib.closing(Database(self.service.env["ATTACHSVC_DATABASE"]))

    def agent_tokens(self, instances):
        def create(tx):
            return {
                each: tokens.create(tx, Role.AGENT, actor="benchmark", instance_id=each)[0]
                for each in instances
            }

        with self.database() as database:
            return transact(database, time.time(), create)

    def processor_seconds(self):
        return processor_seconds(self.service.process.pid)

    def peak_megabytes(self):
        status = Path(f"/proc/{self.service.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024 // 10**6


@contextlib.contextmanager
def deployed(ec2, folder, *, on_postgres=False, far=False, **settings):
    """Default settings but for those given. `far` means on PostgreSQL, behind a `Link`."""
    folder.mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        link = None
        if on_postgres or far:
            settings |= stack.enter_context(postgres_database())
        if far:
            url = make_url(settings["database"])
            link = stack.enter_context(Link(url.port).relaying())
            settings["database"] = url.set(port=link.port).render_as_string(hide_password=False)
        server = stack.enter_context(SimServer(ec2, read=READ_ROUND_TRIP, write=WRITE_ROUND_TRIP))
        service = stack.enter_context(
            ServiceProcess(server.url, folder, quick=False, auth="on", **settings)
        )
        created = service.run("token", "create", "--role", "operator")
        require(created.returncode == 0, f"no token: {created.stderr}")
        yield Deployment(ec2, service, created.stdout.strip(), link)
    require(not ec2.violations, f"the service misused EC2: {ec2.violations[:3]}")


@contextlib.contextmanager
def postgres_database():
    """The setting for an empty database, on a server of its own."""
    require(postgres.available(), postgres.SKIP_REASON)
    with postgres.Postgres(fsync="on", shared_buffers="128MB") as server:
        yield {"database": server.start().new_database()}


def processor_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def throttled(calls):
    return sum(each.outcome == "RequestLimitExceeded" for each in calls)


def describes(calls):
    return [each.action for each in calls if each.action.startswith("Describe")]
