"""Whether a claim that can have no volume in its zone, and may create none, may move one there."""

from attachsvc.common.errors import Code, Error, error_of
from attachsvc.common.tags import CLASS_TAG
from attachsvc.service.core import reads
from attachsvc.service.core.claim import searches
from attachsvc.service.core.claim.choice import Choice
from attachsvc.service.core.claim.claim import Terms
from attachsvc.service.core.claim.creation import AtItsCount, class_of_claim, unlisted_volumes
from attachsvc.service.core.claim.steps import ClaimInput
from attachsvc.service.core.dataset import disputes, sets, zones
from attachsvc.service.core.dataset.classes import class_of
from attachsvc.service.core.job import specs
from attachsvc.service.core.job.job import Job, JobKind
from attachsvc.service.core.observation import ObservedVolume


def dataset_to_move(given: ClaimInput, choice: Choice, blocked: Error) -> list[ObservedVolume]:
    """The volumes that are to follow the claim from another zone, its own first.

    `blocked` is why none may be created, and is raised if none may be moved either.
    """
    terms, zone = choice.terms, choice.search.instance.zone
    elsewhere = [each for each in choice.matches if each.zone != zone]
    if _keeps_to_its_zone(terms, blocked) or all(map(choice.dispute, elsewhere)):
        raise blocked
    if terms.class_name not in given.classes and len(elsewhere) < len(choice.matches):
        raise blocked  # it needs no class to wait for those in its zone
    its_class, is_the_one = class_of_claim(given, choice), terms.unique and not terms.per_zone
    where = f"the one volume with these tags, {elsewhere[0].id}, is in {elsewhere[0].zone}"
    if not its_class.follow_zone:
        detail = f"{where}, and the class {its_class.name} does not set follow_zone"
        raise Error(Code.NO_VOLUME_FREE, detail) if is_the_one else blocked
    if not (ranked := choice.ranked(elsewhere=True)):
        raise _not_free(choice, elsewhere[0], where) if is_the_one else blocked
    members = _with_its_set(given, choice, ranked[0])
    # A set's other claims on the instance must not start that move again either.
    for cancelled in given.stored.cancelled:
        if any(each.id in cancelled.volume_ids for each in members):
            raise error_of(cancelled.problem)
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
    # The job counts for itself, but by then a takeover would have detached the volumes for nothing.
    copies = sum(e.zone != zone and e.tags.get(CLASS_TAG) == its_class.name for e in members)
    if copies and (problem := its_class.too_many(given.stored.class_volumes, copies)):
        raise error_of(problem)
    return members


def would_move(given: ClaimInput, refusal: Error) -> bool:
    """Whether a claim that is refused like this would move a dataset here if one were free."""
    terms = given.claim.terms
    its_class = given.classes.get(terms.class_name or "")
    follows = its_class is not None and its_class.follow_zone and not terms.of_pool
    is_barred = any(each.volume_ids for each in given.stored.cancelled)
    return follows and not is_barred and not _keeps_to_its_zone(terms, refusal)


def _keeps_to_its_zone(terms: Terms, blocked: Error) -> bool:
    """With `per_zone`, only a zone that has none of its own and may create none gets another's."""
    return terms.unique and terms.per_zone and not isinstance(blocked, AtItsCount)


def new_job(given: ClaimInput, choice: Choice, members: list[ObservedVolume]) -> Job:
    job = Job(given.new_job_id(), JobKind.MOVE, choice.terms.actor, given.now)
    return specs.as_move(job, members, choice.search.instance.zone, given.classes)


def _check_zone(given: ClaimInput, choice: Choice, members: list[ObservedVolume]) -> None:
    """The rest of the claim's set may be for other claims, which have their volumes here."""
    zone, stored = choice.search.instance.zone, choice.stored
    there = {each.id: each.tags for each in choice.members if each.zone == zone}
    coming = {each.name: each.tags for each in unlisted_volumes(given, choice) if each.zone == zone}
    moving = {each.id: each.tags for each in members if each.zone != zone}
    deleted = {each for each in stored.known if choice.stored.is_gone(each)}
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
        choice.search if choice.terms.same else searches.including(given, choice.search, [listing])
    )
    found = sets.whole(
        volume,
        its_set,
        search.volumes,
        replaced=stored.replaced,
        new=given.new_since(search.read_at),
        expected_ids=stored.expected_in(its_set),
    )
    if found.lost_ids:
        raise sets.lost(found.lost_ids[0])
    listed = {each.id: each for each in search.volumes}
    if dispute := disputes.half_replaced(its_set, found.members, listed, stored.known):
        raise Error(Code.NO_VOLUME_FREE, dispute)
    return found.members
