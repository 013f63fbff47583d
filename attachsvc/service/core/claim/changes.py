"""The changes that get a claim its choice: freeing its dataset, a job, and then its attach."""

from dataclasses import replace

from attachsvc.common.errors import Code, Error, error_of
from attachsvc.service.core.attachment import takeover
from attachsvc.service.core.attachment.record import AttachRequest, CacheLabel, ClaimLabel, Record
from attachsvc.service.core.attachment.requests import accept_attach
from attachsvc.service.core.attachment.steps import Change
from attachsvc.service.core.claim.choice import Choice
from attachsvc.service.core.claim.claim import Claim, Phase
from attachsvc.service.core.claim.searches import Search
from attachsvc.service.core.claim.steps import ClaimChange, ClaimInput
from attachsvc.service.core.dataset.classes import class_of
from attachsvc.service.core.dataset.dataset import Claimed, VolumeSet
from attachsvc.service.core.job.job import Job, JobClaim, JobKind
from attachsvc.service.core.observation import ObservedVolume


def attach(
    given: ClaimInput,
    search: Search,
    volume: ObservedVolume,
    its_set: VolumeSet | None,
    found_ids: tuple[str, ...] | None = None,
) -> ClaimChange:
    """Ask for the attach, whose own planner checks every guard. `found_ids` is as in `Claimed`."""
    claim, terms = given.claim, given.claim.terms
    before = given.stored.own_record(volume.id) or Record(claim.instance_id, volume.id)
    request = AttachRequest(
        terms.actor, given.new_generation(), takeover=terms.takeover, group=search.agents_group
    )
    cache = _cache_label(given, volume, before) if terms.of_pool else None
    label = ClaimLabel(claim.name, its_set.value if its_set else None, cache)
    change = accept_attach(before, request, given.now, label)
    accepted = change.records[0].attach
    assert accepted is not None
    claim = replace(
        _chosen(given, Phase.ATTACHING, volume.id, its_set), attach_number=accepted.number
    )
    per_zone = terms.unique and terms.per_zone
    claimed = Claimed(volume, search.scoped_tags, its_set, terms.unique, per_zone, found_ids)
    return ClaimChange(claim, attachments=change, claimed=None if terms.of_pool else claimed)


def free(given: ClaimInput, choice: Choice, volumes: list[ObservedVolume]) -> ClaimChange | None:
    """Have all these volumes leave their holders. None once they have.

    No volume of a set is attached or moved before that, so a holder that comes back in time finds
    its set whole. The detach is asked for on the holder's own record, whose plan proves it down.
    """
    claim, here = given.claim, choice.here
    held = [(v, id) for v in volumes for id in sorted(choice.holders(v) - {here}, key=str)]
    for volume in volumes:
        if choice.rank(volume) is None and volume.id not in {
            e.volume_id for e in given.stored.own_claims
        }:
            why, holder = choice.why_taken(volume)
            raise Error(Code.NO_VOLUME_FREE, why or f"{volume.id} is not usable", holder=holder)
    if not held:
        return None
    staying = [(volume, id or "") for volume, id in held if id not in choice.leaving(volume)]
    for volume, holder_id in staying:
        if volume.id in claim.evicted:
            why = _record(given, volume, holder_id).takeover_error or "it could not be taken over"
            detail = f"{volume.id} is still held by {holder_id}: {why}"
            raise Error(Code.NO_VOLUME_FREE, detail, holder=holder_id)
    holders = (choice.search.holder(holder_id) for _, holder_id in staying)
    evictions, evicted = Change(()), claim.evicted
    if claim.terms.takeover and all(each and each.looks_down for each in holders):
        for volume, holder_id in staying:
            record = _record(given, volume, holder_id)
            evictions += takeover.ask_to_leave(record, claim.terms.actor, here, given.now)
            evicted += (volume.id,)
    if claim.phase is not Phase.FREEING or claim.volume_id != volumes[0].id:
        claim = _chosen(given, Phase.FREEING, volumes[0].id, choice.search.set_of(volumes[0]))
        claim = replace(claim, choose_by=given.now + given.rules.queue_timeout)
    reason = _why_held(given, choice, *held[0])
    freeing = tuple(each.id for each in volumes)
    claim = replace(claim, freeing=freeing, evicted=evicted, waiting_for=reason)
    return ClaimChange(claim, attachments=evictions)


def check_may_start_job(given: ClaimInput) -> None:
    claim = given.claim
    if claim.failure and (claim.job_id or given.now < claim.rest_until):
        raise error_of(claim.failure)
    if not given.stored.may_start_job:
        raise Error(Code.TOO_MANY_REQUESTS, "as many jobs are running as max_unfinished allows")


def start(given: ClaimInput, job: Job, its_set: VolumeSet | None) -> ClaimChange:
    """Start the job that creates or moves the claim's volume."""
    claim = given.claim
    if claim.cancelled and claim.cancelled.volume_ids == job.volume_ids:
        raise error_of(claim.cancelled.problem)
    check_may_start_job(given)
    why = "for" if job.kind is JobKind.CREATE else "to follow"
    job = replace(
        job, claim=JobClaim(claim.instance_id, claim.name), reason=f"{why} the claim {claim.name}"
    )
    claim = replace(_chosen(given, Phase.PROVIDING, None, its_set), job_id=job.id)
    return ClaimChange(claim, new_job=job)


def _cache_label(given: ClaimInput, volume: ObservedVolume, before: Record) -> CacheLabel:
    job, known = given.stored.job, given.stored.known.get(volume.id)
    if (label := before.live_claim) and not before.leaving:
        unused = label.cache is not None and label.cache.unused
    elif job and volume.id in job.new_volume_ids:
        unused = True
    else:
        unused = bool(known and known.made and not known.history.was_ever_attached)
    found = class_of(given.classes, volume) or given.classes.get(given.claim.terms.class_name or "")
    return CacheLabel(unused, volume.snapshot_id, bool(found and found.delete_after_idle))


def _chosen(
    given: ClaimInput, phase: Phase, volume_id: str | None, its_set: VolumeSet | None
) -> Claim:
    claim = given.claim.entering(phase, given.now)
    return replace(claim, accepted=True, volume_id=volume_id, volume_set=its_set)


def _why_held(
    given: ClaimInput, choice: Choice, volume: ObservedVolume, holder_id: str | None
) -> str:
    record, holder = _record(given, volume, holder_id or ""), choice.search.holder(holder_id)
    why = record.waiting_for if record.leaving else holder and f"that is {holder.state}"
    return f"{volume.id} has yet to leave {holder_id}" + (f": {why}" if why else "")


def _record(given: ClaimInput, volume: ObservedVolume, holder_id: str) -> Record:
    found = (each for each in given.stored.records[volume.id] if each.instance_id == holder_id)
    return next(found, Record(holder_id, volume.id))
