"""Which volume a claim gets, or why it gets none."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from attachsvc.core.attachment.record import Claim, ClaimTerms, Record, VolumeSet
from attachsvc.core.attachment.requests import revoked_error
from attachsvc.core.errors import Code, Error, Problem, quoted
from attachsvc.core.observation import DELETED_STATES, GROUP_TAG, ObservedInstance, ObservedVolume
from attachsvc.core.volume.inventory import SetAside
from attachsvc.core.volume.lifecycle import USABLE_STATES
from attachsvc.core.volume.tags import REPLACES_TAG

_USUAL_ROOT_LETTER = "a"
_IDS_NAMED = 5


class Rank(IntEnum):
    """How soon an instance could have a volume. Lower is better."""

    HERE = 0
    FREE = 1
    CREATING = 2
    LEAVING = 3  # it is being detached, or its holder is ending
    TAKEOVER = 4


@dataclass(frozen=True, slots=True)
class Search:
    """A claim, and what EC2 showed for it."""

    name: str
    tags: dict[str, str]
    terms: ClaimTerms
    instance: ObservedInstance
    prefer: str | None = None
    volumes: Sequence[ObservedVolume] = ()  # the matches, and with `same` the rest of their sets
    read_at: float = 0
    complete: bool = False  # no match is missing, in any zone
    may_create: bool = False  # so a new volume comes before one that is set aside
    # Set once nothing is free. It has at least those holders that are down or going down.
    holders: Mapping[str, ObservedInstance] | None = None

    @property
    def wanted_tags(self) -> dict[str, str]:
        return self.tags | ({GROUP_TAG: self.terms.group} if self.terms.group else {})

    @property
    def own_group(self) -> str | None:
        """The instance's. Only for an instance that has none do the claim's tags name one."""
        return self.instance.tags.get(GROUP_TAG) or self.wanted_tags.get(GROUP_TAG)

    def is_out_of_bounds(self, volume: ObservedVolume) -> bool:
        """Whether the claim has a class, and the volume is of another group than its own."""
        return self.terms.has_class and volume.tags.get(GROUP_TAG) not in (None, self.own_group)

    def matches(self, volume: ObservedVolume) -> bool:
        in_a_set = self.terms.same is None or self.terms.same in volume.tags
        return in_a_set and self.wanted_tags.items() <= volume.tags.items()

    def holder(self, instance_id: str | None) -> ObservedInstance | None:
        if instance_id == self.instance.id:
            return self.instance
        return self.holders.get(instance_id or "") if self.holders else None

    def set_of(self, volume: ObservedVolume) -> VolumeSet | None:
        if (key := self.terms.same) is None or key not in volume.tags:
            return None
        return VolumeSet(key, volume.tags[key], volume.tags.get(GROUP_TAG))

    def narrowed_to(self, volume: ObservedVolume) -> "Search":
        """With only what bears on whether the claim may have this volume."""
        chosen, here = self.set_of(volume), self.instance.id
        others = [
            each
            for each in (self.volumes if chosen else ())
            if each.id != volume.id and (self.set_of(each) == chosen or each.attachment_to(here))
        ]
        return replace(self, volumes=[volume, *others], complete=False)


@dataclass(frozen=True, slots=True)
class Stored:
    """What the store holds about a search's instance and volumes."""

    own: Sequence[Record]  # the instance's
    by_volume: Mapping[str, Sequence[Record]]
    set_aside: Mapping[str, SetAside] = field(default_factory=dict)
    replaced: Collection[str] = ()
    busy: Mapping[str, Problem] = field(default_factory=dict)  # a job needs them left alone
    # The sets that jobs are making or moving a volume of, each with the instance that is to get it.
    promised_sets: Sequence[tuple[str, VolumeSet]] = ()


def in_words(volume_set: VolumeSet) -> str:
    return "the set " + quoted(f"{volume_set.key}={volume_set.value}")


def existing(name: str, records: Iterable[Record]) -> Record | None:
    """The instance's record that the claim of this name already stands for."""
    return next((each for each in records if (it := each.live_claim) and it.name == name), None)


def check_repeat(claim: Claim, tags: dict[str, str], same: str | None) -> None:
    if claim.tags != tags:
        detail = f"the claim {claim.name} exists with other tags; release it first"
        raise Error(Code.CLAIM_MISMATCH, detail)
    if (claim.volume_set and claim.volume_set.key) != same:
        detail = f"the claim {claim.name} exists with another `same`; release it first"
        raise Error(Code.CLAIM_MISMATCH, detail)


def worth_reading(search: Search, own: Iterable[Record]) -> set[str]:
    """The volumes that bear on a claim although EC2 may not list them as available."""
    instance, own = search.instance, list(own)
    ids = {each.volume_id for each in instance.attachments if not instance.is_root(each)}
    ids |= {each.volume_id for each in own if each.occupies_slot or each.attach or each.is_revoked}
    ids |= {search.prefer} if search.prefer else set()
    return ids - {each.volume_id for each in own if each.live_claim and not each.is_revoked}


def is_free(volume: ObservedVolume, records: Iterable[Record], read_at: float) -> bool:
    """For any instance. It only spares `ranked` the volumes that are plainly taken."""
    return not volume.attachments and not any(e.attach or _outweighs(e, read_at) for e in records)


def ranked(search: Search, stored: Stored, doubted: Collection[str] = ()) -> list[ObservedVolume]:
    """The volumes that the claim may have, best first. `doubted` ones come late.

    Raises if the claim may have none, whatever else EC2 may show.
    """
    members = members_of(search, stored)
    matches = [each for each in members if search.matches(each)]
    if search.terms.unique:
        _check_unique(search, matches)
    revoked = _revoked(search, stored)
    # An agent whose volume was taken from it must not help itself to the next one either.
    for record in revoked.values():
        if record.claim and record.claim.name == search.name:
            raise revoked_error(record)
    barred, half_moved = barred_sets(search, stored, members), half_moved_sets(search, members)
    nearby = Counter(search.set_of(each) for each in members if each.zone == search.instance.zone)
    order = {}
    for volume in matches:
        rank, aside = _rank(search, volume, stored), stored.set_aside.get(volume.id)
        if rank is None or volume.id in revoked or volume.id in search.terms.tried:
            continue
        avoided = aside is not None and rank is not Rank.HERE
        if (aside and aside.damaged) or (avoided and (search.holders is None or search.may_create)):
            continue
        its_set = search.set_of(volume)
        if its_set not in barred and (rank is Rank.HERE or its_set not in half_moved):
            unwanted = (avoided, volume.id != search.prefer, rank, volume.id in doubted)
            order[volume.id] = (*unwanted, -nearby[its_set], volume.id)
    return sorted((each for each in matches if each.id in order), key=lambda each: order[each.id])


def refusal(search: Search, stored: Stored) -> Error:
    """Why `ranked` gives nothing."""
    if revoked := _revoked(search, stored):
        return revoked_error(next(iter(revoked.values())))
    zone, same, holder = search.instance.zone, search.terms.same, None
    members = members_of(search, stored)
    matches = [each for each in members if search.matches(each)]
    nearby = [each for each in matches if each.zone == zone]
    if not search.complete:
        detail = f"none of the volumes in {zone} with these tags is free"
    elif not matches:
        confined = search.terms.group or search.terms.has_class
        scope = f" in this instance's {GROUP_TAG}" if confined else ""
        detail = f"no volume{scope} has these tags" + (f" and a tag {quoted(same)}" if same else "")
        if len(members) < len(search.volumes):
            detail += ", other than a root volume, a replaced one or one that is being deleted"
    elif half_moved := half_moved_sets(search, members):
        detail = min(half_moved.values())
    elif not nearby:
        detail = f"none of the volumes with these tags is in {zone}"
    elif own := own_set(search, stored, members):
        detail = f"this instance has {in_words(own)}, and can have no volume of it with these tags"
    elif len(nearby) == 1 and nearby[0].id in stored.busy:
        detail = stored.busy[nearby[0].id].detail
    elif len(nearby) == 1 and nearby[0].attachments:
        holder = nearby[0].attachments[0].instance_id
        detail = f"the one volume in {zone} with these tags, {nearby[0].id}, is held by {holder}"
    else:
        detail = f"none of the {len(nearby)} volumes in {zone} with these tags is free"
        detail += " and in a set that no other instance has a part of" if same else ""
    if damaged := sorted(id for id, each in stored.set_aside.items() if each.damaged):
        detail += f"; set aside as damaged: {', '.join(damaged[:_IDS_NAMED])}"
    return Error(Code.NO_VOLUME_FREE, detail, holder=holder)


def may_hide_a_rival(search: Search) -> bool:
    """Only the holders can tell which of several matches of a unique claim are root volumes."""
    matches = [e for e in search.volumes if search.matches(e) and not search.is_out_of_bounds(e)]
    return search.terms.unique and len(matches) > 1


def holders_to_read(search: Search) -> list[str]:
    """Those of another zone matter only if what they hold may be their root volume."""
    ids = {
        each.instance_id
        for volume in search.volumes
        for each in volume.attachments
        if volume.zone == search.instance.zone
        or (search.terms.unique and not search.terms.per_zone and each.letter == _USUAL_ROOT_LETTER)
    }
    return sorted(filter(None, ids - {search.instance.id}))


def members_of(search: Search, stored: Stored) -> list[ObservedVolume]:
    """The volumes of the search that count, as matches or as parts of a set."""
    within = (each for each in search.volumes if not search.is_out_of_bounds(each))
    live = (each for each in within if each.id not in stored.replaced)
    return [
        each for each in live if _counts(search, each) and not _is_unfinished_copy(each, stored)
    ]


def half_moved_sets(search: Search, members: list[ObservedVolume]) -> dict[VolumeSet | None, str]:
    """The sets with a part in this zone that a move has split, each with what to do about it.

    A move ends in one write, so this takes a database that was lost or restored meanwhile. Then a
    copy is live by its tags, while another volume of its set is still where the original is.
    """
    if search.terms.same is None or search.terms.per_zone:
        return {}
    zones = {each.id: each.zone for each in search.volumes}
    by_place = {(search.set_of(each), each.zone): each for each in members}
    found: dict[VolumeSet | None, str] = {}
    for copy in members:
        its_set, origin = search.set_of(copy), zones.get(copy.tags.get(REPLACES_TAG, ""), copy.zone)
        left = by_place.get((its_set, origin)) if origin != copy.zone else None
        if its_set and left and search.instance.zone in (origin, copy.zone):
            found[its_set] = (
                f"{in_words(its_set)} lies in two zones, since "
                f"{copy.id} was moved to {copy.zone} without {left.id}; finish that with "
                f"`attachsvc volume move {left.id} {copy.zone}`"
            )
    return found


def why_not_free(search: Search, volume: ObservedVolume, stored: Stored) -> Error | None:
    """None if the claim could have this volume, or take it over, were it in the instance's zone."""
    records = stored.by_volume[volume.id]
    others = _holders(search, volume, records) - _leaving(volume, records)
    if _rank_if_held_by(search, others) is not None and not any(each.attach for each in records):
        return None
    holder = next(iter(sorted(filter(None, others))), None)
    detail = f"{volume.id} is in {volume.zone} and held by {holder or 'another instance'}"
    return Error(Code.NO_VOLUME_FREE, f"{detail}; it moves here once it is free", holder=holder)


def _counts(search: Search, volume: ObservedVolume) -> bool:
    """A root volume often has the tags of its instance's data, since a launch tags them all."""
    return volume.state not in DELETED_STATES and not any(
        holder.is_root(each)
        if (holder := search.holder(each.instance_id))
        else each.letter == _USUAL_ROOT_LETTER
        for each in volume.attachments
    )


def _is_unfinished_copy(volume: ObservedVolume, stored: Stored) -> bool:
    """Until the job that makes it has ended, its original is the one that counts."""
    original = volume.tags.get(REPLACES_TAG)
    return volume.id in stored.busy and original in stored.busy and original not in stored.replaced


def _check_unique(search: Search, matches: list[ObservedVolume]) -> None:
    zone, per_zone = search.instance.zone, search.terms.per_zone
    rivals = [each for each in matches if each.zone == zone or not per_zone]
    if len(rivals) <= 1:
        return
    names = ", ".join(sorted(each.id for each in rivals)[:_IDS_NAMED])
    where = f" in {zone}" if per_zone else ""
    detail = f"{len(rivals)} volumes{where} have these tags, where one was expected: {names}"
    if len({each.zone for each in rivals}) > 1:
        detail += "; they are in different zones, so set per_zone if each zone is to have its own"
    raise Error(Code.NO_VOLUME_FREE, detail, retryable=False)


def _revoked(search: Search, stored: Stored) -> dict[str, Record]:
    revoked = {each.volume_id: each for each in stored.own if each.is_revoked}
    return {e.id: revoked[e.id] for e in search.volumes if e.id in revoked and search.matches(e)}


def _rank(search: Search, volume: ObservedVolume, stored: Stored) -> Rank | None:
    here, records = search.instance.id, stored.by_volume[volume.id]
    if volume.zone != search.instance.zone or volume.id in stored.busy:
        return None
    if volume.state not in (*USABLE_STATES, "creating"):
        return None
    if any(each.attach if each.instance_id != here else each.live_claim for each in records):
        return None
    holders = _holders(search, volume, records)
    if holders <= {here}:
        return Rank.HERE if holders else Rank.CREATING if volume.state == "creating" else Rank.FREE
    return _rank_if_held_by(search, holders - _leaving(volume, records) - {here})


def _leaving(volume: ObservedVolume, records: Sequence[Record]) -> set[str | None]:
    shown = {each.instance_id for each in volume.attachments if each.leaving}
    return shown | {each.instance_id for each in records if each.leaving}


def _holders(search: Search, volume: ObservedVolume, records: Sequence[Record]) -> set[str | None]:
    gone = {each.instance_id for each in records if search.read_at < each.settled_at}
    shown = {each.instance_id for each in volume.attachments} - gone
    return shown | {each.instance_id for each in records if _outweighs(each, search.read_at)}


def _outweighs(record: Record, read_at: float) -> bool:
    """Of a settled attachment the search knows better: it may have been detached by hand."""
    return record.occupies_slot and (record.unfinished or read_at < record.settled_at)


def _rank_if_held_by(search: Search, instance_ids: Iterable[str | None]) -> Rank | None:
    others = [search.holder(each) for each in instance_ids]
    if all(each and each.ending for each in others):
        return Rank.LEAVING
    takeover = search.terms.takeover and all(_may_take_from(search, each) for each in others)
    return Rank.TAKEOVER if takeover else None


def _may_take_from(search: Search, holder: ObservedInstance | None) -> bool:
    if holder is None or search.terms.group not in (None, holder.tags.get(GROUP_TAG)):
        return False
    return holder.looks_down or holder.ending or holder.condition == "stopping"


def own_set(search: Search, stored: Stored, members: list[ObservedVolume]) -> VolumeSet | None:
    """The set of the instance's other claims, or else one that it holds a part of anyway."""
    claimed = (each.live_claim.volume_set for each in stored.own if each.live_claim)
    promised = (each for id, each in stored.promised_sets if id == search.instance.id)
    held = (
        search.set_of(each)
        for each in sorted(members, key=lambda each: each.id)
        if search.instance.id in _holders(search, each, stored.by_volume[each.id])
    )
    key = search.terms.same
    return next(
        (e for found in (claimed, promised, held) for e in found if e and e.key == key), None
    )


def barred_sets(search: Search, stored: Stored, members: list[ObservedVolume]) -> set[VolumeSet]:
    """All but the instance's own, and those that another instance holds or is getting any of.

    A holder that is down does not bar a takeover, or nobody could take the first of its volumes.
    """
    if search.terms.same is None:
        return set()
    here, own, barred = search.instance.id, own_set(search, stored, members), set()
    for volume in members:
        if (its_set := search.set_of(volume)) is None:
            continue
        records = stored.by_volume[volume.id]
        promised = any(each.attach and each.instance_id != here for each in records)
        held = _rank_if_held_by(search, _holders(search, volume, records) - {here}) is None
        if promised or held or own not in (None, its_set):
            barred.add(its_set)
    # The search may have lagged, and lack a new volume of a set that has been claimed since.
    listed = {each.id for each in members}
    unlisted = (e for id, records in stored.by_volume.items() if id not in listed for e in records)
    for record in unlisted:
        its_set = record.live_claim.volume_set if record.live_claim else None
        if its_set and record.instance_id != here:
            barred.add(its_set)
    return barred | {each for id, each in stored.promised_sets if id != here}
