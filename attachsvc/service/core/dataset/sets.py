"""The volumes that a move or a restore has to take together: all of a set, or nothing."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from attachsvc.common.errors import Code, Error, quoted
from attachsvc.service.core.dataset.dataset import Dataset, VolumeSet
from attachsvc.service.core.dataset.tags import SET_TAG
from attachsvc.service.core.observation import DELETED_STATES, ObservedVolume

MOST_IN_A_SET = 32


@dataclass(frozen=True, slots=True)
class NewVolume:
    """A volume that the service is making or has just made, which a search may not show yet."""

    job_id: str
    volume_id: str | None  # None until its job has learnt that
    zone: str
    tags: Mapping[str, str]
    finished: bool  # its job has ended

    @property
    def name(self) -> str:
        return self.volume_id or self.job_id


@dataclass(frozen=True, slots=True)
class WholeSet:
    members: list[ObservedVolume]  # the volume that was named comes first
    lost_ids: list[str]  # claims have had these in the set, and EC2 no longer shows them there


def set_of(
    volume: ObservedVolume, dataset: Dataset | None, key: str | None = None
) -> VolumeSet | None:
    """The set that the volume is in, by `key`, by its dataset or by its own tags.

    Raises if claims expect it in a set whose tag it has lost.
    """
    is_member = dataset is not None and volume.id in dataset.volume_ids
    stored = dataset.volume_set if dataset and is_member else None
    its_set = VolumeSet.of(volume.tags, key or (stored and stored.key) or volume.tags.get(SET_TAG))
    if its_set is None and dataset and stored and volume.id in dataset.expected_ids:
        raise lost(volume.id)
    return its_set


def whole(
    volume: ObservedVolume,
    its_set: VolumeSet,
    listed: Collection[ObservedVolume],
    *,
    replaced: Collection[str],
    new: Iterable[NewVolume],
    expected_ids: Collection[str],
) -> WholeSet:
    """The set's live volumes. Raises while a job adds to the set, or the listing may lack one."""
    shown = [each for each in listed if VolumeSet.of(each.tags, its_set.key) == its_set]
    for each in new:
        if VolumeSet.of(each.tags, its_set.key) != its_set:
            continue
        if not each.finished:
            raise Error(Code.VOLUME_BUSY, f"{its_set} is busy with the job {each.job_id}")
        if all(each.volume_id != other.id for other in shown):
            detail = f"EC2 does not show {each.volume_id} yet, which is of the same set"
            raise Error(Code.VOLUME_BUSY, detail)
    live = [each for each in shown if each.id not in replaced and each.state not in DELETED_STATES]
    if len(live) > MOST_IN_A_SET:
        detail = f"over {MOST_IN_A_SET} volumes share its tag {quoted(its_set.key)}"
        raise Error(Code.SET_INCOMPLETE, f"{detail}, too many for a set")
    members = [volume, *(each for each in live if each.id != volume.id)]
    return WholeSet(members, sorted(set(expected_ids) - {each.id for each in members}))


def lost(volume_id: str) -> Error:
    detail = (
        f"a set is moved or restored whole, and its {volume_id} is missing or lacks the set's "
        "tags; put the tags back, or have an admin give it up with "
        f"`attachsvc volume forget {volume_id}`"
    )
    return Error(Code.SET_INCOMPLETE, detail)
