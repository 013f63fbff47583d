"""The real service in this process and in fast-forwarded time, ready to be killed at any write."""

import asyncio
import contextlib
from random import Random

from attachsvc.common.errors import Code, Error
from attachsvc.service.clock import Clock
from attachsvc.service.control.service import Service
from attachsvc.service.ec2.gateway import Ec2
from attachsvc.service.metrics import Metrics
from attachsvc.service.store.store import Store
from attachsvc.service.store.topics import ANYTHING
from tests.support.ec2sim import SimTransport

_HOP = 0.001


class Killed(Exception):
    """What a caller sees of a replica that dies: a closed connection."""


class LoopStore(Store):
    """The real transactions, with timers in the place of threads and of LISTEN and NOTIFY."""

    def __init__(self, replica, clock, metrics):
        super().__init__(replica.world.database, clock, metrics)
        self.replica, self.shared = replica, replica.world.shared
        self._resume_at = 0

    def freeze(self, seconds):
        """Nothing is run or delivered for that long, as in a process that was stopped."""
        self._resume_at = asyncio.get_running_loop().time() + seconds

    def set_away(self, away):
        if self.shared and self.changes.complete == away:
            self.changes.complete = not away
            self.changes.publish([ANYTHING])

    def _run(self, threads, job):
        future = asyncio.get_running_loop().create_future()
        self._later(self._execute, job, future)
        return future

    def _later(self, function, *arguments):
        loop = asyncio.get_running_loop()

        def run():
            if loop.time() < self._resume_at:
                loop.call_at(self._resume_at + _HOP, run)
            elif self.replica.alive:
                function(*arguments)

        slow = self.replica.random.random() < self.replica.world.slow_hops
        loop.call_later(_HOP * (200 if slow else 1) * self.replica.random.uniform(0.5, 1.5), run)

    def _execute(self, job, future):
        try:
            outcome = future.set_result, job()
        except Exception as error:
            outcome = future.set_exception, error
        self._later(*outcome)

    def reference_time(self, tx):
        world = self.replica.world
        return world.now() + world.clock_errors["database" if self.shared else "host"]

    def _transact(self, batch, *, write, only_needs):
        world = self.replica.world
        if world.database_away:
            raise Error(Code.UNAVAILABLE, "the database is away: a drill")
        outcomes = super()._transact(batch, write=write, only_needs=only_needs)
        if topics := [topic for each in outcomes if each.tx for topic in each.tx.topics]:
            for other in world.replicas:
                if other.alive and other is not self.replica:
                    other.store._later(other.store.changes.publish, topics)
            world.on_write(self.replica, "after")
        return outcomes

    def _finish(self, tx):
        if tx.topics or tx.events:
            self.replica.world.on_write(self.replica, "before")
        if not self.replica.alive:
            raise Killed
        super()._finish(tx)


class Replica:
    def __init__(self, world, seed):
        self.world, self.random, self.alive = world, Random(seed), True
        clock = Clock(
            asyncio.get_running_loop().time,
            wall=lambda: world.now() + world.clock_errors["host"],
            boot_id=f"boot {world.boots}",
        )
        self.metrics, self._transport = (
            Metrics(),
            SimTransport(world.ec2, timeout=world.read_timeout),
        )
        self.store = LoopStore(self, clock, self.metrics)
        self.service = Service(
            world.settings,
            self.store,
            Ec2(self, world.settings, clock, self.metrics),
            identify=None,
            clock=clock,
            metrics=self.metrics,
            random=self.random,
            rules=world.rules,
        )
        self._requests = {}
        self.started = asyncio.Event()  # the real server accepts no connection before that
        self.dying = None

    async def call(self, action, params):
        if not self.alive:
            await asyncio.Future()
        return await self._transport.call(action, params)

    async def serve(self, request):
        """The request's result, or `Killed` if the replica does not live to give it."""
        if not self.alive:
            request.close()
            raise Killed
        task = asyncio.ensure_future(request)
        self._requests[task] = None
        try:
            await asyncio.wait([task])
        finally:
            del self._requests[task]
            task.cancel()
        if task.cancelled():
            raise Killed
        if not self.alive:
            raise Killed from task.exception()
        return task.result()

    def kill(self):
        if self.alive:
            self.alive = False
            for task in self._requests:
                task.cancel()
            self.dying = asyncio.ensure_future(self.service.deps.tasks.close())

    async def stop(self):
        with contextlib.suppress(Killed):
            await self.serve(self.service.stop())
        self.kill()
