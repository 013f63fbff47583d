"""Searches of EC2 for claims. Those who wait together share one, and it reads no page unasked.

Nothing that is read here makes the service track an instance.
"""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from cachetools import TTLCache

from attachsvc.clock import Clock
from attachsvc.control.observe.observer import Observer
from attachsvc.control.tasks import Tasks
from attachsvc.core.observation import ObservedInstance, ObservedVolume
from attachsvc.ec2.gateway import INSTANCES, VOLUMES, Ec2, Page

T = TypeVar("T")
Filters = Mapping[str, Sequence[str]]

_MOST_SHARED, _SHARED_FOR = 256, 15.0  # searches, and seconds


class Listing(Generic[T]):
    """What one search has found so far."""

    def __init__(self, action: str, pages: AsyncIterator[Page[T]]) -> None:
        self.items: list[T] = []
        self.at = 0.0  # when its first call started
        self.complete = False
        self.action, self.pages = action, pages
        self.ticket: int | None = None  # drawn just before its first call
        self.reading: asyncio.Task[None] | None = None
        self.waiters = 0

    @property
    def failed(self) -> bool:
        return self.reading is not None and self.reading.done()


class Searches:
    """A caller draws a ticket on arrival, and is given only searches that start after that."""

    def __init__(self, ec2: Ec2, observer: Observer, clock: Clock, tasks: Tasks) -> None:
        self._ec2, self._observer, self._clock, self._tasks = ec2, observer, clock, tasks
        self._latest: TTLCache[Hashable, Listing[Any]] = TTLCache(
            _MOST_SHARED, _SHARED_FOR, clock.now
        )
        self._tickets = itertools.count()

    def ticket(self) -> int:
        return next(self._tickets)

    def volumes(
        self, ticket: int, filters: Filters, page_size: int | None = None
    ) -> Listing[ObservedVolume]:
        key = (page_size, *sorted((name, tuple(values)) for name, values in filters.items()))
        return self._shared(
            ticket, key, VOLUMES, lambda: self._ec2.volume_pages(filters, size=page_size)
        )

    def instances(self, ticket: int, ids: Sequence[str]) -> Listing[ObservedInstance]:
        async def pages() -> AsyncIterator[Page[ObservedInstance]]:
            at, found = self._clock.now(), []
            async for part in self._observer.instance_reader.read(ids):
                if part.error:
                    raise part.error
                found += [each.value for each in part.reads.values() if each.value]
            yield Page(found, at, last=True)

        return self._shared(ticket, ("ids", *ids), INSTANCES, pages)

    def instances_in(
        self, ticket: int, zone: str, states: Sequence[str]
    ) -> Listing[ObservedInstance]:
        async def pages() -> AsyncIterator[Page[ObservedInstance]]:
            at, found = self._clock.now(), await self._ec2.instances_in(zone, states)
            yield Page(list(found.values()), at, last=True)

        return self._shared(ticket, ("zone", zone, *states), INSTANCES, pages)

    async def read_more(self, listing: Listing[T], deadline: float) -> None:
        """One more page. If it fails, the listing fails for everyone who shares it."""
        listing.reading = reading = listing.reading or self._tasks.spawn(self._read_page(listing))
        listing.waiters += 1
        try:
            await self._observer.within_wait(deadline - self._clock.now(), asyncio.shield(reading))
        finally:
            listing.waiters -= 1
            if not listing.waiters and listing.ticket is None:  # it need not stay in the queue
                reading.cancel()
                listing.reading = None

    async def read_all(self, listing: Listing[T], deadline: float) -> Listing[T]:
        while not listing.complete:
            await self.read_more(listing, deadline)
        return listing

    def _shared(
        self, ticket: int, key: Hashable, action: str, pages: Callable[[], AsyncIterator[Page[T]]]
    ) -> Listing[T]:
        listing = self._latest.get(key)
        if not listing or listing.failed or (listing.ticket or ticket) < ticket:
            self._latest[key] = listing = Listing(action, pages())
        return listing

    async def _read_page(self, listing: Listing[T]) -> None:
        if listing.ticket is None:  # the gateway pays for the later pages
            await self._ec2.take_share(listing.action)
            listing.ticket = self.ticket()
        page = await anext(listing.pages)
        listing.items += page.items
        listing.at, listing.complete, listing.reading = listing.at or page.at, page.last, None
