"""What a claim with a class does when it can have no volume in its zone: create one, or move one.

Emptiness never stands in for data. So a claim for a dataset creates a volume only when nothing
suggests that its data exists, or did, and only while its class is under its `count`.
"""

from dataclasses import replace
from itertools import count

from attachsvc.common.errors import Code, Error, error_of, quoted
from attachsvc.common.tags import CLASS_TAG, GROUP_TAG
from attachsvc.service.core import reads
from attachsvc.service.core.claim import searching
from attachsvc.service.core.claim.choosing import Choice, is_root
from attachsvc.service.core.claim.claim import Terms
from attachsvc.service.core.claim.steps import ClaimInput
from attachsvc.service.core.dataset import counting, disputes, sets, zones
from attachsvc.service.core.dataset.classes import VolumeClass, class_of, find_class
from attachsvc.service.core.dataset.counting import Trace
from attachsvc.service.core.dataset.dataset import VolumeSet
from attachsvc.service.core.dataset.sets import NewVolume
from attachsvc.service.core.dataset.tags import CACHE, DATASET, SET_TAG, USE_TAG
from attachsvc.service.core.job import specs
from attachsvc.service.core.job.job import Job, JobKind, Rivals
from attachsvc.service.core.observation import DELETED_STATES, ObservedVolume

_IDS_NAMED = 5
_NO_BLANK = "a blank volume must not take its place"


class AtItsCount(Error):
    """The class has all its datasets, so the claim has to get one of those."""


def class_of_claim(given: ClaimInput, choice: Choice) -> VolumeClass:
    """The claim's class. Only creating and moving need it, so a claim outlives its class."""
    return find_class(given.classes, choice.terms.class_name or "", choice.search.agents_group)


def new_cache(given: ClaimInput, choice: Choice) -> Job:
    return _creation(given, choice, choice.search.scoped_tags | {USE_TAG: CACHE})


def new_part_of_dataset(given: ClaimInput, choice: Choice) -> tuple[Job, VolumeSet | None]:
    """The job that creates the claim's volume, and that volume's set. Raises if none may."""
    search, terms = choice.search, choice.terms
    unlisted = _unlisted(given, choice)
    its_set = _set_to_join(choice, unlisted)
    in_set = search.scoped_tags | (its_set.tags if its_set else {})
    rivals = Rivals(
        search.wanted_tags if terms.unique else in_set,
        search.instance.zone if terms.unique and terms.per_zone else None,
        search.read_at,
        tuple(each.id for each in search.volumes if search.has_the_tags(each)),
    )
    if its_set in choice.barred_sets or any(rivals.include(each) for each in choice.members):
        raise choice.refusal()
    for each in unlisted:
        if each.tags.get(GROUP_TAG) == search.own_group and rivals.include(each):
            detail = f"a volume with these tags is being made, or is too new to show: {each.name}"
            raise Error(Code.NO_VOLUME_FREE, detail)
    _check_nothing_lost(given, choice, its_set)
    _check_groups(given, choice)
    if not (its_set and _check_rest_of_set(choice, its_set, unlisted)):
        _check_count(given, choice)
    own_tags = {USE_TAG: DATASET} | ({SET_TAG: its_set.key} if its_set else {})
    return replace(_creation(given, choice, in_set | own_tags), rivals=rivals), its_set


def dataset_to_move(given: ClaimInput, choice: Choice, blocked: Error) -> list[ObservedVolume]:
    """The volumes that are to follow the claim from another zone, its own first.

    `blocked` is why none may be created, and is raised if none may be moved either.
    """
    terms, zone = choice.terms, choice.search.instance.zone
    elsewhere = [each for each in choice.matches if each.zone != zone]
    if _keeps_to_its_zone(terms, blocked) or all(map(choice.dispute, elsewhere)):
        raise blocked
    its_class, is_the_one = class_of_claim(given, choice), terms.unique and not terms.per_zone
    where = f"the one volume with these tags, {elsewhere[0].id}, is in {elsewhere[0].zone}"
    if not its_class.follow_zone:
        detail = f"{where}, and the class {its_class.name} does not set follow_zone"
        raise Error(Code.NO_VOLUME_FREE, detail) if is_the_one else blocked
    if not (ranked := choice.ranked(elsewhere=True)):
        raise _not_free(choice, elsewhere[0], where) if is_the_one else blocked
    members = _with_its_set(given, choice, ranked[0])
    for each in members:
        found = class_of(given.classes, each)
        if not (
            found and found.follow_zone and choice.search.agents_group in (None, *found.groups)
        ):
            detail = f"{each.id} is in {each.zone}, and has no tag {CLASS_TAG} that lets it follow"
            raise Error(Code.NO_VOLUME_FREE, detail)
        if busy := given.stored.in_jobs.get(each.id):
            raise error_of(busy)
    _check_zone(given, choice, members)
    return members


def would_move(given: ClaimInput, refusal: Error) -> bool:
    """Whether a claim that is refused like this would move a dataset here if one were free."""
    terms = given.claim.terms
    its_class = given.classes.get(terms.class_name or "")
    return bool(its_class and its_class.follow_zone) and not _keeps_to_its_zone(terms, refusal)


def _keeps_to_its_zone(terms: Terms, blocked: Error) -> bool:
    """With `per_zone`, only a zone that has none of its own and may create none gets another's."""
    return terms.unique and terms.per_zone and not isinstance(blocked, AtItsCount)


def move(given: ClaimInput, choice: Choice, members: list[ObservedVolume]) -> Job:
    job = Job(given.new_job_id(), JobKind.MOVE, choice.terms.actor, given.now)
    return specs.as_move(job, members, choice.search.instance.zone, given.classes)


def _creation(given: ClaimInput, choice: Choice, tags: dict[str, str]) -> Job:
    its_class, snapshot = class_of_claim(given, choice), None
    # This only spares a full class a job for each claim. The job counts for itself.
    if problem := its_class.too_many(given.stored.class_volumes, 1):
        raise error_of(problem)
    if target := specs.starting_points_of(its_class):
        snapshot = specs.starting_point(its_class, given.read(target).value)
    spec = specs.new_volume(its_class, choice.search.instance.zone, tags, snapshot=snapshot)
    job = Job(given.new_job_id(), JobKind.CREATE, choice.terms.actor, given.now)
    return specs.making(job, [spec])


def _unlisted(given: ClaimInput, choice: Choice) -> list[NewVolume]:
    listed = {each.id for each in choice.search.volumes}
    return [each for each in given.new_since(choice.search.read_at) if each.volume_id not in listed]


def _set_to_join(choice: Choice, unlisted: list[NewVolume]) -> VolumeSet | None:
    """The instance's own; else a free one here that lacks this volume; else a new one.

    Joining comes first, or the rest of a set whose instance died halfway would be left behind.
    """
    search, key, group = choice.search, choice.terms.same, choice.search.own_group
    if key is None or choice.own_set:
        return choice.own_set
    if key in choice.terms.tags:
        return VolumeSet(key, choice.terms.tags[key], group)
    in_group = [each for each in choice.members if each.tags.get(GROUP_TAG) == group]
    coming = {VolumeSet.of(each.tags, key) for each in unlisted}
    coming |= {each.volume_set for each in choice.stored.promised}
    unfit = {
        search.set_of(e) for e in in_group if search.matches(e) or e.zone != search.instance.zone
    }
    existing = {its_set for each in in_group if (its_set := search.set_of(each))}
    if free := existing - unfit - coming - choice.barred_sets:
        return min(free, key=lambda each: (len(each.value), each.value))
    if any(map(choice.dispute, choice.matches)):  # a blank set must not stand in for it
        raise choice.refusal()
    used = existing | coming | {search.set_of(each) for each in search.volumes}
    return next(new for n in count() if (new := VolumeSet(key, str(n), group)) not in used)


def _check_rest_of_set(choice: Choice, its_set: VolumeSet, unlisted: list[NewVolume]) -> bool:
    """Whether the set has other volumes. Raises unless the instance has or is getting them all."""
    stored, dataset = choice.stored, choice.stored.dataset_of_set(its_set)
    own_jobs = {each.job_id for each in stored.own_claims}
    new = [each for _, each in stored.new if each.job_id in own_jobs] + unlisted
    new = [each for each in new if VolumeSet.of(each.tags, its_set.key) == its_set]
    expected = (id for id in (dataset.expected_ids if dataset else ()) if not _is_gone(choice, id))
    rest = {*(e.id for e in choice.members_of(its_set)), *(e.name for e in new), *expected}
    own = {each.volume_id for each in stored.own_records if each.desired == "attached"}
    own |= {each.id for each in choice.members if choice.here in choice.holders(each)}
    own -= {
        each.volume_id for each in stored.own_records if each.desired != "attached" and each.leaving
    }
    own |= {e.name for e in new if e.job_id in own_jobs and e.zone == choice.search.instance.zone}
    if missing := sorted(rest - own - set(stored.replaced)):
        detail = (
            f"{its_set} has no volume with these tags, and gets one only on an instance that has "
            f"all the rest of it; this one lacks {', '.join(missing[:_IDS_NAMED])}"
        )
        raise Error(Code.NO_VOLUME_FREE, detail)
    return bool(rest)


def _check_nothing_lost(given: ClaimInput, choice: Choice, its_set: VolumeSet | None) -> None:
    """Raises if the claim, or its mount, had a volume that it no longer finds."""
    search, terms, stored = choice.search, choice.terms, choice.stored
    found = {
        each.id
        for each in search.volumes
        if search.matches(each) and each.state not in DELETED_STATES
    }
    too_new = _unlisted(given, choice)
    found |= {each.name for each in too_new if search.wanted_tags.items() <= each.tags.items()}
    joins_a_set = its_set is not None and its_set == choice.own_set
    for dataset in stored.datasets:
        in_another_zone = terms.per_zone and dataset.zone not in (None, search.instance.zone)
        if in_another_zone or (joins_a_set and not terms.unique and dataset.volume_set != its_set):
            continue
        for volume_id in dataset.had_by(search.scoped_tags):
            if volume_id not in found and _may_have_data_left(given, choice, volume_id, dataset.id):
                raise _lost(volume_id, dataset.volume_set)
    # Where no claim has had the live copy, or the database has been lost, other signs tell.
    old = (e for e in search.volumes if e.id in stored.replaced and search.matches(e))
    for volume in (each for each in old if not _is_given_up(choice, each.id)):
        if (terms.unique and not terms.per_zone) or (its_set and search.set_of(volume) == its_set):
            raise _lost(volume.id, its_set, "had a later copy of")
    had = terms.prefer or ""
    is_here = any(each.volume_id == had for each in search.instance.attachments)
    has_data = not (had in found or _is_given_up(choice, had) or _is_gone(choice, had))
    if has_data and (is_here or (had in stored.known and stored.known[had].dataset_id)):
        detail = (
            f"its mount had {had}, which lacks the claim's tags, and {_NO_BLANK}; put the tags "
            f"back on the volume or the mount, or have an admin run `attachsvc volume forget {had}`"
        )
        raise Error(Code.NO_VOLUME_FREE, detail, retryable=False)


def _may_have_data_left(given: ClaimInput, choice: Choice, volume_id: str, dataset_id: str) -> bool:
    """Whether a volume that the claim no longer finds may still hold data, or have left some.

    Only an admin's deletion gives a volume up, and only if no copy or snapshot of it is left.
    """
    if not _is_gone(choice, volume_id):
        return True
    line = {volume_id}
    earlier = [each for each in choice.stored.known.values() if each.dataset_id == dataset_id]
    while more := {each.volume_id for each in earlier if each.replaced_by in line} - line:
        line |= more
    shown = given.read_all(reads.volumes(*sorted(line)) + reads.snapshots_of(*sorted(line)))
    volumes = (volume for each in shown for volume in searching.volumes_in(each.value))
    exists = any(e.state not in DELETED_STATES and not _is_gone(choice, e.id) for e in volumes)
    return exists or any(each.value for each in shown[len(line) :])


def _is_gone(choice: Choice, volume_id: str) -> bool:
    """Whether the service has deleted it."""
    known = choice.stored.known.get(volume_id)
    return known is not None and known.gone_at is not None


def _is_given_up(choice: Choice, volume_id: str) -> bool:
    known = choice.stored.known.get(volume_id)
    return known is not None and known.given_up


def _lost(volume_id: str, its_set: VolumeSet | None, had: str = "had") -> Error:
    detail = (
        f"this claim {had} {volume_id}{f' in {its_set}' if its_set else ''}, which is now missing "
        f"or lacks the claim's tags, and {_NO_BLANK}; put the tags back, restore it from a "
        f"snapshot, or have an admin give it up with `attachsvc volume forget {volume_id}`"
    )
    return Error(Code.NO_VOLUME_FREE, detail, retryable=False)


def _check_groups(given: ClaimInput, choice: Choice) -> None:
    """A volume, or an instance, that merely lacks the tag of its group gets no blank twin."""
    search = choice.search
    tags = {key: value for key, value in choice.terms.tags.items() if key != GROUP_TAG}
    if not tags:
        return
    for volume in searching.volumes_in(given.read(reads.volumes_with(tags)).value):
        group, known = volume.tags.get(GROUP_TAG), choice.stored.known.get(volume.id)
        is_spent = volume.state in DELETED_STATES or (
            known and (known.given_up or known.replaced_by)
        )
        is_local = volume.zone == search.instance.zone or not choice.terms.per_zone
        if is_spent or not is_local or is_root(search, volume):
            continue
        if group is None and search.own_group is not None:
            detail = f"a volume that has these tags lacks the tag {GROUP_TAG}, and {_NO_BLANK}"
            raise Error(Code.NO_VOLUME_FREE, f"{detail}; give it its group", retryable=False)
        if group is not None and search.own_group is None:
            detail = (
                f"this instance has no {GROUP_TAG} tag, while {volume.id}, which has the claim's "
                f"tags, is in the group {quoted(group)}; give the instance its group"
            )
            raise Error(Code.NO_VOLUME_FREE, detail, retryable=False)


def _check_count(given: ClaimInput, choice: Choice) -> None:
    try:
        its_class = class_of_claim(given, choice)
    except Error:
        if choice.matches:  # it can still have one of those, once that is free
            raise choice.refusal() from None
        raise
    of_class, group = {CLASS_TAG: its_class.name}, choice.search.own_group
    read = given.read(reads.volumes_with(of_class | ({GROUP_TAG: group} if group else {})))
    listed = [e for e in searching.volumes_in(read.value) if e.state not in DELETED_STATES]
    traces = [Trace(e.id, e.tags) for e in listed if not _is_gone(choice, e.id)]
    new = [each for each in given.new_since(read.at) if each.tags.get(CLASS_TAG) == its_class.name]
    traces += [Trace(each.name, each.tags) for each in new]
    counted = counting.datasets_among(traces, group, choice.stored.known, choice.terms.same)
    if len(counted) < its_class.count:
        snapshots = given.read(reads.tagged_snapshots(of_class)).value or ()
        traces += [Trace(each.volume_id, each.tags) for each in snapshots]
        counted = counting.datasets_among(traces, group, choice.stored.known, choice.terms.same)
    if len(counted) < its_class.count:
        return
    refusal = choice.refusal()
    detail = (
        f"{refusal.detail}, and the class {its_class.name} creates no more datasets: its count is "
        f"{its_class.count}, and this group has {len(counted)} "
        f"({', '.join(counted[:_IDS_NAMED])}). "
        "Check the claim's tags, or have an admin raise count or run `attachsvc volume forget`"
    )
    may_pass = bool(choice.matches) or any(not each.finished for each in new)
    raise AtItsCount(Code.NO_VOLUME_FREE, detail, holder=refusal.holder, retryable=may_pass)


def _check_zone(given: ClaimInput, choice: Choice, members: list[ObservedVolume]) -> None:
    """The rest of the claim's set may be for other claims, which have their volumes here."""
    zone, stored = choice.search.instance.zone, choice.stored
    there = {each.id: each.tags for each in choice.members if each.zone == zone}
    coming = {each.name: each.tags for each in _unlisted(given, choice) if each.zone == zone}
    moving = {each.id: each.tags for each in members if each.zone != zone}
    deleted = {each for each in stored.known if _is_gone(choice, each)}
    try:
        zones.check_move(moving, zone, stored.datasets, {**there, **coming}, deleted)
    except Error as error:
        raise Error(Code.NO_VOLUME_FREE, error.detail) from None


def _not_free(choice: Choice, volume: ObservedVolume, where: str) -> Error:
    if busy := choice.stored.busy.get(volume.id):
        return error_of(busy)
    its_set, (why, holder) = choice.search.set_of(volume), choice.why_taken(volume)
    if choice.own_set not in (None, its_set):
        return Error(
            Code.NO_VOLUME_FREE,
            f"this instance has {choice.own_set}, and {volume.id} is of another",
        )
    why = why or "another instance has a part of its set"
    return Error(
        Code.NO_VOLUME_FREE, f"{where}; it moves here once it is free: {why}", holder=holder
    )


def _with_its_set(
    given: ClaimInput, choice: Choice, volume: ObservedVolume
) -> list[ObservedVolume]:
    """A claim without `same` ignores sets, but a move does not."""
    stored = choice.stored
    if (its_set := sets.set_of(volume, stored.dataset_of(volume.id), choice.terms.same)) is None:
        return [volume]
    listing = reads.volumes_with(its_set.tags)
    search = (
        choice.search if choice.terms.same else searching.including(given, choice.search, [listing])
    )
    dataset = stored.dataset_of_set(its_set)
    found = sets.whole(
        volume,
        its_set,
        search.volumes,
        replaced=stored.replaced,
        new=given.new_since(search.read_at),
        expected_ids=[
            e for e in (dataset.expected_ids if dataset else ()) if not _is_gone(choice, e)
        ],
    )
    if found.lost_ids:
        raise sets.lost(found.lost_ids[0])
    listed = {each.id: each for each in search.volumes}
    if dispute := disputes.half_replaced(its_set, found.members, listed, stored.known):
        raise Error(Code.NO_VOLUME_FREE, dispute)
    return found.members
