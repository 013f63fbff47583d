"""Waiting for accepted work to end. It goes through the store, so any replica can do it."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

from attachsvc.control.dependencies import Dependencies
from attachsvc.core.errors import Error
from attachsvc.store.topics import Topic
from attachsvc.store.transaction import Transaction

T = TypeVar("T")


async def wait_for_end(
    deps: Dependencies,
    topic: Topic,
    accepted: T,
    *,
    load: Callable[[Transaction], T],
    has_ended: Callable[[T], bool],
    deadline: float,
) -> T:
    """The work as it stands once it has ended, the deadline has passed or the service is stopping.

    `accepted` is the work as the request stored it. If the database goes away meanwhile, the caller
    gets the last state that could be read and no error, since the request still stands.
    """
    changes, latest = deps.store.changes, accepted
    if deps.clock.now() >= deadline:
        return latest
    with changes.watch(topic) as watch:
        while True:
            with contextlib.suppress(Error):
                latest = await deps.store.read(load)
            if has_ended(latest) or changes.closing:
                return latest
            if not await watch.wait(deadline - deps.clock.now()):
                return latest
