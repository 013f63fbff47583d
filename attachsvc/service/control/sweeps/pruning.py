"""Looks in EC2 for the volumes and snapshots that the store knows, to find those that are gone.

It takes only spare tokens, and reads nothing that the inventory shows. A volume that is missing is
read again only when it is due to be forgotten. `store/dataset/pruning.py` decides on that.
The same reads refresh how a volume without a group was last seen.
"""

from functools import partial

from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.core.dataset.known_volume import KnownVolume
from attachsvc.service.ec2 import listings
from attachsvc.service.ec2.dry_runs import DENIED
from attachsvc.service.ec2.gateway import MOST_IDS, ReadFailed
from attachsvc.service.store.dataset import inventory, known_volumes, last_seen, pruning
from attachsvc.service.store.transaction import Transaction

EVERY = 3600.0


class Pruning:
    def __init__(self, deps: Dependencies) -> None:
        self._store, self._ec2, self._clock = deps.store, deps.ec2, deps.clock
        self._started_at = deps.clock.ticks()

    async def run(self) -> None:
        if self._clock.ticks() - self._started_at < EVERY / 2:
            return  # a service that has just started has better uses for its reads
        await self._prune_volumes()
        await self._prune_snapshots()

    async def _prune_volumes(self) -> None:
        after = ""
        while page := await self._store.read(
            partial(known_volumes.page, after=after, limit=MOST_IDS)
        ):
            after = page[-1].volume_id
            worth_reading = await self._store.read(partial(_worth_reading, page=page))
            shown = await self._shown_among(worth_reading) if worth_reading else set()
            missing = {each.volume_id for each in worth_reading} - shown
            back = {each.volume_id for each in worth_reading if each.missing_since} & shown
            if missing or back:
                await self._store.write(partial(pruning.note_missing, missing=missing, shown=back))

    async def _shown_among(self, volumes: list[KnownVolume]) -> set[str]:
        """Those that EC2 shows, or shows a snapshot of."""
        reads = await self._ec2.volumes([each.volume_id for each in volumes], background=True)
        shown = {volume_id for volume_id, read in reads.items() if read.value}
        if await self._store.read(lambda tx: last_seen.news(tx, reads, {})):
            await self._store.write(
                lambda tx: known_volumes.save(tx, last_seen.news(tx, reads, {}), announce=False)
            )
        # Of any other, only the history is stored, which no snapshot has a use for.
        lasting = {
            e.volume_id for e in volumes if e.made or e.dataset_id or e.replaced_by or e.given_up
        }
        restorable = {each.volume_id for each in volumes if each.last_seen}
        if ids := sorted((lasting | restorable) - shown):
            try:
                found = await listings.own_snapshots(self._ec2, {"volume-id": ids}, background=True)
            except ReadFailed as failure:
                if failure.aws_code != DENIED:
                    raise
                return shown | lasting  # a service need not have the policy for volumes
            shown |= {each.volume_id for each in found}
        return shown

    async def _prune_snapshots(self) -> None:
        after = ""
        while ids := await self._store.read(
            partial(pruning.snapshots_of_pruned_jobs, after=after, limit=MOST_IDS)
        ):
            after = ids[-1]
            found = await listings.own_snapshots(self._ec2, {"snapshot-id": ids}, background=True)
            if gone := set(ids) - {each.id for each in found}:
                await self._store.write(partial(pruning.forget_snapshots, snapshot_ids=gone))


def _worth_reading(tx: Transaction, page: list[KnownVolume]) -> list[KnownVolume]:
    listed = inventory.get_many(tx, [each.volume_id for each in page])
    return [
        each
        for each in page
        if (each.missing_since is None) != (each.volume_id in listed) or pruning.is_due(tx, each)
    ]
