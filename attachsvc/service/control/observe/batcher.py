"""Joins everyone's reads of one kind into shared calls, so their number grows with time alone."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from cachetools import LRUCache, TTLCache

from attachsvc.common.errors import Error
from attachsvc.service import fairness
from attachsvc.service.clock import Clock
from attachsvc.service.control.observe.read_timeout import READ_TIMEOUT, ReadTimeout
from attachsvc.service.control.tasks import Tasks
from attachsvc.service.core.observation import Read
from attachsvc.service.ec2.gateway import MOST_IDS
from attachsvc.service.ec2.pacer import Pacer
from attachsvc.service.store.changes import Watch

T = TypeVar("T")

POLL_INTERVAL = 0.22  # the least between two calls, unless a request wants its first read
_MOST_SHARED, _SHARED_FOR = 256, 15.0  # searches, and seconds
_MOST_GROUPS = 1000  # of which it is remembered when each was last served
_EVERYONE = "(batched reads)"  # a batch serves all groups, and takes its turns under this name


@dataclass(frozen=True, slots=True)
class Part(Generic[T]):
    """What became of some of a batch's ids: a read for each, or one error for them all."""

    ids: Sequence[str]
    reads: Mapping[str, Read[T]]
    error: Error | None = None


Fetch = Callable[[Sequence[str]], AsyncIterator[Part[T]]]


def in_one_part(
    fetch: Callable[[Sequence[str]], Awaitable[dict[str, T]]], clock: Clock
) -> Fetch[T]:
    """Adapt a read that succeeds or fails as a whole to the batcher."""

    async def parts(ids: Sequence[str]) -> AsyncIterator[Part[T]]:
        at, found = clock.now(), await fetch(ids)
        ended_at, ec2_offset = clock.now(), clock.ec2_offset
        yield Part(ids, {id: Read(found.get(id), at, ended_at, ec2_offset) for id in ids})

    return parts


@dataclass(frozen=True, slots=True)
class _Want:
    id: str
    due: float
    earliest: float
    group: str


class Batcher(Generic[T]):
    """Every read that it hands out was started after it was asked for."""

    def __init__(
        self,
        fetch: Fetch[T],
        share: Pacer,
        clock: Clock,
        tasks: Tasks,
        timeout: ReadTimeout,
        most_ids: int = MOST_IDS,
    ) -> None:
        self._timeout, self._most_ids = timeout, most_ids
        self._served_at: LRUCache[str, float] = LRUCache(_MOST_GROUPS)
        self._fetch, self._share, self._clock, self._tasks = fetch, share, clock, tasks
        self._wants: dict[asyncio.Future[Read[T]], _Want] = {}
        self._sleeping: tuple[float, Watch] | None = None
        self._running, self._called_at = False, 0.0
        self.on_read: Callable[[Mapping[str, Read[T]]], object] = lambda _: None

    def want(self, id: str, due: float = 0, earliest: float = 0) -> asyncio.Future[Read[T]]:
        """Ask for a read.

        It causes a call at `due`, but joins any other from `earliest` on. Cancel it freely.
        """
        future: asyncio.Future[Read[T]] = asyncio.get_running_loop().create_future()
        self._wants[future] = _Want(id, due, earliest, fairness.current_group())
        future.add_done_callback(self._forget)
        if not self._running:
            self._running = True
            self._tasks.spawn(self._run())
        elif self._sleeping and due < self._sleeping[0]:
            self._sleeping[1].fire()
        return future

    def is_under_way(self, read: asyncio.Future[Read[T]]) -> bool:
        """Whether the call for a read that was wanted has been made, and has yet to be answered."""
        return not read.done() and read not in self._wants

    async def read(self, id: str, seconds: float = READ_TIMEOUT) -> Read[T]:
        return await self._timeout.within(seconds, self.want(id))

    async def read_at(self, id: str, moment: float) -> Read[T]:
        self._timeout.allow_for(delay := moment - self._clock.now())
        return await self._timeout.within(READ_TIMEOUT + delay, self.want(id, moment, moment))

    async def read_all(self, ids: Iterable[str]) -> dict[str, Read[T]]:
        """Read many ids in the background, giving way to the first reads of requests."""
        wanted = {each: self.want(each, self._clock.now()) for each in sorted(ids)}
        seconds = READ_TIMEOUT + len(wanted) / MOST_IDS / self._share.rate
        reads = await self._timeout.within(seconds, asyncio.gather(*wanted.values()))
        return dict(zip(wanted, reads, strict=True))

    def _forget(self, future: asyncio.Future[Read[T]]) -> None:
        self._wants.pop(future, None)
        if not future.cancelled():
            future.exception()  # whoever asked may have moved on

    async def _run(self) -> None:
        fairness.work_for(lambda: _EVERYONE)
        try:
            while self._wants:
                due = min(each.due for each in self._wants.values())
                due = due and max(due, self._called_at + POLL_INTERVAL)
                if (delay := due - self._clock.now()) > 0.001:
                    self._sleeping = due, Watch(self)
                    await self._sleeping[1].wait(delay)
                    continue
                await self._share.take()
                batch = self._take_batch()
                self._share.release(used=bool(batch))
                if batch:
                    self._called_at = self._clock.now()
                    self._tasks.spawn(self._serve(batch))
                await asyncio.sleep(0)  # for the wants that were cancelled to be forgotten
        finally:
            self._running, self._sleeping = False, None

    def _take_batch(self) -> dict[str, list[asyncio.Future[Read[T]]]]:
        """Choose the ids for the next call.

        If they do not all fit, the groups take turns. What is not yet due only fills up.
        """
        now = self._clock.now() + 0.001
        places: dict[asyncio.Future[Read[T]], tuple[bool, int, float]] = {}
        lengths = Counter[str]()
        for future, want in sorted(self._wants.items(), key=lambda each: each[1].due):
            if want.earliest <= now and not future.done():
                places[future] = (
                    want.due > now,
                    lengths[want.group],
                    self._served_at.get(want.group, 0),
                )
                lengths[want.group] += 1
        batch: dict[str, list[asyncio.Future[Read[T]]]] = {}
        for future in sorted(places, key=places.__getitem__):
            if (id := self._wants[future].id) in batch or len(batch) < self._most_ids:
                batch.setdefault(id, []).append(future)
                self._served_at[self._wants.pop(future).group] = now
        return batch

    async def _serve(self, batch: dict[str, list[asyncio.Future[Read[T]]]]) -> None:
        def waiting(id: str) -> list[asyncio.Future[Read[T]]]:
            return [each for each in batch[id] if not each.done()]

        try:
            async for part in self._fetch(list(batch)):
                for id in part.ids:
                    for future in waiting(id):
                        if part.error:
                            future.set_exception(part.error)
                        else:
                            future.set_result(part.reads[id])
                if part.reads:
                    self.on_read(part.reads)
        except Exception as error:
            for future in (each for id in batch for each in waiting(id)):
                future.set_exception(error)
            if not isinstance(error, Error):
                raise


class Searcher(Batcher[T]):
    """Makes the reads that cannot be batched. Those who want the same one share a call.

    A search is dear, so it also serves those who ask just after it began, if it is not too early
    for them.
    """

    def __init__(
        self, fetch: Fetch[T], share: Pacer, clock: Clock, tasks: Tasks, timeout: ReadTimeout
    ) -> None:
        super().__init__(fetch, share, clock, tasks, timeout, most_ids=1)
        self._latest: TTLCache[str, tuple[float, list[asyncio.Future[Read[T]]]]] = TTLCache(
            _MOST_SHARED, _SHARED_FOR, clock.now
        )

    def join(self, id: str, since: float) -> asyncio.Future[Read[T]] | None:
        """The search that is under way or just over, if it began no earlier than `since`."""
        began_at, waiting = self._latest.get(id, (0, []))
        if not waiting or began_at < since or (waiting[0].done() and waiting[0].exception()):
            return None
        future: asyncio.Future[Read[T]] = asyncio.get_running_loop().create_future()
        future.add_done_callback(self._forget)
        if waiting[0].done():
            future.set_result(waiting[0].result())
        else:
            waiting.append(future)
        return future

    def _take_batch(self) -> dict[str, list[asyncio.Future[Read[T]]]]:
        batch = super()._take_batch()
        for id, waiting in batch.items():
            waiting.insert(0, asyncio.get_running_loop().create_future())  # which nobody cancels
            waiting[0].add_done_callback(self._forget)
            self._latest[id] = self._clock.now(), waiting
        return batch
