"""From a record, what EC2 showed and the time, to one step.

The planner has no memory but the record, so the pass after a crash is an ordinary pass. It asks
for the reads that it lacks, and checks every guard anew on each pass that ends in a call.
"""

from dataclasses import replace

from attachsvc.common.errors import Code, Problem
from attachsvc.common.events import SERVICE, Kind
from attachsvc.common.letters import letter_of
from attachsvc.service.core import reads
from attachsvc.service.core.attachment import attaching, detaching, placement
from attachsvc.service.core.attachment.calls import end_call
from attachsvc.service.core.attachment.drift import correction_for, detached_by_others
from attachsvc.service.core.attachment.events import event_on, failure_on
from attachsvc.service.core.attachment.evidence import MAX_SKEW, own_attachment
from attachsvc.service.core.attachment.record import Cause, DetachRequest, Phase, Record
from attachsvc.service.core.attachment.requests import OUTDATED_ATTACH
from attachsvc.service.core.attachment.steps import (
    Change,
    PlanInput,
    Rules,
    Step,
    StoredState,
    change,
    fail_attach,
)
from attachsvc.service.core.calls import Action
from attachsvc.service.core.observation import ObservedAttachment
from attachsvc.service.core.planning import gather_changes, result_to_store, seconds_until_next
from attachsvc.service.core.steps import (
    GUARD_AGE,
    IN_DOUBT,
    Decision,
    Done,
    EndedCall,
    Look,
    Send,
    Wait,
    reason_for,
)


def advance(
    given: PlanInput, turn: Action | None, ended: EndedCall | None = None
) -> Decision[StoredState, Change]:
    """Plan until a step needs the outside world. `ended` tells of the call that we last made."""
    record = given.record
    result = result_to_store(record.call, ended)
    return gather_changes(
        f"{record.volume_id} on {record.instance_id}",
        given.stored,
        end_call(record, result, given.now) if result else _plan(given),
        turn,
        plan=lambda stored: _plan(replace(given, stored=stored)),
        applied=_applied,
        new_reason=lambda stored, step: _new_reason(given, stored.record, step),
    )


def _plan(given: PlanInput) -> Step:
    record, read = given.record, given.seen.volume(given.record.volume_id)
    if not record.active:
        return Done()
    if step := _by_the_clock(given):
        return step
    # A read can also grow old in hand, while the database is away or the process stands still.
    too_old = given.now - max(given.rules.settle_time, GUARD_AGE)
    if read is None or read.at < record.fresh_after or read.ended_at < too_old:
        return Look(_needed_instance(given) + reads.volumes(record.volume_id))
    match record.phase:
        case Phase.APART | Phase.RESERVED:
            return _plan_apart(given)
        case Phase.ATTACHING:
            return attaching.plan(given)
        case Phase.ATTACHED:
            return _plan_attached(given)
        case Phase.DETACHING:
            return detaching.plan(given)


def next_timeout(record: Record, now: float, rules: Rules) -> float | None:
    """In how many seconds the passing of time alone may change the plan."""
    starts = [record.attach and record.attach.queued_at, record.detach and record.detach.at]
    moments = [start + rules.queue_timeout for start in starts if start]
    if record.timed_from and not record.uncertain:
        moments.append(max(now, record.timed_from + _timeout(record, rules)))
    return seconds_until_next(moments, now)


def _timeout(record: Record, rules: Rules) -> float:
    return rules.detach_timeout if record.phase is Phase.DETACHING else rules.attach_timeout


def _by_the_clock(given: PlanInput) -> Change | None:
    """What must happen even while EC2 cannot be read."""
    record, rules = given.record, given.rules
    timeout = _timeout(record, rules)
    if record.timed_from and not record.uncertain and given.now >= record.timed_from + timeout:
        detail = f"unfinished after {timeout:g} s: {record.waiting_for}"
        return change(replace(record, uncertain=True), event_on(record, Kind.UNCERTAIN, detail))
    return _expire(given)


def _expire(given: PlanInput) -> Change | None:
    """End a request that has stayed unsent for queue_timeout, or an unsent attach after a gap."""
    record, cutoff = given.record, given.now - given.rules.queue_timeout
    detail = f"still unsent after {given.rules.queue_timeout:g} s: {record.waiting_for}"
    detach = record.detach
    if detach and detach.at <= cutoff and detach.lapses and record.phase is not Phase.DETACHING:
        return detaching.refuse(given, Problem(Code.EXPIRED, f"the detach was {detail}"))
    is_late = record.attach is not None and record.attach.queued_at <= cutoff
    is_own = record.holds_volume and record.made_by_our_call
    is_outdated = given.stored.attach_is_outdated and not is_own
    if not (is_late or is_outdated) or _attach_was_sent(given):
        return None
    if not record.managed:  # what others have attached was not adopted, so no claim has it
        record = replace(record, claim=None)
    late = Problem(Code.EXPIRED, f"the attach was {detail}")
    return fail_attach(record, late if is_late else OUTDATED_ATTACH)


def _attach_was_sent(given: PlanInput) -> bool:
    """Whether EC2 may have had a call for the pending attach, which then never expires."""
    record = given.record
    assert record.attach is not None
    if record.phase is Phase.RESERVED:
        return bool(record.may_land(Action.ATTACH, given.now)) or _may_have_landed_unseen(given)
    if record.detach:
        return record.detach.cause is Cause.STUCK
    in_progress = record.phase is Phase.ATTACHING or record.generation == record.attach.generation
    return record.made_by_our_call and record.occupies_slot and not record.leaving and in_progress


def _may_have_landed_unseen(given: PlanInput) -> bool:
    """Whether an unanswered call, whose watch has run out, may have worked with nobody looking.

    That is so after a long outage, or in a database that was put back. Such an attach is answered
    as attached, and not as expired.
    """
    record = given.record
    if not any(each.action is Action.ATTACH for each in record.unanswered):
        return False
    if given.seen.volume(record.volume_id) is None:
        return not given.seen.trouble
    return given.shown is not None


def _needed_instance(given: PlanInput) -> tuple[reads.Target, ...]:
    """The instance, if a later step would ask for it. Reading it with the volume saves a trip."""
    record = given.record
    if record.attach and not record.holds_volume and given.instance(record.instance_id) is None:
        return reads.instances(record.instance_id)
    unknown = record.call is None and record.unfinished and given.any_instance is None
    return reads.instances(record.instance_id) if unknown else ()


def _plan_apart(given: PlanInput) -> Step:
    record, shown = given.record, given.shown
    if shown and given.unsettled:
        return Wait("EC2's reads have not caught up with the last change to this volume")
    if shown:
        return _take_note(given, shown)
    if record.detach:
        return detaching.finish(given)
    if record.attach:
        return placement.plan(given)
    if record.may_land(Action.ATTACH, given.read.at - given.rules.settle_time):
        return Wait("watching for a late attach", until=given.read.at + given.rules.settle_time)
    detaches = tuple(each for each in record.unanswered if each.action is Action.DETACH)
    return change(replace(record, unanswered=detaches))


def _take_note(given: PlanInput, shown: ObservedAttachment) -> Change:
    """Start to follow an attachment that EC2 shows, and that no call in hand accounts for."""
    record, now = given.record, given.now
    attached_at = given.read.attached_at(shown) or now
    # It may have landed in time, and we be late in looking.
    landed_by = min(given.read.at - given.rules.settle_time, attached_at)
    ours = shown.letter in record.may_land(Action.ATTACH, landed_by)
    wanted = record.attach and letter_of(record.attach.device or shown.device or "") == shown.letter
    in_doubt = ours and not wanted and attached_at < given.stored.watched_from
    noted = _noted(given, shown, ours=ours and not in_doubt)
    if in_doubt or not ours:
        left = _not_undone(noted) if in_doubt else change(noted)
        return replace(left, foreign=True) + detaching.refuse_if_replaced(given, left.records[0])
    noted = noted.accounted_for(Action.ATTACH, shown.device or "")
    if wanted or record.detach:
        return change(noted)
    undo = DetachRequest(SERVICE, Cause.STRAY, at=now)
    detail = "an attach that had been withdrawn has landed, and is being undone"
    return change(replace(noted, detach=undo), event_on(noted, Kind.DETACH_REQUESTED, detail))


def _not_undone(record: Record) -> Change:
    """Leave an attachment from a gap in the database's watch. It may be a later request's."""
    detail = (
        f"an attach that had been withdrawn seems to have landed while {IN_DOUBT}, so it may be in "
        f"use; if it is not, run `attachsvc detach {record.volume_id} {record.instance_id}`"
    )
    problem = Problem(Code.EXPIRED, detail)
    return change(replace(record, error=problem), failure_on(record, problem, SERVICE))


def _noted(given: PlanInput, shown: ObservedAttachment, *, ours: bool) -> Record:
    """The record as that of the attachment which EC2 shows. `ours` says that our call made it."""
    record = given.record
    present_at = min(given.read.ended_at, (given.read.attached_at(shown) or given.now) + MAX_SKEW)
    noted = replace(
        record.entering(Phase.ATTACHED),
        device=shown.device,
        card=shown.card,
        generation=record.attach.generation if record.attach else None,
        made_by_our_call=ours,
        managed=ours,
        in_unique_indexes=False,
        shared=False,
        claim=record.claim if record.attach or ours else None,
        delete_on_termination=shown.delete_on_termination,
        attach_time=shown.attach_time,
        present_at=present_at,
    )
    if shown.leaving:
        return detached_by_others(noted, given.now)
    if shown.state != "attached":
        return replace(noted, phase=Phase.ATTACHING, landed=True, timed_from=given.now)
    return noted


def _plan_attached(given: PlanInput) -> Step:
    record = given.record
    if correction := correction_for(given, record):
        return correction
    own = own_attachment(record, given.read, given.rules)
    if own and record.detach:
        return detaching.send(given, own)
    if own is None or own.state != "attached":
        return Wait("EC2's reads have not caught up with the recent attach")
    return attaching.finish(given)


def _applied(stored: StoredState, made: Change) -> StoredState:
    records = {each.instance_id: each for each in (stored.record, *stored.siblings, *made.records)}
    record = records.pop(stored.record.instance_id)
    instance = replace(stored.instance, letters=made.letters) if made.letters else stored.instance
    return replace(stored, record=record, siblings=tuple(records.values()), instance=instance)


def _new_reason(
    given: PlanInput, record: Record, step: Look | Wait | Send[Change] | Done
) -> Change | None:
    reason = _waiting_for(given, record, step)
    return None if reason == record.waiting_for else change(replace(record, waiting_for=reason))


def _waiting_for(
    given: PlanInput, record: Record, step: Look | Wait | Send[Change] | Done
) -> str | None:
    if not record.unfinished:
        return None
    if reason := reason_for(step, given.seen):
        return reason
    if record.call and record.call.result and record.call.ended_at == given.now:
        return attaching.progress(record)
    return record.waiting_for or "reading the volume from EC2"
