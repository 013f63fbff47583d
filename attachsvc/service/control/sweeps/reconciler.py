"""Makes the store follow what EC2 shows of instances.

Every read of an instance ends up here, be it a sweep's or a request's. A read that is like the last
one costs no database access, and one that changes nothing costs no write.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from itertools import chain

from cachetools import LRUCache

from attachsvc.common.errors import Code, Error, error_of
from attachsvc.common.events import Event, Kind
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.control.leadership import Leadership
from attachsvc.service.control.observe.batcher import Part
from attachsvc.service.control.sweeps.sweeper import Absorbed, Sweep, Sweeper
from attachsvc.service.core.attachment import drift
from attachsvc.service.core.attachment.instance import Instance
from attachsvc.service.core.attachment.record import Pair, Record
from attachsvc.service.core.attachment.requests import unknown_problem
from attachsvc.service.core.observation import ObservedInstance, ObservedVolume, Read
from attachsvc.service.ec2.gateway import MOST_IDS
from attachsvc.service.store.attachment import attachments, instances
from attachsvc.service.store.dataset import histories
from attachsvc.service.store.sql.session import Need
from attachsvc.service.store.topics import ANYTHING, Topic, instance_topic, instances_in
from attachsvc.service.store.transaction import Transaction

Reads = Mapping[str, Read[ObservedInstance]]


class Reconciler(Sweeper[ObservedInstance]):
    """The sweeper of instances. It corrects their mappings, and records the drift."""

    PER_TRANSACTION = 25
    GATHER_FOR = 0  # callers wait for these writes

    def __init__(self, deps: Dependencies, leadership: Leadership) -> None:
        super().__init__(deps, deps.observer.instances)
        self._leadership = leadership
        self._seen_at: LRUCache[str, float] = LRUCache(deps.settings.cache_size)
        # What EC2 last showed, for as long as the store is known to agree with it.
        self._agreed: dict[str, ObservedInstance] = {}
        # For each comparison under way, its instances that have not changed in the store meanwhile.
        self._unchanged: dict[object, set[str]] = {}
        self._missing_since: dict[str, float] = {}
        deps.store.changes.listen(self._on_change)

    def seen_at(self, instance_id: str) -> float:
        """When the latest read of the instance began that the store is known to have taken in."""
        return max(self._leadership.swept_at, self._seen_at.get(instance_id, 0))

    async def refresh(self, instance_id: str) -> tuple[ObservedInstance | None, list[Event]]:
        """Read the instance now. On return the store has what EC2 showed."""
        read = await self._deps.observer.instances.read(instance_id)
        batch = self._offer({instance_id: read})
        assert batch is not None, "every read of an instance is of interest"
        absorbed = await asyncio.shield(batch)
        if refusal := absorbed.refused.get(instance_id):
            raise Error(refusal.code, refusal.detail)
        return read.value, [each for each in absorbed.drift if each.instance_id == instance_id]

    async def reconcile(self, instance_id: str | None) -> Sweep:
        """Read one instance for a caller, or all of them. Hanging up cancels nothing."""
        if instance_id is None:
            return await self.sweep_for_caller()
        shown, events = await self.refresh(instance_id)
        if shown is None and not await self._is_tracked(instance_id):
            raise error_of(unknown_problem(instance_id))
        return Sweep(1, events)

    async def _is_tracked(self, instance_id: str) -> bool:
        stored = await self._store.read(lambda tx: instances.get(tx, instance_id))
        return stored.observed is not None

    async def sweep(self) -> Sweep:
        """Sweep, and have the lease tell the other replicas how fresh the mappings are."""
        found = await super().sweep()
        self._leadership.swept_at = max(self._leadership.swept_at, self.swept_at)
        return found

    def _stored_ids(self, tx: Transaction) -> Sequence[str]:
        return instances.tracked(tx)

    def _needs(self, reads: Reads) -> list[Need]:
        return attachments.instance_needs(*reads)

    async def _list(self) -> AsyncIterator[Reads]:
        ec2, tags = self._deps.ec2, self._deps.settings.instance_tags
        if not tags:
            return
        if ec2.instance_filter_fails:  # waiting for it to fail again would delay the healthy zones
            raise Error(Code.UNAVAILABLE, f"instance_tags cannot be searched for: {ec2.trouble}")
        async for page, at in ec2.tagged_instances(tags):
            for each in page:
                self._deps.observer.directory.learn(each)
            yield {each.id: Read(each, at, self._deps.clock.now()) for each in page}

    async def _read_by_id(self, ids: Sequence[str]) -> AsyncIterator[Part[ObservedInstance]]:
        async for part in self._deps.observer.instance_reader.read(ids, background=True):
            yield part
            await self._forget_gone(part.reads)

    async def _absorb(self, reads: Reads) -> Absorbed:
        news = {}
        for place, (id, read) in enumerate(reads.items(), 1):
            if read.value:
                self._missing_since.pop(id, None)
            if read.value is None or read.value != self._agreed.get(id):
                news[id] = read
            if place % MOST_IDS == 0:
                await asyncio.sleep(0)
        differing: dict[str, set[str]] = {}
        for batch in self._batches(news):
            differing |= await self._compare(batch)
        suspects = {volume_id for each in differing.values() for volume_id in each}
        confirming = await self._deps.observer.volumes.read_all(suspects) if suspects else {}
        absorbed = await self._write(
            {id: reads[id] for id in differing}, lambda tx, some: self._save(tx, some, confirming)
        )
        for id, read in reads.items():
            if read.value and id not in absorbed.refused:
                self._seen_at[id] = max(read.at, self._seen_at.get(id, 0))
        return absorbed

    async def _compare(self, reads: Reads) -> dict[str, set[str]]:
        """The instances that need a write, each with the volumes to confirm first."""
        comparison = object()
        unchanged = self._unchanged[comparison] = set(reads)
        try:
            differing, agreeing = await self._store.read(
                lambda tx: _compared(tx, reads), self._needs(reads)
            )
        finally:
            del self._unchanged[comparison]
        self._agreed |= {id: shown for id, shown in agreeing.items() if id in unchanged}
        return differing

    def _save(
        self, tx: Transaction, reads: Reads, confirming: Mapping[str, Read[ObservedVolume]]
    ) -> None:
        changed = []
        for stored, records in attachments.with_instances(tx, reads).values():
            ended = drift.is_terminated(reads[stored.id])
            records = [self._corrected(tx, each, confirming, ended) for each in records]
            instance, events = drift.absorb(stored, records, reads[stored.id], confirming)
            changed += [instance] if instance != stored else []
            tx.events += events
        instances.save(tx, changed)
        tx.announce(*(instance_topic(each.id) for each in changed))
        others = [Pair(each.id, id) for each in changed for id in each.attached_by_others]
        histories.note_attached_by_others(tx, others)

    def _corrected(
        self,
        tx: Transaction,
        record: Record,
        reads: Mapping[str, Read[ObservedVolume]],
        ended: bool,
    ) -> Record:
        read = reads.get(record.volume_id)
        correction = read and drift.correct(
            record, read, tx.now, self._deps.rules, terminated=ended
        )
        if not correction:
            return record
        attachments.apply(tx, correction)
        return correction.records[0]

    async def _forget_gone(self, reads: Reads) -> None:
        """Stop tracking the instances that EC2 has not shown for longer than reads can lag."""
        missing = [(id, read.at) for id, read in reads.items() if read.value is None]
        settle_time = self._deps.rules.settle_time
        gone = [
            id for id, at in missing if self._missing_since.setdefault(id, at) + settle_time < at
        ]
        if gone:
            forgotten, _ = await self._store.write_each(gone, _forget)
            for id in chain.from_iterable(forgotten):
                self._missing_since.pop(id, None)

    def _on_change(self, topics: Collection[Topic]) -> None:
        changed = list(instances_in(topics))
        if ANYTHING in topics:
            self._agreed.clear()
        for instance_id in changed:
            self._agreed.pop(instance_id, None)
        for unchanged in self._unchanged.values():
            unchanged.difference_update(list(unchanged) if ANYTHING in topics else changed)


def _compared(
    tx: Transaction, reads: Reads
) -> tuple[dict[str, set[str]], dict[str, ObservedInstance]]:
    differing, agreeing = {}, {}
    for stored, records in attachments.with_instances(tx, reads).values():
        read = reads[stored.id]
        suspects = drift.surprises(stored, records, read)
        if suspects or drift.absorb(stored, records, read, {})[0] != stored:
            differing[stored.id] = suspects
        elif read.value and _is_conclusive(stored, records, read.at):
            agreeing[stored.id] = read.value
    return differing, agreeing


def _is_conclusive(stored: Instance, records: list[Record], read_at: float) -> bool:
    """Whether the read is past all settling, so that a later one like it could change nothing."""
    return read_at >= max([stored.observed_at, *(each.settled_at for each in records)])


def _forget(tx: Transaction, instance_ids: Sequence[str]) -> list[str]:
    """Forget those of the instances that have no volume left, and return their ids.

    Missing from a reply is not enough: DescribeVolumes must have shown every volume gone too.
    """
    empty = [
        stored.id
        for stored, records in attachments.with_instances(tx, instance_ids).values()
        if not stored.foreign(records)
        and not any(each.occupies_slot or each.active for each in records)
    ]
    for each in empty:
        attachments.forget_instance(tx, each)
        tx.events.append(Event(Kind.INSTANCE_FORGOTTEN, "EC2 no longer shows it", instance_id=each))
    return empty
