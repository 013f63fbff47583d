"""Makes the inventory follow what EC2 shows of volumes.

A sweep lists every volume that has a group, or that a job has made. Between sweeps, the reads that
requests make anyway are taken in too, so that our own attaches show at once. A read that changes
nothing costs no write. Of any other volume, only how it was last seen is kept.
"""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial

from attachsvc.common.errors import Error
from attachsvc.common.tags import GROUP_TAG, JOB_TAG
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.control.leadership import Leadership
from attachsvc.service.control.observe.batcher import Part
from attachsvc.service.control.sweeps.sweeper import Absorbed, Sweeper
from attachsvc.service.core.chunks import chunks
from attachsvc.service.core.dataset.inventory import (
    Entry,
    absorb,
    held_by_others,
    is_ours_without_group,
)
from attachsvc.service.core.dataset.known_volume import KnownVolume
from attachsvc.service.core.dataset.tags import replaced_among
from attachsvc.service.core.observation import ObservedVolume, Read
from attachsvc.service.ec2.gateway import MOST_IDS
from attachsvc.service.store.attachment import attachments
from attachsvc.service.store.dataset import (
    datasets,
    histories,
    inventory,
    known_volumes,
    last_seen,
    lineage,
)
from attachsvc.service.store.sql.session import Need
from attachsvc.service.store.transaction import Transaction

Reads = Mapping[str, Read[ObservedVolume]]
# Sweeps. A job's own reads bring its volume in, so only a lost database needs that listing.
_BY_JOB_EVERY = 10


class Inventory(Sweeper[ObservedVolume]):
    """The sweeper of volumes."""

    PER_TRANSACTION = 100
    GATHER_FOR = 2.0

    def __init__(self, deps: Dependencies, leadership: Leadership) -> None:
        super().__init__(deps, deps.observer.volumes)
        self._leadership, self._listings = leadership, 0

    def is_swept(self) -> bool:
        """Whether the store surely knows of every replaced volume.

        A database that was lost or put back learns of them from a sweep, and nothing need show that
        it was put back. So this takes a sweep by this process, after any gap that has been noticed.
        """
        return self.swept_at > self._leadership.watched_from

    async def refresh(self) -> None:
        """Sweep for a caller, who is told of a failure only by the volumes' `observed_at`."""
        await self.catch_up()  # or those older reads would bring back an entry that the sweep drops
        with contextlib.suppress(Error):
            await self.sweep_for_caller()

    def _stored_ids(self, tx: Transaction) -> Sequence[str]:
        return inventory.ids(tx)

    def _needs(self, reads: Reads) -> list[Need]:
        return [inventory.BY_ID.of(*reads), attachments.BY_VOLUME.of(*reads)]

    async def _list(self) -> AsyncIterator[Reads]:
        """List the volumes that have a group, and now and then those that jobs have made.

        Each key is a listing of its own: moto matches only what has all of a filter's keys.
        """
        ec2, clock = self._deps.ec2, self._deps.clock
        by_job = self._listings % _BY_JOB_EVERY == 0 or not self.is_swept()
        for key in (GROUP_TAG, JOB_TAG) if by_job else (GROUP_TAG,):
            async for page in ec2.volume_pages({"tag-key": [key]}, background=True):
                times = page.at, clock.now(), clock.ec2_offset
                new = (e for e in page.items if key == GROUP_TAG or GROUP_TAG not in e.tags)
                yield {each.id: Read(each, *times) for each in new}
        self._listings += 1

    async def _read_by_id(self, ids: Sequence[str]) -> AsyncIterator[Part[ObservedVolume]]:
        for some in chunks(list(ids), MOST_IDS):
            yield Part(some, await self._deps.ec2.volumes(some, background=True))

    async def _after_reading_all(self) -> None:
        """Store the replacements and datasets that only the tags tell of, as after a lost database.

        A volume that the inventory lacks is read first. It may exist and be in no group, and then
        only a copy that is in none either can have replaced it.
        """
        told = await self._store.read(lineage.told_by_tags)
        ids = {*told, *told.values()}
        listed = await self._store.read(lambda tx: inventory.get_many(tx, ids)) if told else {}
        async for part in self._read_by_id([each for each in told if each not in listed]):
            for volume_id, read in part.reads.items():
                copies = [entry.volume] if (entry := listed.get(told[volume_id])) else []
                if read.value and volume_id not in replaced_among(copies, {volume_id: read.value}):
                    del told[volume_id]
        if told:
            await self._store.write(lambda tx: lineage.learn(tx, told))
        if await self._store.read(lineage.datasets_told_by_tags):
            await self._store.write(lambda tx: lineage.learn_datasets(tx, self._deps.classes))

    def _is_of_interest(self, read: Read[ObservedVolume]) -> bool:
        return read.value is not None

    async def _absorb(self, reads: Reads) -> Absorbed:
        changed: list[str] = []
        for batch in self._batches(reads):
            entries, unlisted = await self._store.read(partial(self._changes, reads=batch))
            changed += (*entries, *(each.volume_id for each in unlisted))
        return await self._write({id: reads[id] for id in changed}, self._save)

    def _save(self, tx: Transaction, reads: Reads) -> None:
        changes, unlisted = self._changes(tx, reads)
        inventory.save(tx, changes)
        known_volumes.save(tx, unlisted, announce=False)
        datasets.note_retagged(tx, changes)
        # Such a volume may hold data, even if its instance is not tracked.
        held = {id: each for id, each in changes.items() if each and each.volume.attachments}
        records = attachments.by_volume(tx, held)
        pairs = [pair for id, each in held.items() for pair in held_by_others(each, records[id])]
        histories.note_attached_by_others(tx, pairs)

    def _changes(
        self, tx: Transaction, reads: Reads
    ) -> tuple[dict[str, Entry | None], list[KnownVolume]]:
        """The entries that these reads change, with None for a volume that is to be removed.

        With them comes what they change in how the volumes without an entry were last seen.
        """
        stored, settle_time = inventory.get_many(tx, reads), self._deps.rules.settle_time
        differing = [id for id in reads if id not in stored or stored[id].volume != reads[id].value]
        records = attachments.by_volume(tx, differing)
        known = known_volumes.get_many(
            tx, [e for e in differing if is_ours_without_group(reads[e].value)]
        )
        after = {
            id: absorb(stored.get(id), reads[id], records[id], settle_time, known.get(id))
            for id in differing
        }
        unlisted = {id: reads[id] for id, entry in after.items() if entry is None}
        changed = {id: entry for id, entry in after.items() if entry != stored.get(id)}
        return changed, last_seen.news(tx, unlisted, stored)
