"""What a claim with a class does when no volume can be had: create one, move one here, or neither.

A blank volume must never stand in for a lost one. So the service remembers the volume that each
unique claim has had, and each claim within each set, and creates nothing while that one is missing.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from attachsvc.core.attachment.record import VolumeSet
from attachsvc.core.errors import Code, Error, quoted
from attachsvc.core.observation import GROUP_TAG, ObservedVolume
from attachsvc.core.volume import claims
from attachsvc.core.volume.claims import Search, Stored
from attachsvc.core.volume.tags import SET_TAG


@dataclass(frozen=True, slots=True)
class Unlisted:
    """A volume that the service is making or has just made, which a search may not show yet."""

    name: str  # its id, or its job's
    zone: str
    tags: Mapping[str, str]


def scoped_tags(search: Search) -> dict[str, str]:
    """The claim's tags and its group."""
    return ({GROUP_TAG: search.own_group} if search.own_group else {}) | search.wanted_tags


def tags_in_set(search: Search, its_set: VolumeSet | None) -> dict[str, str]:
    return scoped_tags(search) | ({its_set.key: its_set.value} if its_set else {})


def new_tags(search: Search, its_set: VolumeSet | None) -> dict[str, str]:
    return tags_in_set(search, its_set) | ({SET_TAG: its_set.key} if its_set else {})


def memory_key(search: Search, its_set: VolumeSet | None) -> str | None:
    """What makes two claims the same one, on whichever instances. None for a pool's."""
    terms = search.terms
    if not (terms.unique or its_set):
        return None
    zone = search.instance.zone if terms.unique and terms.per_zone else None
    tags = scoped_tags(search) if terms.unique else tags_in_set(search, its_set)
    return json.dumps([tags, zone], sort_keys=True)


def volume_to_move(search: Search, stored: Stored) -> ObservedVolume | None:
    """The one volume of a unique claim, if it is in another zone."""
    if not search.terms.unique or search.terms.per_zone:
        return None
    matches = [each for each in claims.members_of(search, stored) if search.matches(each)]
    elsewhere = len(matches) == 1 and matches[0].zone != search.instance.zone
    return matches[0] if elsewhere else None


def set_to_join(search: Search, stored: Stored, unlisted: Sequence[Unlisted]) -> VolumeSet | None:
    """The instance's own; else a free one here that lacks this volume; else a new one.

    Joining comes first, or the rest of a set whose instance died halfway would be left behind.
    """
    if (key := search.terms.same) is None:
        return None
    members, group = claims.members_of(search, stored), scoped_tags(search).get(GROUP_TAG)
    if own := claims.own_set(search, stored, members):
        return own
    if key in search.tags:
        return VolumeSet(key, search.tags[key], group)
    sets = [(search.set_of(each), each) for each in members if each.tags.get(GROUP_TAG) == group]
    lately = {each.tags.get(key) for each in unlisted if each.tags.get(GROUP_TAG) == group}
    unfit = claims.barred_sets(search, stored, members) | {
        its_set
        for its_set, each in sets
        if search.matches(each) or each.zone != search.instance.zone or each.id in stored.busy
    }
    if free := [
        each for each, _ in sets if each and each not in unfit and each.value not in lately
    ]:
        return min(free, key=lambda each: (len(each.value), each.value))
    if half_moved := claims.half_moved_sets(search, members):  # a blank set must not stand in
        raise Error(Code.NO_VOLUME_FREE, min(half_moved.values()))
    used = {each.value for each, _ in sets if each} | lately
    used |= {each.value for _, each in stored.promised_sets if each.group == group}
    return VolumeSet(key, next(str(n) for n in count() if str(n) not in used), group)


def may_create(
    search: Search, stored: Stored, its_set: VolumeSet | None, unlisted: Sequence[Unlisted]
) -> bool:
    """False if the claim has its volume, though it cannot have it now. Raises if it may have."""
    terms, zone = search.terms, search.instance.zone
    if not (terms.unique or its_set):
        return True
    members = claims.members_of(search, stored)
    if its_set and its_set in claims.barred_sets(search, stored, members):
        return False
    tags = search.wanted_tags if terms.unique else tags_in_set(search, its_set)

    def is_it(volume: ObservedVolume | Unlisted) -> bool:
        in_zone = volume.zone == zone or not (terms.unique and terms.per_zone)
        return in_zone and tags.items() <= volume.tags.items()

    if any(map(is_it, members)):
        return False
    if found := next(filter(is_it, unlisted), None):
        detail = f"a volume with these tags is being made, or is too new to show: {found.name}"
        raise Error(Code.NO_VOLUME_FREE, detail)
    return True


def check_joinable(
    search: Search,
    stored: Stored,
    its_set: VolumeSet,
    unlisted: Sequence[Unlisted],
    *,
    follow_zone: bool,
) -> None:
    """A new volume must not end up apart from the rest of its set."""
    name, terms = claims.in_words(its_set), search.terms
    members = claims.members_of(search, stored)
    coming_here = (search.instance.id, its_set) in stored.promised_sets
    for each in members:
        if search.set_of(each) != its_set or coming_here:
            continue
        if busy := stored.busy.get(each.id):
            raise Error(Code.NO_VOLUME_FREE, f"of {name}, {busy.detail}")
        may_be_apart = terms.unique and (follow_zone or terms.per_zone)
        if each.zone != search.instance.zone and not may_be_apart:
            detail = f"{name} has {each.id} in {each.zone}, and it would not follow here"
            raise Error(Code.NO_VOLUME_FREE, detail)
    if its_set == claims.own_set(search, stored, members):
        return
    for new in unlisted:
        if (new.tags.get(its_set.key), new.tags.get(GROUP_TAG)) == (its_set.value, its_set.group):
            detail = f"a volume of {name} is being made, or is too new to show: {new.name}"
            raise Error(Code.NO_VOLUME_FREE, detail)


def check_movable(search: Search, stored: Stored, volume: ObservedVolume) -> None:
    """The rules of sets hold for a volume that follows its claim, as for one that is here."""
    members, its_set = claims.members_of(search, stored), search.set_of(volume)
    if its_set not in claims.barred_sets(search, stored, members):
        return
    detail = f"another instance holds or is getting a part of the set of {volume.id}"
    if (own := claims.own_set(search, stored, members)) and own != its_set:
        detail = f"this instance has {claims.in_words(own)}, and {volume.id} is of another"
    raise Error(Code.NO_VOLUME_FREE, detail)


def check_not_untagged(search: Search, stored: Stored) -> None:
    """After a lost database only the caller remembers its volume, which it names as `prefer`."""
    had = search.prefer
    if not any(each.volume_id == had for each in search.instance.attachments):
        return
    if not any(each.volume_id == had and each.claim for each in stored.own):
        detail = (
            f"this claim had {had}, which is still attached here but lacks the claim's tags, and a "
            "blank volume must not take its place; put the tags back, or detach it to give it up"
        )
        raise Error(Code.NO_VOLUME_FREE, detail)


def check_has_group(search: Search) -> None:
    """An instance that merely lacks its group's tag must not get a blank volume for its data."""
    if search.own_group is None and (
        found := next(
            (e for e in search.volumes if search.matches(e) and GROUP_TAG in e.tags), None
        )
    ):
        detail = (
            f"this instance has no {GROUP_TAG} tag, while {found.id}, which has the claim's tags, "
            f"is in the group {quoted(found.tags[GROUP_TAG])}; give the instance its group"
        )
        raise Error(Code.NO_VOLUME_FREE, detail)


def lost(volume_id: str, its_set: VolumeSet | None) -> Error:
    where = f" in {claims.in_words(its_set)}" if its_set else ""
    detail = (
        f"this claim had {volume_id}{where}, which is now missing or lacks the claim's tags, and a "
        "blank volume must not take its place; put the tags back, create a volume with them from "
        f"a snapshot, or have an admin give it up with `attachsvc volume forget {volume_id}`"
    )
    return Error(Code.NO_VOLUME_FREE, detail)
