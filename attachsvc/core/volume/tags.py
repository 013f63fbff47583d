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


def replaced_among(
    copies: Iterable[ObservedVolume], known: Mapping[str, ObservedVolume]
) -> dict[str, str]:
    """What the tags of these copies tell: each replaced volume's id, with that of a later copy.

    A copy's tags prove nothing of a volume that `known` shows to be in another group. A clone that
    was made for staging, say, has production's tags but for the group.
    """
    lines: dict[tuple[str | None, str], list[tuple[int, str]]] = {}
    direct = []
    for each in copies:
        if old := each.tags.get(REPLACES_TAG):
            group, (first, place) = each.tags.get(GROUP_TAG), _lineage(each.id, each.tags)
            direct.append((group, old, each.id))
            lines.setdefault((group, first), [(0, first)]).append((place, each.id))
    # A copy names the volume that it replaced. Only where that copy is gone do the places count.
    across_gaps = []
    for (group, _), line in lines.items():
        (last_place, last), places = max(line), {place for place, _ in line}
        across_gaps += [
            (group, id, last) for n, id in line if n < last_place and n + 1 not in places
        ]
    return {
        old: new
        for group, old, new in (*across_gaps, *direct)
        if old != new and (old not in known or known[old].tags.get(GROUP_TAG) == group)
    }


def _lineage(volume_id: str, tags: Mapping[str, str]) -> tuple[str, int]:
    first, _, place = tags.get(LINEAGE_TAG, "").partition("/")
    return (first, int(place)) if place.isdecimal() else (volume_id, 0)
