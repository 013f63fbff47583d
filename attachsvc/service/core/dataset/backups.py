"""Which snapshots are backups of a dataset: those that it could be restored from, whole."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from attachsvc.service.core.dataset.known_volume import KnownVolume
from attachsvc.service.core.dataset.tags import DATASET_TAG, JOB_TAG, MOVED_TO_TAG
from attachsvc.service.core.observation import ObservedSnapshot

Backup = dict[str, ObservedSnapshot]  # for each live volume, one of it or of an earlier copy


@dataclass(frozen=True, slots=True)
class DatasetSnapshots:
    """The snapshots of every volume that a dataset has had."""

    copies: Mapping[str, KnownVolume]
    snapshots: Collection[ObservedSnapshot]
    own_ids: Collection[str] = ()  # those that this service has a record of having taken

    def newest_backup(self, live_ids: Collection[str]) -> Backup | None:
        """The latest usable snapshots that were taken of all these volumes together.

        One of an earlier copy counts if that was still the live one.
        """
        calls: dict[str | float, list[ObservedSnapshot]] = defaultdict(list)
        for each in self.snapshots:
            if each.usable and each.started_at <= live_until(self.copies[each.volume_id]):
                calls[self.job_that_took(each) or each.started_at].append(each)
        backups = (self._by_live_copy(sorted(each, key=_age)) for each in calls.values())
        whole = [{id: e[id] for id in live_ids} for e in backups if e.keys() >= set(live_ids)]
        return max(whole, key=taken_at) if whole and live_ids else None

    def taken_with(self, given: ObservedSnapshot) -> Backup:
        """The snapshot, and those of other volumes that the same job or the same call took."""
        job_id = self.job_that_took(given)
        together = (
            each
            for each in self.snapshots
            if each.started_at == given.started_at
            or (job_id and self.job_that_took(each) == job_id)
        )
        # If a lost reply made the job take them twice, those of the same call are the nearest.
        nearest_last = sorted(together, key=lambda each: -abs(each.started_at - given.started_at))
        return self._by_live_copy([*nearest_last, given])

    def job_that_took(self, snapshot: ObservedSnapshot) -> str | None:
        """None for another's. DLM and AWS Backup copy a volume's tags, its job's among them."""
        is_ours = snapshot.id in self.own_ids or snapshot.tags.keys() & {DATASET_TAG, MOVED_TO_TAG}
        return snapshot.tags.get(JOB_TAG) if is_ours else None

    def live_copy_of(self, volume_id: str) -> str:
        for _ in self.copies:  # which bounds a line that tags have made a circle
            known = self.copies.get(volume_id)
            volume_id = (known and known.replaced_by) or volume_id
        return volume_id

    def _by_live_copy(self, best_last: Iterable[ObservedSnapshot]) -> Backup:
        return {self.live_copy_of(each.volume_id): each for each in best_last}


def taken_at(backup: Backup) -> float:
    return min(each.started_at for each in backup.values())


def live_until(copy: KnownVolume) -> float:
    """Until when, by EC2's clock, the volume was the live copy."""
    if copy.made and copy.made.discarded:
        return 0
    if copy.replacement:
        return copy.replacement.ec2_time
    return copy.successor_created_at or copy.replaced_at or math.inf


def _age(snapshot: ObservedSnapshot) -> tuple[float, str]:
    return snapshot.started_at, snapshot.id
