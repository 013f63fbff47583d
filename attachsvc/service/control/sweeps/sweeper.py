"""Keeps the store in step with what EC2 shows of one kind of thing: instances, or volumes.

Reads come from two sides. A sweep lists the things by their tags, and then reads by id those that
the store knows and the listing lacked. Between sweeps, the reads that requests make anyway are
gathered and taken in too. Either way they are stored in batches, and a row that the database
refuses holds up no other. A subclass says how its kind is read, and what a read changes.
"""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, NamedTuple, TypeVar

from attachsvc.common.errors import Error
from attachsvc.common.events import Event, Kind
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.control.observe.batcher import Batcher, Part
from attachsvc.service.core.chunks import chunks
from attachsvc.service.core.observation import Read
from attachsvc.service.store.sql.session import Need
from attachsvc.service.store.transaction import Transaction

T = TypeVar("T")
Reads = Mapping[str, Read[T]]


@dataclass(slots=True)
class Absorbed:
    """What came of storing some reads."""

    drift: list[Event] = field(default_factory=list)
    refused: dict[str, Error] = field(default_factory=dict)  # by id, those that are not stored

    def add(self, more: "Absorbed") -> None:
        self.drift += more.drift
        self.refused |= more.refused


class Sweep(NamedTuple):
    """What a complete sweep found."""

    things_read: int
    drift: list[Event]


class Sweeper(ABC, Generic[T]):
    PER_TRANSACTION: ClassVar[int]  # how many reads are compared, or written, in one transaction
    GATHER_FOR: ClassVar[float]  # seconds of requests' reads that are stored together

    def __init__(self, deps: Dependencies, requests_reads: Batcher[T]) -> None:
        self._deps, self._store = deps, deps.store
        self.swept_at = 0.0  # when this replica's last complete sweep began
        self._last_sweep = Sweep(0, [])
        self._offered: dict[str, Read[T]] = {}
        self._next_batch: asyncio.Task[Absorbed] | None = None
        self._one_batch, self._one_sweep = asyncio.Lock(), asyncio.Lock()
        requests_reads.on_read = self._offer

    @abstractmethod
    def _stored_ids(self, tx: Transaction) -> Sequence[str]:
        """The ids that every sweep must read, whether or not the listing has them."""

    @abstractmethod
    def _list(self) -> AsyncIterator[Reads[T]]:
        """Each page of EC2's listing by tags."""

    @abstractmethod
    def _read_by_id(self, ids: Sequence[str]) -> AsyncIterator[Part[T]]:
        """Read these in parts. Each part has been absorbed by the time the next is asked for."""

    @abstractmethod
    async def _absorb(self, reads: Reads[T]) -> Absorbed:
        """Find the reads that differ from what is stored, and `_write` those."""

    @abstractmethod
    def _needs(self, reads: Reads[T]) -> list[Need]:
        """What it takes to compare these reads with the store, and to save them."""

    async def sweep(self) -> Sweep:
        """Read and store everything. All who ask while a sweep is under way share the next one."""
        asked_at = self._deps.clock.now()
        async with self._one_sweep:
            if self.swept_at <= asked_at:
                began_at = self._deps.clock.now()
                self._last_sweep = await self._sweep()
                self.swept_at = began_at
            return self._last_sweep

    async def sweep_for_caller(self) -> Sweep:
        """Sweep, and go on with it even if the caller hangs up."""
        return await asyncio.shield(self._deps.tasks.spawn(self.sweep()))

    async def catch_up(self) -> None:
        """Store at once what requests have read so far. The next sweep makes up for a failure."""
        async with self._one_batch:
            with contextlib.suppress(Error):
                await self._absorb_offered()

    async def _sweep(self) -> Sweep:
        """Store all that can be read, and then fail if anything could not be read or stored.

        So `swept_at` vouches for every row.
        """
        stored = await self._store.read(self._stored_ids)
        listed: set[str] = set()
        absorbed, failure = Absorbed(), None
        try:
            async for reads in self._list():
                absorbed.add(await self._absorb(reads))
                listed.update(reads)
        except Error as error:
            failure = error
        # A listing can fail, or skip something between pages, so only a read by id shows it gone.
        unlisted = [each for each in stored if each not in listed]
        async for part in self._read_by_id(unlisted):
            failure = part.error or failure
            absorbed.add(await self._absorb(part.reads))
        if failure:
            raise failure
        await self._after_reading_all()
        if absorbed.refused:
            raise next(iter(absorbed.refused.values()))
        return Sweep(len(listed) + len(unlisted), absorbed.drift)

    async def _after_reading_all(self) -> None:
        """Draw any conclusions that need a whole sweep's reads. By default there are none."""

    def _is_of_interest(self, read: Read[T]) -> bool:
        """Whether a read that a request made is to be taken in. By default all are."""
        return True

    def _offer(self, reads: Reads[T]) -> asyncio.Task[Absorbed] | None:
        """Add requests' reads to the next batch. Returns the task that will store it, if any."""
        self._offered |= {id: read for id, read in reads.items() if self._is_of_interest(read)}
        if self._offered and not self._next_batch:
            self._next_batch = self._deps.tasks.spawn(self._absorb_next_batch())
        return self._next_batch

    async def _absorb_next_batch(self) -> Absorbed:
        await asyncio.sleep(self.GATHER_FOR)
        async with self._one_batch:
            self._next_batch = None
            return await self._absorb_offered()

    async def _absorb_offered(self) -> Absorbed:
        reads, self._offered = self._offered, {}
        return await self._absorb(reads)

    def _batches(self, reads: Reads[T]) -> Iterator[Reads[T]]:
        """The reads, split into as many as one transaction takes."""
        for ids in chunks(list(reads), self.PER_TRANSACTION):
            yield {id: reads[id] for id in ids}

    async def _write(
        self, reads: Reads[T], save: Callable[[Transaction, Reads[T]], None]
    ) -> Absorbed:
        """Save the reads in batches. A batch that is refused is repeated one row at a time."""

        def write(tx: Transaction, ids: Sequence[str]) -> list[Event]:
            save(tx, {id: reads[id] for id in ids})
            return [each for each in tx.events if each.kind is Kind.DRIFT]

        absorbed = Absorbed()
        for batch in self._batches(reads):
            drifts, refused = await self._store.write_each(list(batch), write, self._needs(batch))
            absorbed.drift += (event for each in drifts for event in each)
            absorbed.refused.update(refused)
        return absorbed
