"""Reads of EC2 on behalf of requests, batched so that their number grows with time alone."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from attachsvc.clock import Clock
from attachsvc.control.observe.read_timeout import READ_TIMEOUT, ReadTimeout
from attachsvc.control.tasks import Tasks
from attachsvc.core.errors import Code, Error
from attachsvc.core.observation import ObservedVolume, Read
from attachsvc.core.reads import Resource, Target
from attachsvc.ec2.gateway import INSTANCES, MOST_IDS, VOLUMES, Ec2
from attachsvc.ec2.pacer import Pacer
from attachsvc.store.changes import Watch

T = TypeVar("T")
Tagged = tuple[list[ObservedVolume], float]

POLL_INTERVAL = 0.22  # the least between two calls, unless a request wants its first read


@dataclass(frozen=True, slots=True)
class _Want:
    id: str
    due: float
    earliest: float


class Batcher(Generic[T]):
    """Every read that it hands out was started after it was asked for."""

    def __init__(
        self,
        fetch: Callable[[Sequence[str]], Awaitable[dict[str, T]]],
        share: Pacer,
        clock: Clock,
        tasks: Tasks,
        timeout: ReadTimeout,
    ) -> None:
        self._timeout = timeout
        self._fetch, self._share, self._clock, self._tasks = fetch, share, clock, tasks
        self._wants: dict[asyncio.Future[Read[T]], _Want] = {}
        self._sleeping: tuple[float, Watch] | None = None
        self._running, self._called_at = False, 0.0
        self.on_read: Callable[[Mapping[str, Read[T]]], object] = lambda _: None

    def want(self, id: str, due: float = 0, earliest: float = 0) -> asyncio.Future[Read[T]]:
        """It causes a call at `due`, but joins any other from `earliest` on. Cancel it freely."""
        future: asyncio.Future[Read[T]] = asyncio.get_running_loop().create_future()
        self._wants[future] = _Want(id, due, earliest)
        future.add_done_callback(self._forget)
        if not self._running:
            self._running = True
            self._tasks.spawn(self._run())
        elif self._sleeping and due < self._sleeping[0]:
            self._sleeping[1].fire()
        return future

    async def read(self, id: str, seconds: float = READ_TIMEOUT) -> Read[T]:
        return await self._timeout.within(seconds, self.want(id))

    async def read_at(self, id: str, moment: float) -> Read[T]:
        seconds = READ_TIMEOUT + moment - self._clock.now()
        return await self._timeout.within(seconds, self.want(id, moment, moment))

    async def read_all(self, ids: Iterable[str]) -> dict[str, Read[T]]:
        """These give way to the first reads of requests."""
        wanted = {each: self.want(each, self._clock.now()) for each in sorted(ids)}
        seconds = READ_TIMEOUT + len(wanted) / MOST_IDS / self._share.rate
        reads = await self._timeout.within(seconds, asyncio.gather(*wanted.values()))
        return dict(zip(wanted, reads, strict=True))

    def _forget(self, future: asyncio.Future[Read[T]]) -> None:
        self._wants.pop(future, None)
        if not future.cancelled():
            future.exception()  # whoever asked may have moved on

    async def _run(self) -> None:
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
        now = self._clock.now() + 0.001
        batch: dict[str, list[asyncio.Future[Read[T]]]] = {}
        for future, want in sorted(self._wants.items(), key=lambda each: each[1].due):
            fits = want.id in batch or len(batch) < MOST_IDS
            if fits and want.earliest <= now and not future.done():
                batch.setdefault(want.id, []).append(future)
                del self._wants[future]
        return batch

    async def _serve(self, batch: dict[str, list[asyncio.Future[Read[T]]]]) -> None:
        at = self._clock.now()
        try:
            found = await self._fetch(list(batch))
        except Exception as error:
            for future in (each for same in batch.values() for each in same if not each.done()):
                future.set_exception(error)
            return
        reads = {id: Read(found.get(id), at, self._clock.now()) for id in batch}
        for id, futures in batch.items():
            for future in (each for each in futures if not each.done()):
                future.set_result(reads[id])
        self.on_read(reads)


class Observer:
    def __init__(self, ec2: Ec2, clock: Clock, tasks: Tasks) -> None:
        self._timeout = timeout = ReadTimeout()
        self.volumes = Batcher(ec2.volumes, ec2.shares[VOLUMES], clock, tasks, timeout)
        self.instances = Batcher(ec2.instances, ec2.shares[INSTANCES], clock, tasks, timeout)
        self._batchers: dict[Resource, Batcher[Any]] = {
            Resource.VOLUME: self.volumes,
            Resource.INSTANCE: self.instances,
        }
        self._ec2, self._clock, self._tasks = ec2, clock, tasks
        self._unstarted: dict[frozenset[tuple[str, str]], asyncio.Task[Tagged]] = {}
        self._one_search = asyncio.Lock()

    def want(self, target: Target, due: float, earliest: float) -> asyncio.Future[Read[Any]]:
        return self._batchers[target.resource].want(target.id, due, earliest)

    def release_callers(self) -> None:
        self._timeout.cut_short()

    async def tagged(self, tags: Mapping[str, str]) -> Tagged:
        """The volumes that have these tags, and when the read started."""
        key = frozenset(tags.items())
        if key not in self._unstarted:
            if len(self._unstarted) >= READ_TIMEOUT * self._ec2.shares[VOLUMES].rate:
                raise Error(Code.TOO_MANY_REQUESTS, "too many claims are waiting to search EC2")
            self._unstarted[key] = self._tasks.spawn(self._search(tags))
        return await self._timeout.within(READ_TIMEOUT, asyncio.shield(self._unstarted[key]))

    async def _search(self, tags: Mapping[str, str]) -> Tagged:
        share = self._ec2.shares[VOLUMES]
        async with self._one_search:  # so that searches get at most every other call
            await share.take()
            share.release()
        del self._unstarted[frozenset(tags.items())]
        at = self._clock.now()
        return await self._ec2.tagged_volumes(tags), at
