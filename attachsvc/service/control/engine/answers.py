"""Waiting for accepted work to end. It goes through the store, so any replica can do it."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

from attachsvc.common.errors import Error
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.store.sql.session import Need
from attachsvc.service.store.topics import Topic
from attachsvc.service.store.transaction import Transaction

T = TypeVar("T")

_LAST_READ = 0.5  # seconds past the deadline, to learn how far the work has got


async def wait_for_end(
    deps: Dependencies,
    topic: Topic,
    accepted: T,
    *,
    load: Callable[[Transaction], T],
    needs: Sequence[Need],
    has_ended: Callable[[T], bool],
    deadline: float,
) -> T:
    """The work as it stands once it has ended, the deadline has passed or the service is stopping.

    `topic` is announced when the work ends, and `accepted` is the work as the request stored it.
    If the database goes away meanwhile, the caller gets the last state that could be read and no
    error, since the request still stands.
    """
    changes, latest, in_time = deps.store.changes, accepted, True
    if deps.clock.now() >= deadline:
        return latest
    with changes.watch(topic) as watch:
        while True:
            with contextlib.suppress(Error, TimeoutError):
                async with asyncio.timeout(max(0, deadline - deps.clock.now()) + _LAST_READ):
                    latest = await deps.store.read(load, needs)
            if has_ended(latest) or changes.closing or not in_time:
                return latest
            in_time = await watch.wait(deadline - deps.clock.now())
