"""The tags that the service puts on what it makes. It never changes the tags of what exists."""

from collections.abc import Collection, Iterable, Mapping

from attachsvc.core import observation
from attachsvc.core.errors import Code, Error, Problem, quoted
from attachsvc.core.observation import GROUP_TAG, ObservedVolume

JOB_TAG = observation.JOB_TAG  # an attach heeds it too
REPLACES_TAG = "attachsvc:replaces"
# FIRST_VOLUME/N on the Nth replacement. It still orders the copies once one between is deleted.
LINEAGE_TAG = "attachsvc:lineage"
SET_TAG = "attachsvc:set"  # the key of the tag that ties it to a set
MOVED_TO_TAG = "attachsvc:moved-to"  # on the snapshot of a move: the zone

MOST_TAGS = 50  # EC2's limit
_OF_ONE_VOLUME = (JOB_TAG, REPLACES_TAG, LINEAGE_TAG)


def check_given(tags: Mapping[str, str]) -> None:
    """With the service's own tags, a caller could pass a new volume off as another's successor."""
    for key in tags:
        if key != GROUP_TAG and key.lower().startswith(("attachsvc:", "aws:")):
            detail = f"the tag {quoted(key)} cannot be given: its prefix is reserved"
            raise Error(Code.INVALID_REQUEST, detail)


def still_being_made(volume: ObservedVolume, running_jobs: Collection[str]) -> Problem | None:
    """After a lost reply, only this tag tells that the volume is a job's."""
    if (job_id := volume.tags.get(JOB_TAG)) not in running_jobs:
        return None
    return Problem(Code.VOLUME_BUSY, f"{volume.id} is busy with the job {job_id}, which makes it")


def inherited_from(old: ObservedVolume) -> dict[str, str]:
    """EC2 lets nobody but AWS set a tag that starts with aws:."""
    return {
        key: value
        for key, value in old.tags.items()
        if key not in _OF_ONE_VOLUME and not key.lower().startswith("aws:")
    }


def for_replacing(old_id: str, old_tags: Mapping[str, str]) -> dict[str, str]:
    first, place = _lineage(old_id, old_tags)
    return {REPLACES_TAG: old_id, LINEAGE_TAG: f"{first}/{place + 1}"}


def replaced_among(volumes: Iterable[ObservedVolume]) -> dict[str, str]:
    """What the tags alone tell: each replaced volume's id, with that of a later copy."""
    copies: dict[str, list[tuple[int, str]]] = {}
    replaced = {}
    for each in volumes:
        if old := each.tags.get(REPLACES_TAG):
            replaced[old] = each.id
            first, place = _lineage(each.id, each.tags)
            copies.setdefault(first, [(0, first)]).append((place, each.id))
    for lineage in copies.values():
        last_place, last = max(lineage)
        replaced = {id: last for place, id in lineage if place < last_place} | replaced
    return {old: new for old, new in replaced.items() if old != new}


def _lineage(volume_id: str, tags: Mapping[str, str]) -> tuple[str, int]:
    first, _, place = tags.get(LINEAGE_TAG, "").partition("/")
    return (first, int(place)) if place.isdecimal() else (volume_id, 0)
