"""From a claim, what EC2 showed and the time, to one step.

A claim calls nothing itself. It chooses a volume, and asks for the detaches, the job and the attach
that get it there, each of which has a planner and guards of its own. Every choice is made again in
the transaction that stores it, so no two claims get one volume, or parts of one set.

    choosing ──▶ freeing ──▶ providing ──▶ attaching ──▶ held ──▶ ended
       ▲ │      (each of these two only if needed)  │
       │ └──▶ waiting                               │ the volume failed
       └────────┴───────────────────────────────────┘
"""

from collections.abc import Sequence
from dataclasses import replace

from attachsvc.common.errors import Code, Error, Problem, error_of
from attachsvc.common.tags import GROUP_TAG
from attachsvc.service.core import reads
from attachsvc.service.core.attachment.drift import correct
from attachsvc.service.core.attachment.requests import group_problem, unknown_problem
from attachsvc.service.core.claim import (
    changes,
    copies,
    creation,
    failures,
    moves,
    outcomes,
    searches,
)
from attachsvc.service.core.claim.choice import Choice, Rank
from attachsvc.service.core.claim.claim import Claim, Phase
from attachsvc.service.core.claim.failures import Fault
from attachsvc.service.core.claim.searches import Search
from attachsvc.service.core.claim.steps import (
    ClaimChange,
    ClaimInput,
    ClaimStep,
    StoredClaim,
    Unread,
)
from attachsvc.service.core.job.job import JobState
from attachsvc.service.core.observation import ObservedInstance, ObservedVolume
from attachsvc.service.core.steps import IN_DOUBT, Done, Look, Wait

_NO_FAULT_OF_THE_JOB = (Code.SUPERSEDED, Code.EXPIRED, Code.NO_VOLUME_FREE)
_REST_AFTER_FAILURE = 3  # in units of settle_time
_PICKED_UP_WITHIN = 1.0  # seconds, if there is a leader
_INSTANCE_READ_LASTS = 2.0  # seconds; a standby may have stopped since its last poll


def plan(given: ClaimInput) -> ClaimStep:
    claim = given.claim
    try:
        if claim.phase is Phase.ENDED:
            return Done()
        if claim.phase is Phase.HELD:
            return Done() if claim.has(given.stored.record) else outcomes.end(given, None)
        if claim.phase is Phase.ATTACHING:
            return _follow_attach(given)
        if problem := _too_late(given):
            return outcomes.end(given, problem)
        return _follow_job(given) if claim.phase is Phase.PROVIDING else _choose(given)
    except Unread as unread:
        trouble = given.seen.trouble
        return (
            outcomes.say(claim, trouble)
            if trouble and trouble != claim.waiting_for
            else Look(unread.targets)
        )
    except Error as error:
        return outcomes.refuse(given, error)


def next_timeout(given: ClaimInput) -> float | None:
    """In how many seconds the passing of time alone may change the plan."""
    moment = _deadline(given)
    return None if moment is None else max(0, moment - given.now) + 0.001


def first_in_line_before(claim: Claim, ahead: Sequence[Claim]) -> Claim | None:
    """The waiting claim just before this one that wants just the same of a pool.

    Only the first of such a line reads EC2, so a thousand runners cost no more than one.
    """
    if claim.phase is not Phase.WAITING or not claim.terms.of_pool:
        return None
    wanted = replace(claim.terms, actor="", prefer=None), claim.zone
    alike = (
        e for e in reversed(ahead) if (replace(e.terms, actor="", prefer=None), e.zone) == wanted
    )
    return next(alike, None)


def waits_behind(stored: StoredClaim) -> Claim | None:
    """That claim, if this one has nothing else to do. One whose instance is down has to lapse."""
    is_up = stored.instance_state in outcomes.RUNNING
    return first_in_line_before(stored.claim, stored.ahead) if is_up else None


def _deadline(given: ClaimInput) -> float | None:
    claim = given.claim
    if claim.may_wait:
        return max(claim.asked_until, given.driven_since) + given.rules.lapse_time
    if claim.phase is Phase.CHOOSING and claim.accepted:
        return max(claim.choose_by, claim.fresh_after + given.rules.queue_timeout)
    return claim.choose_by if claim.phase in (Phase.CHOOSING, Phase.FREEING) else None


def _is_outdated(given: ClaimInput) -> bool:
    """Whether the request is from before a gap, so that the claim may have been released since."""
    return given.claim.fresh_after < given.stored.watched_from


def _too_late(given: ClaimInput) -> Problem | None:
    claim, deadline = given.claim, _deadline(given)
    if _is_outdated(given):
        return Problem(Code.EXPIRED, f"{IN_DOUBT}; ask again")
    if deadline is None or given.now < deadline:
        return None
    if claim.may_wait:
        detail = f"nobody asked after the claim for {given.rules.lapse_time:g} s"
        return Problem(Code.EXPIRED, detail)
    if not claim.accepted and given.driven_since > claim.fresh_after + _PICKED_UP_WITHIN:
        return Problem(Code.UNAVAILABLE, "no replica was leading when the claim came; try again")
    if not claim.accepted:
        return given.slow_reads()
    why = given.seen.trouble or claim.waiting_for
    return Problem(Code.EXPIRED, f"still no volume after {given.rules.queue_timeout:g} s: {why}")


def _choose(given: ClaimInput) -> ClaimStep:
    claim, stored = given.claim, given.stored
    if before := waits_behind(stored):
        reason = f"its turn, after {before.instance_id}"
        return Wait(reason) if claim.waiting_for == reason else outcomes.say(claim, reason)
    record = stored.record if claim.has(stored.record) else None
    beside = reads.volumes(record.volume_id) if record else ()
    read = given.read_all(reads.instances(claim.instance_id) + beside)[0]
    if read.value is None:
        return _await_instance(given, read.at)
    # Whatever is stored next says where the claim queues, and whose news wakes it.
    claim = replace(claim, group=read.value.tags.get(GROUP_TAG, ""), zone=read.value.zone)
    given = replace(given, stored=(stored := replace(stored, claim=claim)))
    search = Search(claim, read.value)
    if record and not record.leaving:
        return _ask_again(given, search)
    _check_instance(claim, read.value)
    if claim.terms.as_copy:
        return copies.plan(given, search)
    choice = Choice(searches.find(given, search), stored)
    # Only the holders can tell which of several matches of a unique claim are root volumes.
    may_hide_a_rival = claim.terms.unique and sum(map(search.matches, choice.search.volumes)) > 1
    if may_hide_a_rival or not choice.ranked():
        more = searches.find(given, search, more=True)
        choice = Choice(searches.with_holders(given, more), stored)
    try:
        step = _take_or_provide(given, choice)
    except Error as error:
        return outcomes.refuse(given, error, choice)
    is_outdated = read.at < given.seen.news_at and given.now - read.ended_at > _INSTANCE_READ_LASTS
    if claim.is_waiting_on_others and is_outdated and isinstance(step, ClaimChange):
        return Look(reads.instances(claim.instance_id))
    return step


def _await_instance(given: ClaimInput, read_at: float) -> ClaimStep:
    """A new instance can be missing from the reads for as long as they lag."""
    claim, settled_at = given.claim, given.claim.fresh_after + given.rules.settle_time
    if read_at >= settled_at:
        raise error_of(unknown_problem(claim.instance_id))
    reason = f"EC2 does not show {claim.instance_id} yet; it may be new"
    if claim.waiting_for != reason:
        return outcomes.say(replace(claim, choose_by=max(claim.choose_by, settled_at + 3)), reason)
    return Wait(reason, reads.instances(claim.instance_id), min(settled_at, read_at + 1))


def _check_instance(claim: Claim, instance: ObservedInstance) -> None:
    terms, group = claim.terms, instance.tags.get(GROUP_TAG)
    if terms.by_agent and not group:
        raise Error(
            Code.FORBIDDEN, f"this instance has no {GROUP_TAG} tag, so it may have no volume"
        )
    if group and (terms.by_agent or terms.class_name) and terms.tags.get(GROUP_TAG, group) != group:
        who = "an agent's claim" if terms.by_agent else "a claim with a class"
        raise Error(Code.FORBIDDEN, f"{who} stays within its instance's own {GROUP_TAG}")
    if instance.ending:
        raise Error(Code.INSTANCE_TERMINATED, f"{instance.id} is {instance.state}")
    if claim.terms.queue and claim.is_waiting_on_others and instance.state not in outcomes.RUNNING:
        raise Error(Code.EXPIRED, f"the claim lapsed, since {instance.id} is {instance.state}")


def _ask_again(given: ClaimInput, search: Search) -> ClaimChange:
    """Have the claim's attachment confirmed. If that has ended, the claim chooses anew."""
    claim, record = given.claim, given.stored.record
    assert record is not None
    read = given.read(*reads.volumes(record.volume_id))
    if correction := correct(record, read, given.now, given.rules):
        return ClaimChange(claim, attachments=correction)
    volume = read.value or ObservedVolume(record.volume_id, search.instance.zone, "unknown")
    in_group = search.agents_group and volume.tags.get(GROUP_TAG) == search.agents_group
    if claim.terms.by_agent and read.value and not in_group:
        raise error_of(group_problem(volume.id))
    return changes.attach(given, search, volume, claim.volume_set)


def _take_or_provide(given: ClaimInput, choice: Choice) -> ClaimStep:
    terms = choice.terms
    # A new cache comes before one that is set aside or retired.
    creates_caches = terms.of_pool and terms.class_name is not None
    if ranked := choice.ranked(
        last_resorts=choice.search.holders is not None and not creates_caches
    ):
        return _take(given, choice, ranked[0])
    if terms.class_name is None or choice.refusal().code == Code.REVOKED:
        raise choice.refusal()
    if creates_caches:
        try:
            return changes.start(given, creation.new_cache(given, choice), None)
        except Error as error:
            ranked = choice.ranked(last_resorts=True)
            if terms.queue and error.code == Code.CLASS_FULL:
                ranked = [each for each in ranked if not _will_make_room(choice, each)]
            if ranked:
                return _take(given, choice, ranked[0])
            raise
    try:
        job, its_set = creation.new_part_of_dataset(given, choice)
    except Error as blocked:
        return _move(given, choice, moves.dataset_to_move(given, choice, blocked))
    return changes.start(given, job, its_set)


def _will_make_room(choice: Choice, volume: ObservedVolume) -> bool:
    """A retired cache that is leaving its runner is worth waiting out, or a pool that is always
    busy would never get a newer seed."""
    return volume.id in choice.stored.retired and choice.rank(volume) is not Rank.TAKEOVER


def _take(given: ClaimInput, choice: Choice, volume: ObservedVolume) -> ClaimStep:
    its_set = choice.search.set_of(volume)
    fellows = [each for each in choice.members_of(its_set) if each is not volume]
    # A lone volume's attach waits for its holder, or takes it over, by itself.
    held = [each for each in fellows if choice.holders(each) - {choice.here}]
    if fellows and (freeing := changes.free(given, choice, [volume, *held])):
        return outcomes.unless_unchanged(given, freeing)
    found_ids = tuple(each.id for each in (volume, *fellows))
    return changes.attach(given, choice.search, volume, its_set, found_ids)


def _move(given: ClaimInput, choice: Choice, members: list[ObservedVolume]) -> ClaimStep:
    changes.check_may_start_job(given)  # before any holder is asked to let go
    leaving = [each for each in members if each.zone != choice.search.instance.zone]
    search = replace(
        choice.search, volumes=list({e.id: e for e in (*choice.search.volumes, *members)}.values())
    )
    choice = Choice(searches.with_holders(given, search), given.stored)
    if freeing := changes.free(given, choice, leaving):
        return outcomes.unless_unchanged(given, freeing)
    return changes.start(given, moves.new_job(given, choice, members), search.set_of(members[0]))


def _follow_job(given: ClaimInput) -> ClaimStep:
    claim, job = given.claim, given.stored.job
    if job and job.running:
        return Wait(f"the job {job.id}")
    if job and job.state is JobState.DONE:
        if (instance := given.read(*reads.instances(claim.instance_id)).value) is None:
            raise error_of(unknown_problem(claim.instance_id))
        made = job.creations[0]  # a search may not show it yet
        volume = ObservedVolume(
            made.volume_id or "",
            made.spec.zone,
            "available",
            tags=made.spec.tags,
            snapshot_id=made.spec.snapshot_id,
        )
        return changes.attach(given, Search(claim, instance), volume, claim.volume_set)
    error = job.error if job and job.error else Problem(Code.EXPIRED, "its job has been forgotten")
    rest = (
        0 if error.code in _NO_FAULT_OF_THE_JOB else _REST_AFTER_FAILURE * given.rules.settle_time
    )
    failed = replace(
        claim, failure=replace(error, job_id=claim.job_id), rest_until=given.now + rest
    )
    return ClaimChange(_choosing_anew(given, failed))


def _follow_attach(given: ClaimInput) -> ClaimStep:
    claim, record = given.claim, given.stored.record
    if record and record.is_working_on(claim.attach_number):
        if (
            claim.terms.takeover
            and record.attach
            and not (record.attach.takeover or claim.released)
        ):
            return ClaimChange(replace(claim, phase=Phase.CHOOSING))  # which asks again, with it
        return Wait("its attach")
    answer = record.answer_to(claim.attach_number) if record else None
    if answer is None:
        return outcomes.end(
            given, Problem(Code.SUPERSEDED, "later requests have taken this one's place")
        )
    problem = answer.problem
    fault = failures.fault_of(problem, unique=claim.terms.unique) if problem else None
    may_be_released = claim.released or _is_outdated(given)
    if problem is None or fault is None or may_be_released or claim.has(record):
        return outcomes.end(given, problem)
    return _move_on(given, problem, fault)


def _move_on(given: ClaimInput, problem: Problem, fault: Fault) -> ClaimChange:
    """The attach failed for a cause that lies with the volume, so the claim tries another."""
    claim, volume_id = given.claim, given.claim.volume_id or ""
    instance, volume = (
        each.value
        for each in given.read_all(reads.instances(claim.instance_id) + reads.volumes(volume_id))
    )
    if instance is None or instance.ending:  # which undoes the attach of any volume
        return outcomes.end(given, problem)
    claim = replace(claim, tried=(*claim.tried, volume_id))
    unusable = volume if fault is Fault.UNUSABLE else None
    if unusable:
        newly = () if volume_id in given.stored.set_aside else (volume_id,)
        claim = replace(claim, unusable=claim.unusable + 1, set_aside=claim.set_aside + newly)
    # If even a volume that was made for it fails, another new one would too.
    if len(claim.tried) >= failures.MOST_TRIED or (unusable and claim.job_id):
        given = replace(given, stored=replace(given.stored, claim=claim))
        return replace(
            outcomes.end(given, problem), set_aside=unusable and (unusable, problem.detail)
        )
    claim = replace(_choosing_anew(given, claim), problem=problem if unusable else claim.problem)
    reason = f"another volume, since {volume_id} failed: {problem.detail}"
    change = ClaimChange(replace(claim, waiting_for=reason))
    return replace(change, set_aside=unusable and (unusable, problem.detail))


def _choosing_anew(given: ClaimInput, claim: Claim) -> Claim:
    claim = replace(claim.entering(Phase.CHOOSING, given.now), waiting_for="reading from EC2")
    return replace(claim, fresh_after=given.now, volume_id=None, volume_set=None)
