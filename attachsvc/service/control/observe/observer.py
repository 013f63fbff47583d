"""Reads of EC2 on behalf of requests."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import Any, TypeVar

from cachetools import TTLCache

from attachsvc.service.clock import Clock
from attachsvc.service.control.observe.batcher import Batcher, Part, Searcher
from attachsvc.service.control.observe.batchers import batchers
from attachsvc.service.control.observe.directory import InstanceDirectory
from attachsvc.service.control.observe.read_timeout import LEAST_WAIT, ReadTimeout
from attachsvc.service.control.observe.zones import InstanceReader
from attachsvc.service.control.tasks import Tasks
from attachsvc.service.core.attachment.record import Pair
from attachsvc.service.core.observation import ObservedVolume, Read
from attachsvc.service.core.reads import Observation, Resource, Target
from attachsvc.service.core.steps import GUARD_AGE
from attachsvc.service.ec2.gateway import INSTANCES, VOLUMES, Ec2
from attachsvc.service.store.store import Store

T = TypeVar("T")

_MOST_HANDED_ON = 1000


class Observer:
    def __init__(self, ec2: Ec2, store: Store, clock: Clock, tasks: Tasks) -> None:
        self.timeout = timeout = ReadTimeout(ec2.health)
        self.directory = InstanceDirectory()
        self.instance_reader = reader = InstanceReader(ec2, store, self.directory, clock, tasks)
        self.volumes = Batcher(self._read_volumes, ec2.shares[VOLUMES], clock, tasks, timeout)
        self.instances = Batcher(reader.read, ec2.shares[INSTANCES], clock, tasks, timeout)
        self._batchers: dict[Resource, Batcher[Any]] = {
            Resource.VOLUME: self.volumes,
            Resource.INSTANCE: self.instances,
            Resource.HOLDER: Batcher(reader.read, ec2.shares[INSTANCES], clock, tasks, timeout),
            **batchers(ec2, clock, tasks, timeout),
        }
        self._ec2 = ec2
        # Reads that a request made before it was accepted, for its driver to start from.
        self.handed_on: TTLCache[Pair, Observation] = TTLCache(
            _MOST_HANDED_ON, GUARD_AGE, clock.now
        )

    @property
    def trouble(self) -> str | None:
        """Why some kind of read is failing."""
        if zones := ", ".join(self.instance_reader.failed_zones):
            return f"{self._ec2.trouble}; instances are read by zone, which fails in {zones}"
        return self._ec2.trouble

    async def within_wait(self, seconds_left: float, reads: Awaitable[T]) -> T:
        """Make these reads within the caller's wait, or fail.

        For reads that come before a request is accepted, when no 202 can be given yet.
        """
        return await self.timeout.within(max(seconds_left, LEAST_WAIT), reads)

    def want(self, target: Target, due: float, earliest: float) -> asyncio.Future[Read[Any]]:
        return self._batchers[target.resource].want(target.id, due, earliest)

    def join(self, target: Target, since: float) -> asyncio.Future[Read[Any]] | None:
        """A search that others have begun since then, if there is one."""
        batcher = self._batchers[target.resource]
        return batcher.join(target.id, since) if isinstance(batcher, Searcher) else None

    def is_under_way(self, target: Target, read: asyncio.Future[Read[Any]]) -> bool:
        return self._batchers[target.resource].is_under_way(read)

    async def read(self, target: Target, not_before: float = 0) -> Read[Any]:
        batcher = self._batchers[target.resource]
        return await (
            batcher.read_at(target.id, not_before) if not_before else batcher.read(target.id)
        )

    def release_callers(self) -> None:
        self.timeout.cut_short()

    async def _read_volumes(self, ids: Sequence[str]) -> AsyncIterator[Part[ObservedVolume]]:
        yield Part(ids, await self._ec2.volumes(ids))
