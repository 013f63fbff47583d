"""Makes the inventory follow what EC2 shows of volumes.

A sweep lists every volume that has a group. Between sweeps, the reads that requests make anyway
are taken in too, so that our own attaches show at once. A read that changes nothing costs no write.
"""

import asyncio
import contextlib
from collections.abc import Mapping

from attachsvc.control.dependencies import Dependencies
from attachsvc.core.chunks import chunks
from attachsvc.core.errors import Error
from attachsvc.core.observation import GROUP_TAG, ObservedVolume, Read
from attachsvc.core.volume.inventory import Entry, absorb, held_by_others
from attachsvc.ec2.gateway import MOST_IDS
from attachsvc.store import attachments, inventory, lineage, volumes
from attachsvc.store.transaction import Transaction

Reads = Mapping[str, Read[ObservedVolume]]

_PER_TRANSACTION = 100
_GATHER_FOR = 2.0  # seconds of requests' reads that go into one write


class Inventory:
    def __init__(self, deps: Dependencies) -> None:
        self._deps, self._store = deps, deps.store
        self._offered: dict[str, Read[ObservedVolume]] = {}
        self._gathering = False
        self._refused: dict[str, Error] = {}  # not stored, since the latest sweep began
        self._one_batch, self._one_sweep = asyncio.Lock(), asyncio.Lock()
        self.swept_at = 0.0  # when this replica's last complete sweep began
        deps.observer.volumes.on_read = self._offer

    async def sweep(self) -> None:
        """Those who wait share the next sweep."""
        asked_at = self._deps.clock.now()
        async with self._one_sweep:
            if self.swept_at <= asked_at:
                began_at = self._deps.clock.now()
                await self._sweep()
                self.swept_at = began_at

    async def refresh(self) -> None:
        """For a caller, whose hanging up cancels nothing. `observed_at` tells if it failed."""
        with contextlib.suppress(Error):
            await asyncio.shield(self._deps.tasks.spawn(self.sweep()))

    async def catch_up(self) -> None:
        """Store what requests have read so far. The next sweep makes up for a failure."""
        async with self._one_batch:
            reads, self._offered = self._offered, {}
            with contextlib.suppress(Error):
                await self._absorb(reads)

    async def _sweep(self) -> None:
        ec2, clock = self._deps.ec2, self._deps.clock
        self._refused = {}
        unlisted = dict.fromkeys(await self._store.read(inventory.ids))
        async for page in ec2.volume_pages({"tag-key": [GROUP_TAG]}, background=True):
            times = page.at, clock.now(), clock.ec2_offset
            await self._absorb({each.id: Read(each, *times) for each in page.items})
            for each in page.items:
                unlisted.pop(each.id, None)
        # Paging can skip a volume, so only a read by id proves one gone.
        for ids in chunks(list(unlisted), MOST_IDS):
            await self._absorb(await ec2.volumes(ids, background=True))
        await self._learn_from_tags()
        if self._refused:  # the rest is stored, but the sweep does not vouch for every volume
            raise next(iter(self._refused.values()))

    async def _learn_from_tags(self) -> None:
        """Store the replacements that only the tags tell of, as after a lost database.

        A volume that the inventory lacks is read first: it may exist, and be in no group.
        """
        told = await self._store.read(lineage.told_by_tags)
        listed = await self._store.read(lambda tx: inventory.get_many(tx, told)) if told else {}
        for ids in chunks([each for each in told if each not in listed], MOST_IDS):
            for volume_id, read in (await self._deps.ec2.volumes(ids, background=True)).items():
                if read.value:
                    del told[volume_id]
        if told:
            await self._store.write(lambda tx: lineage.learn(tx, told))

    def _offer(self, reads: Reads) -> None:
        self._offered |= {
            id: read for id, read in reads.items() if read.value and GROUP_TAG in read.value.tags
        }
        if self._offered and not self._gathering:
            self._gathering = True
            self._deps.tasks.spawn(self._catch_up_soon())

    async def _catch_up_soon(self) -> None:
        await asyncio.sleep(_GATHER_FOR)
        self._gathering = False
        await self.catch_up()

    async def _absorb(self, reads: Reads) -> None:
        for ids in chunks(list(reads), _PER_TRANSACTION):
            await self._absorb_some({id: reads[id] for id in ids})

    async def _absorb_some(self, reads: Reads) -> None:
        if changed := await self._store.read(lambda tx: self._changes(tx, reads)):
            _, refused = await self._store.write_each(
                list(changed), lambda tx, ids: self._save(tx, {id: reads[id] for id in ids})
            )
            self._refused |= refused

    def _save(self, tx: Transaction, reads: Reads) -> None:
        inventory.save(tx, changes := self._changes(tx, reads))
        # Such a volume may hold data, even if its instance is not tracked.
        held = {id: each for id, each in changes.items() if each and each.volume.attachments}
        records = attachments.by_volume(tx, held)
        pairs = [pair for id, each in held.items() for pair in held_by_others(each, records[id])]
        volumes.note_attached_by_others(tx, pairs)

    def _changes(self, tx: Transaction, reads: Reads) -> dict[str, Entry | None]:
        stored, settle_time = inventory.get_many(tx, reads), self._deps.rules.settle_time
        differing = [id for id in reads if id not in stored or stored[id].volume != reads[id].value]
        records = attachments.by_volume(tx, differing)
        after = {
            id: absorb(stored.get(id), reads[id], records[id], settle_time) for id in differing
        }
        return {id: entry for id, entry in after.items() if entry != stored.get(id)}
