"""The reads that jobs need besides volumes and instances."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from attachsvc.clock import Clock
from attachsvc.control.observe.batcher import Batcher, Fetch, Part, in_one_part
from attachsvc.control.observe.read_timeout import ReadTimeout
from attachsvc.control.tasks import Tasks
from attachsvc.core.observation import Read
from attachsvc.core.reads import Resource
from attachsvc.ec2 import listings
from attachsvc.ec2.gateway import MODIFICATIONS, SNAPSHOTS, VOLUMES, Ec2

T = TypeVar("T")


def batchers(
    ec2: Ec2, clock: Clock, tasks: Tasks, timeout: ReadTimeout
) -> dict[Resource, Batcher[Any]]:
    def by_id(
        action: str, read: Callable[[Ec2, Sequence[str]], Awaitable[dict[str, T]]]
    ) -> Batcher[T]:
        fetch = in_one_part(partial(read, ec2), clock)
        return Batcher(fetch, ec2.shares[action], clock, tasks, timeout)

    def by_tags(
        action: str, search: Callable[[Ec2, Mapping[str, str]], Awaitable[T]]
    ) -> Batcher[T]:
        fetch = _one_search_each(ec2, action, search, clock)
        return Batcher(fetch, ec2.shares[action], clock, tasks, timeout)

    return {
        Resource.SNAPSHOT: by_id(SNAPSHOTS, listings.snapshots),
        Resource.MODIFICATION: by_id(MODIFICATIONS, listings.modifications),
        Resource.TAGGED_VOLUMES: by_tags(VOLUMES, listings.tagged_volumes),
        Resource.TAGGED_SNAPSHOTS: by_tags(SNAPSHOTS, listings.tagged_snapshots),
    }


def _one_search_each(
    ec2: Ec2, action: str, search: Callable[[Ec2, Mapping[str, str]], Awaitable[T]], clock: Clock
) -> Fetch[T]:
    """Those who wait for the same tags share a call. Different tags cannot."""

    async def parts(searches: Sequence[str]) -> AsyncIterator[Part[T]]:
        for number, tags in enumerate(searches):
            if number:
                await ec2.take_share(action)
            at, found = clock.now(), await search(ec2, json.loads(tags))
            yield Part([tags], {tags: Read(found, at, clock.now(), clock.ec2_offset)})

    return parts
