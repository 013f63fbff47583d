"""Which snapshots are backups of a dataset: those that it could be restored from, whole."""

import math
from collections.abc import Collection, Iterable, Mapping

from attachsvc.common.tags import CLASS_TAG
from attachsvc.service.core.dataset.known_volume import KnownVolume
from attachsvc.service.core.dataset.tags import DATASET_TAG, JOB_TAG, LINEAGE_TAG
from attachsvc.service.core.observation import ObservedSnapshot


def job_that_took(snapshot: ObservedSnapshot) -> str | None:
    """None for another's. DLM and AWS Backup copy a volume's tags, that of its job among them."""
    is_copied = DATASET_TAG not in snapshot.tags and snapshot.tags.keys() & {LINEAGE_TAG, CLASS_TAG}
    return None if is_copied else snapshot.tags.get(JOB_TAG)


def last_backup_at(
    live_ids: Collection[str],
    copies: Mapping[str, KnownVolume],
    snapshots: Iterable[ObservedSnapshot],
) -> float | None:
    """When all these volumes were last snapshotted together. `copies` has all that the dataset had.

    A snapshot of an earlier copy counts if that was still the live one.
    """
    together: dict[str | float, dict[str, float]] = {}  # by job, or by the moment of another's call
    for each in snapshots:
        if each.state == "completed" and each.started_at <= _live_until(copies[each.volume_id]):
            of_call = together.setdefault(job_that_took(each) or each.started_at, {})
            of_call[_live_copy(each.volume_id, copies)] = each.started_at
    whole = (each for each in together.values() if live_ids and each.keys() >= set(live_ids))
    return max((min(each[id] for id in live_ids) for each in whole), default=None)


def _live_until(copy: KnownVolume) -> float:
    if copy.made and copy.made.discarded:
        return 0
    return copy.replacement.ec2_time if copy.replacement else copy.replaced_at or math.inf


def _live_copy(volume_id: str, copies: Mapping[str, KnownVolume]) -> str:
    seen = {volume_id}
    while volume_id in copies and (later := copies[volume_id].replaced_by) and later not in seen:
        seen.add(volume_id := later)
    return volume_id
