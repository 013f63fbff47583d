"""A real service on the simulator, and plain HTTP callers of it."""

import contextlib
import json
import time

import httpx2

from attachsvc.common.access import Role
from attachsvc.service.store.operation import tokens
from attachsvc.service.store.sql.database import Database
from attachsvc.service.store.store import transact
from tests.support.ec2sim import Ec2Sim, SimServer
from tests.support.service_thread import ServiceThread

GROUP = {"attachsvc:group": "db"}
UUID = "0b0e6f0c-3c1d-4d53-9a55-5d2f7c1e8a10"
_SETTINGS = {
    "auth": "on",
    "settle_time": 0.1,
    "attach_timeout": 600,
    "detach_timeout": 600,
    "reconcile_interval": 3600,
    "describe_rate": 400,
    "mutation_rate": 400,
}


@contextlib.contextmanager
def deployed(folder, **settings):
    ec2 = Ec2Sim(now=time.time, attach_seconds=0, detach_seconds=0)
    ec2.buckets.clear()
    with (
        SimServer(ec2) as server,
        ServiceThread(server.url, folder, **_SETTINGS | settings) as service,
        contextlib.ExitStack() as stack,
    ):
        yield Deployment(ec2, service, stack)


class Deployment:
    def __init__(self, ec2, service, stack):
        self.ec2, self.service, self._stack = ec2, service, stack
        database = Database(service.env["ATTACHSVC_DATABASE"])
        self._database = stack.enter_context(contextlib.closing(database))
        self.stranger, self.admin = self.caller(None), self.with_role("admin", name="on-call")

    def transact(self, work):
        return transact(self._database, time.time(), work)

    def token(self, role, **details):
        return self.transact(lambda tx: tokens.create(tx, Role(role), actor="test", **details))[0]

    def caller(self, token, **headers):
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        http = httpx2.Client(base_url=self.service.url, headers=headers, timeout=60, verify=False)
        return self._stack.enter_context(http)

    def with_role(self, role, **details):
        return self.caller(self.token(role, **details))

    def agent(self, tags=GROUP):
        """A new instance, and its agent."""
        instance = self.ec2.add_instance(tags=tags)
        return instance, self.with_role("agent", instance_id=instance)

    def events(self, **query):
        return self.admin.get("/v1/events", params={"limit": 1000} | query).json()["items"]

    def log(self):
        return [json.loads(line) for line in self.service.log.read_text().splitlines()]


def pair(instance, volume):
    return f"/v1/instances/{instance}/attachments/{volume}"


def devices(instance):
    return f"/v1/instances/{instance}/devices"


def problem(reply):
    """A reply as "STATUS code: detail", once it is known to be a well-formed problem."""
    assert reply.headers["content-type"] == "application/problem+json", reply.text
    body = reply.json()
    assert body["status"] == reply.status_code and isinstance(body["retryable"], bool)
    assert ("retry-after" in reply.headers) == (reply.status_code in (429, 503))
    return f"{reply.status_code} {body['code']}: {body['detail']}"
