"""Which volume a claim gets."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from attachsvc.core.attachment.record import Claim, Record
from attachsvc.core.attachment.requests import revoked_error
from attachsvc.core.errors import Code, Error
from attachsvc.core.observation import GROUP_TAG, ObservedInstance, ObservedVolume


@dataclass(frozen=True, slots=True)
class Search:
    """A claim, and what EC2 showed for it."""

    claim: Claim
    instance: ObservedInstance
    matches: list[ObservedVolume]  # in every zone
    holders: Mapping[str, ObservedInstance]
    read_at: float
    takeover: bool = False
    unique: bool = False
    group: str | None = None
    prefer: str | None = None
    excluded: frozenset[str] = frozenset()  # tried already, and found to be held


def existing(claim: Claim, records: Iterable[Record]) -> Record | None:
    """The instance's record that this claim already stands for."""
    for record in records:
        if (live := record.live_claim) and live.name == claim.name:
            if live.tags != claim.tags:
                detail = f"the claim {claim.name} exists with other tags; release it first"
                raise Error(Code.CLAIM_MISMATCH, detail)
            return record
    return None


def choose(search: Search, records: list[Record]) -> str:
    """`records` are all those of the matching volumes."""
    instance, matches = search.instance, search.matches
    if search.unique and len(matches) > 1:
        names = ", ".join(sorted(each.id for each in matches)[:5])
        detail = f"{len(matches)} volumes have these tags, where one was expected: {names}"
        raise Error(Code.NO_VOLUME_FREE, detail, retryable=False)
    by_volume: dict[str, list[Record]] = {each.id: [] for each in matches}
    for record in records:
        by_volume[record.volume_id].append(record)
    nearby = [each for each in matches if each.zone == instance.zone]
    revoked = {
        each.volume_id: each
        for each in records
        if each.instance_id == instance.id and each.is_revoked
    }
    ranked = [
        (rank, each.id)
        for each in nearby
        if each.id not in revoked and each.id not in search.excluded
        if (rank := _rank(search, each, by_volume[each.id])) is not None
    ]
    # An agent whose volume was taken from it must not help itself to the next one either.
    for record in revoked.values():
        if not ranked or (record.claim and record.claim.name == search.claim.name):
            raise revoked_error(record)
    if not ranked:
        raise _none_free(search, nearby)
    return min(ranked, key=lambda each: (each[1] != search.prefer, each))[1]


def _rank(search: Search, volume: ObservedVolume, records: list[Record]) -> int | None:
    """Lower is better: here already, free, being created, being let go, held by what is down."""
    here = search.instance.id
    if volume.state not in ("available", "in-use", "creating"):
        return None
    if any(each.attach if each.instance_id != here else each.live_claim for each in records):
        return None
    gone = {each.instance_id for each in records if search.read_at < each.settled_at}
    holders = {each.instance_id for each in volume.attachments} - gone
    # Once an attachment has settled, the search knows better: it may have been detached by hand.
    holders |= {
        each.instance_id
        for each in records
        if each.occupies_slot and (each.unfinished or search.read_at < each.settled_at)
    }
    leaving = {each.instance_id for each in volume.attachments if each.leaving}
    leaving |= {each.instance_id for each in records if each.leaving}
    if holders <= {here}:
        return 0 if holders else 2 if volume.state == "creating" else 1
    others = [search.holders.get(each or "") for each in holders - leaving - {here}]
    if all(each and each.ending for each in others):
        return 3
    return 4 if search.takeover and all(_may_take_from(search, each) for each in others) else None


def _may_take_from(search: Search, holder: ObservedInstance | None) -> bool:
    if holder is None or search.group not in (None, holder.tags.get(GROUP_TAG)):
        return False
    return holder.looks_down or holder.ending or holder.condition == "stopping"


def _none_free(search: Search, nearby: list[ObservedVolume]) -> Error:
    zone, matches = search.instance.zone, search.matches
    holder = None
    if not matches:
        scope = f" in this instance's {GROUP_TAG}" if search.group else ""
        detail = f"no volume{scope} has these tags"
    elif not nearby:
        detail = f"none of the volumes with these tags is in {zone}"
    elif len(nearby) == 1 and nearby[0].attachments:
        holder = nearby[0].attachments[0].instance_id
        detail = f"the one volume in {zone} with these tags, {nearby[0].id}, is held by {holder}"
    else:
        detail = f"none of the {len(nearby)} volumes in {zone} with these tags is free"
    return Error(Code.NO_VOLUME_FREE, detail, holder=holder)
