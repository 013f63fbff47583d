"""The service, its database and a simulated EC2, for tests in fast-forwarded time."""

import asyncio
import contextlib
import itertools
import os
import tempfile
from dataclasses import replace

import pytest
import structlog

from attachsvc import wire
from attachsvc.common.access import ANYONE
from attachsvc.common.errors import Error
from attachsvc.service.control.service import rules_of
from attachsvc.service.core.attachment.record import DetachRequest, Pair
from attachsvc.service.store import schema
from attachsvc.service.store.attachment import attachments
from attachsvc.service.store.operation import events, meta
from attachsvc.service.store.sql.database import Database
from attachsvc.service.store.store import transact
from attachsvc.settings import Settings
from tests.support.ec2sim import Ec2Sim
from tests.support.replica import Replica

EPOCH = 1_800_000_000
_ONLY_RULES = ("watch_time", "lease_term", "lapse_time")  # which no setting changes


class World:
    """Settings are the defaults unless given. With `shared`, replicas take turns at a lease."""

    def __init__(self, database, *, seed=0, shared=False, **settings):
        rules = {name: settings.pop(name) for name in _ONLY_RULES if name in settings}
        loop = asyncio.get_running_loop()
        self.now = lambda: EPOCH + loop.time()
        self.database, self.shared, self.ec2 = database, shared, Ec2Sim(self.now, seed)
        self.settings = Settings(auth="off", **settings)
        self.rules = replace(rules_of(self.settings), **rules)
        self.replicas, self._seeds = [], (f"{seed} {n}" for n in itertools.count())
        self.database_away, self.slow_hops, self.read_timeout = False, 0, 10
        self.clock_errors, self.boots = {"host": 0, "database": 0}, 0
        self.on_write = lambda replica, moment: None
        self.transact(lambda tx: meta.bind_to_region(tx, "us-east-1"))

    @property
    def replica(self):
        return next(each for each in self.replicas if each.alive)

    @property
    def service(self):
        return self.replica.service

    async def start(self):
        replica = Replica(self, next(self._seeds))
        self.replicas.append(replica)
        try:
            await replica.serve(replica.service.start())
        except Error:
            replica.kill()
            raise
        replica.started.set()
        return replica

    async def crash_and_restart(self, after=1):
        self.replica.kill()
        await asyncio.sleep(after)
        await self.start()

    def step_clock(self, which, by):
        """Step the wall clock of every replica's "host", or of the shared "database".

        `now` and EC2 keep the true time.
        """
        self.clock_errors[which] += by

    def reboot(self):
        """Replicas that start from now on cannot tell from the uptime how much time has passed."""
        self.boots += 1

    async def lose_database(self):
        self.replica.kill()
        wipe(self.database)
        self.transact(lambda tx: meta.bind_to_region(tx, "us-east-1"))
        await self.start()

    async def close(self):
        for each in self.replicas:
            each.kill()
            await each.dying

    def set_database_away(self, away):
        self.database_away = away
        for each in self.replicas:
            if each.alive:
                each.store.set_away(away)

    def transact(self, work, write=True):
        return transact(self.database, self.now(), work, write=write)

    def records(self):
        return self.transact(lambda tx: attachments.page(tx, None, None, 10_000), write=False)

    def events(self, **query):
        return self.transact(lambda tx: events.page(tx, events.Query(10_000, **query)), write=False)

    def truth(self, volume, instance):
        """(state, device) in EC2 at this moment, or None."""
        found = self.ec2.attachment(volume, instance)
        return found and (found.state, found.device)

    def sent(self, action):
        return [each for each in self.ec2.calls if each.action.startswith(action)]

    async def until(self, check, within=3600):
        for _ in range(int(within / 0.05)):
            if result := check():
                return result
            await asyncio.sleep(0.05)
        raise AssertionError(f"still not so after {within} s")

    async def ask(self, request, on=None):
        replica = on or self.replica

        async def once_started():
            await replica.started.wait()
            return await request(replica.service)

        return await replica.serve(once_started())

    async def attach(self, volume, instance, *, wait=300, caller=ANYONE, on=None, **options):
        pair, body = Pair(instance, volume), wire.AttachRequest(**options)
        return await self.ask(lambda it: it.attachments.attach(caller, pair, body, wait), on)

    async def detach(self, volume, instance, *, wait=300, caller=ANYONE, on=None, **options):
        if options.get("force") or options.get("override"):
            options = {"reason": "a drill", "override": True} | options
        pair, request = Pair(instance, volume), DetachRequest(caller.name, **options)
        return await self.ask(lambda it: it.attachments.detach(caller, pair, request, wait), on)

    async def get(self, volume, instance, *, wait=300, on=None):
        return await self.ask(lambda it: it.attachments.get(Pair(instance, volume), wait), on)

    async def claim(self, name, instance, tags, *, wait=300, caller=ANYONE, on=None, **options):
        body = wire.ClaimRequest(tags=tags, **options)
        return await self.ask(lambda it: it.claims.claim(caller, instance, name, body, wait), on)

    async def report(self, instance, *mounted, caller=ANYONE, on=None, **options):
        body = wire.ReportRequest(mounted=list(mounted), **options)
        return await self.ask(lambda it: it.reports.take(caller, instance, body), on)

    async def grant_format(self, volume, instance, *, caller=ANYONE, **options):
        pair, body = Pair(instance, volume), wire.FormatRequest(**options)
        return await self.ask(lambda it: it.formats.grant(caller, pair, body))

    async def mapping(self, instance, *, fresh=False, on=None):
        return (await self.ask(lambda it: it.cache.get(instance, fresh=fresh), on)).parsed()

    async def entry(self, volume, instance, on=None):
        devices = (await self.mapping(instance, on=on)).devices
        return next((each for each in devices if each.volume_id == volume), None)


async def refusal(request):
    """The error that the request must end with."""
    with pytest.raises(Error) as caught:
        await request
    return caught.value


@contextlib.contextmanager
def scratch_database():
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with (
        tempfile.TemporaryDirectory(dir=in_memory) as folder,
        contextlib.closing(Database(f"sqlite:///{folder}/state.db")) as database,
    ):
        database.prepare()
        yield database


def wipe(database):
    with database.begin(write=True) as connection:
        for table in schema.metadata.sorted_tables:
            if table is not schema.lease:
                connection.execute(table.delete())
        connection.execute(schema.lease.update().values(expires_at=0, swept_at=0))


@contextlib.contextmanager
def logged_crashes():
    """Collects what the service logs as its own faults, and keeps the rest of the log quiet."""
    crashes, before = [], structlog.get_config()

    def collect(_, level, entry):
        if level in ("error", "exception"):
            crashes.append(structlog.processors.format_exc_info(_, level, entry))
        raise structlog.DropEvent

    structlog.configure(processors=[collect])
    try:
        yield crashes
    finally:
        structlog.configure(**before)
