"""How each kind of read, besides volumes and instances by id, is fetched and batched."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from attachsvc.service.clock import Clock
from attachsvc.service.control.observe.batcher import Batcher, Part, Searcher, in_one_part
from attachsvc.service.control.observe.read_timeout import ReadTimeout
from attachsvc.service.control.tasks import Tasks
from attachsvc.service.core.observation import Read
from attachsvc.service.core.reads import Resource
from attachsvc.service.ec2 import listings
from attachsvc.service.ec2.gateway import INSTANCES, MODIFICATIONS, SNAPSHOTS, VOLUMES, Ec2

T = TypeVar("T")


def batchers(
    ec2: Ec2, clock: Clock, tasks: Tasks, timeout: ReadTimeout
) -> dict[Resource, Batcher[Any]]:
    def by_id(
        action: str, read: Callable[[Ec2, Sequence[str]], Awaitable[dict[str, T]]]
    ) -> Batcher[T]:
        fetch = in_one_part(partial(read, ec2), clock)
        return Batcher(fetch, ec2.shares[action], clock, tasks, timeout)

    def one_by_one(action: str, read: Callable[[str], Awaitable[T | None]]) -> Batcher[T]:
        async def fetch(ids: Sequence[str]) -> AsyncIterator[Part[T]]:
            at, found = clock.now(), await read(ids[0])
            yield Part(ids, {ids[0]: Read(found, at, clock.now(), clock.ec2_offset)})

        return Searcher(fetch, ec2.shares[action], clock, tasks, timeout)

    def searches(action: str, search: Callable[..., Awaitable[T]]) -> Batcher[T]:
        return one_by_one(action, lambda id: search(ec2, **json.loads(id)))

    return {
        Resource.SNAPSHOT: by_id(SNAPSHOTS, listings.snapshots),
        Resource.SNAPSHOTS_OF: by_id(SNAPSHOTS, listings.snapshots_of),
        Resource.MODIFICATION: by_id(MODIFICATIONS, listings.modifications),
        Resource.ANYONES_SNAPSHOT: one_by_one(SNAPSHOTS, partial(listings.anyones_snapshot, ec2)),
        Resource.VOLUME_SEARCH: searches(VOLUMES, listings.volumes_with),
        Resource.INSTANCE_SEARCH: searches(INSTANCES, listings.instances_in),
        Resource.SNAPSHOT_SEARCH: searches(SNAPSHOTS, listings.tagged_snapshots),
    }
