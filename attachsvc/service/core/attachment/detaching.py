"""The guards of DetachVolume, and following a detach to its end."""

from dataclasses import replace

from attachsvc.common.errors import Code, Problem
from attachsvc.common.events import Kind
from attachsvc.common.tags import GROUP_TAG
from attachsvc.service.core import reads
from attachsvc.service.core.attachment import takeover
from attachsvc.service.core.attachment.calls import refusal, request_id, to_retry, with_call
from attachsvc.service.core.attachment.drift import parted
from attachsvc.service.core.attachment.events import event_on, failure_on
from attachsvc.service.core.attachment.evidence import conclusive_at, own_attachment
from attachsvc.service.core.attachment.record import (
    AttachmentCall,
    Cause,
    DetachRequest,
    Phase,
    Record,
)
from attachsvc.service.core.attachment.requests import (
    generation_problem,
    group_problem,
    mounted_problem,
    root_problem,
)
from attachsvc.service.core.attachment.steps import (
    Change,
    PlanInput,
    Step,
    change,
    fail_attach,
    quarantine,
)
from attachsvc.service.core.calls import Action, DetachVolume, Outcome, Result
from attachsvc.service.core.observation import ObservedAttachment
from attachsvc.service.core.steps import IN_DOUBT, Look, Send, Wait

# The second read that shows an instance down may be this many seconds old at our call.
_DOWN_AGE = 1.0
_BUSY = "the instance still holds the disk; unmount it there, or force the detach"


def plan(given: PlanInput) -> Step:
    """The next step for a record whose volume is being detached, by us or by others."""
    record = given.record
    own = own_attachment(record, given.read, given.rules)
    if own is None:
        # A lagging read may predate the attach, and would look just the same.
        if given.read.at < (until := conclusive_at(record, given.rules)):
            return Wait("EC2's reads may still predate the recent attach", until=until)
        return _gone(given)
    call = record.call
    if own.leaving and not record.landed and not (call and call.force):
        return change(replace(record.accounted_for(Action.DETACH, own.device or ""), landed=True))
    in_effect = record.landed and not (call and call.force)
    if call and call.result and call.result.outcome is not Outcome.ACCEPTED and not in_effect:
        if step := _after_no_effect(given, own, call, call.result):
            return step
    elif not _call_is_due(given, own):
        return _watch(given, own)
    return send(given, own) if record.detach else change(replace(record, call=None))


def send(given: PlanInput, own: ObservedAttachment) -> Step:
    """The DetachVolume call if every guard passes, or else the step that has to come first."""
    record, request, instance = given.record, given.record.detach, given.any_instance
    assert request is not None
    if instance is None:
        if given.instance(record.instance_id) is None:
            return Look(reads.instances(record.instance_id))
        reason = f"EC2 does not show {record.instance_id}, so its root volume cannot be told"
        return Wait(reason, also=reads.instances(record.instance_id))
    if instance.is_root(own):
        return refuse(given, root_problem(record))
    if given.stored.detach_is_outdated and own.state != "attaching":  # which nothing can be using
        return _outdated(given, request, own)
    if request.by_agent and not record.belongs_to_agent and (step := _check_group(given)):
        return step
    if request.taker and _wanted_since(given, request) is None:
        return _blocked(given, Problem(Code.SUPERSEDED, "the takeover was withdrawn"))
    needs_proof = request.cause is Cause.TAKEOVER or (given.stored.mounted and not request.override)
    if needs_proof and (step := _prove_down(given, request)):
        return step
    return given.hold() or _send(given, request, own)


def finish(given: PlanInput) -> Step:
    """Answer the request, now that a read made for it shows the pair apart."""
    record, request = given.record, given.record.detach
    assert request is not None
    until = request.at + request.postponed_by + given.rules.settle_time
    if given.read.at < until and _seen_elsewhere(given):
        return Wait("EC2's reads disagree on whether it is attached")
    detail = "EC2 shows it detached" + ("; the pair is revoked" if request.override else "")
    event = event_on(
        record,
        Kind.DETACHED,
        detail,
        request.actor,
        reason=request.reason,
        aws_request_id=request_id(record),
    )
    record = replace(
        record.entering(Phase.APART),
        detach=None,
        asked=record.asked_for_state,
        revoked=record.revoked or request.override,
    )
    if given.stored.instance.foreign_for(record):
        # Others attached and detached it. The mapping's older read must not outlast this answer.
        record = replace(record, settled_at=max(record.settled_at, given.read.at))
    if request.cause is Cause.ASKED:
        record = replace(record.answering(request.number, None), error=None)
    if request.cause is Cause.STUCK and record.attach:
        record = replace(record, attach=replace(record.attach, queued_at=given.now))
    return change(record, event)


def refuse(given: PlanInput, problem: Problem) -> Change:
    """End the detach request, and with it the attach that it was making way for."""
    request = given.record.detach
    assert request is not None
    record = replace(given.record, detach=None, conflicts=0)
    event = failure_on(record, problem, request.actor, request.reason)
    if record.phase is Phase.DETACHING and not _armed(given):
        record = _resumed(record)
    if request.cause is Cause.ASKED:
        error = None if record.attach else problem  # it tells of the latest request
        return change(replace(record.answering(request.number, problem), error=error), event)
    if request.cause is Cause.STUCK and record.attach:
        return change(record, event) + fail_attach(record, problem)
    if request.cause is Cause.STRAY and not record.attach:
        return change(replace(record, error=problem), event)
    if request.taker:
        record = replace(record, takeover_error=problem.detail)
    if taker := _taker(given, request):
        return change(record, event) + fail_attach(taker, problem)
    return change(record, event)


def refuse_if_replaced(given: PlanInput, noted: Record) -> Change:
    """Refuse a detach that was meant for an earlier attachment than the one just `noted`.

    The change is empty if the detach is meant for this one too.
    """
    request = noted.detach
    if request is None or noted.phase is Phase.DETACHING:
        return Change(())
    given = replace(given, stored=replace(given.stored, record=noted))
    if request.generation:
        return refuse(given, generation_problem(noted))
    if request.cause is Cause.STUCK and noted.attach:
        return _leave_to_the_attach(given)
    if request.cause is Cause.TAKEOVER and request.took_effect:
        why = "it was detached for this takeover, but someone else has attached it again"
        return refuse(given, takeover.in_use(noted.volume_id, noted.instance_id, why))
    if request.took_effect or request.cause in (Cause.STUCK, Cause.STRAY):
        detail = f"{noted.volume_id} was detached, but someone else has attached it again"
        return refuse(given, Problem(Code.SUPERSEDED, detail))
    return Change(())


def _outdated(given: PlanInput, request: DetachRequest, own: ObservedAttachment) -> Step:
    """The step in place of a call for a request from before a gap."""
    detail = f"{IN_DOUBT}, so the detach may have been given up; ask again if it is wanted"
    if own.leaving:
        return Wait(f"EC2 is detaching it, and the call is not repeated: {detail}")
    if request.cause is Cause.STUCK and given.record.attach:
        return _leave_to_the_attach(given)
    return _blocked(given, Problem(Code.EXPIRED, detail))


def _leave_to_the_attach(given: PlanInput) -> Change:
    """Drop the detach of a stuck attach, which can have the attachment that EC2 shows instead."""
    record = given.record
    assert record.attach is not None
    return change(replace(record, detach=None, attach=replace(record.attach, queued_at=given.now)))


def _gone(given: PlanInput) -> Change:
    record = given.record
    if not record.landed:
        record = record.accounted_for(Action.DETACH, record.device or "")
    apart = replace(parted(record, given.read, given.now, given.rules), call=record.call)
    if record.detach is None:
        return change(
            replace(apart, call=None), event_on(record, Kind.DETACHED, "EC2 shows it gone")
        )
    return change(replace(apart, detach=replace(record.detach, took_effect=True)))


def _after_no_effect(
    given: PlanInput, own: ObservedAttachment, call: AttachmentCall, result: Result
) -> Step | None:
    """The step after a call that was refused or not answered. None if it is time to repeat it."""
    record = given.record
    if result.outcome is Outcome.UNKNOWN:
        if given.read.at < call.ended_at + given.rules.settle_time:
            return Wait(f"checking whether DetachVolume took effect: {result.message}")
        return None
    if own.state == "attaching":  # it must end up detached, however long EC2 takes to allow that
        record = replace(record, conflicts=min(record.conflicts, 3))
    if retry := to_retry(record, result, given.now, given.rules):
        return change(replace(retry, call=None) if _armed(given) else _resumed(retry))
    refused = replace(given, stored=replace(given.stored, record=replace(record, call=None)))
    if record.detach is None:
        return change(refused.record)
    return refuse(refused, refusal(Action.DETACH, result))


def _call_is_due(given: PlanInput, own: ObservedAttachment) -> bool:
    record, call = given.record, given.record.call
    if record.detach is None:
        return False
    if not record.landed or (record.detach.force and not (call and call.force)):
        return True
    return _seems_forgotten(given, own)


def _seems_forgotten(given: PlanInput, own: ObservedAttachment) -> bool:
    """Whether EC2 still shows it attached, long after a detach had begun."""
    record = given.record
    since = record.call.ended_at if record.call else record.timed_from or given.now
    longest = max(given.rules.detach_timeout, given.rules.settle_time)
    return not own.leaving and given.read.at >= since + longest


def _watch(given: PlanInput, own: ObservedAttachment) -> Step:
    record = given.record
    if record.detach is None and not own.leaving:
        theirs_came_to_nothing = record.call is None and _seems_forgotten(given, own)
        if theirs_came_to_nothing or not _armed(given):
            return change(_resumed(record))
    return Wait(_BUSY if own.state == "busy" else "EC2 is detaching it")


def _armed(given: PlanInput) -> bool:
    """Whether a detach has begun, or may yet land. EC2 has no way to cancel one."""
    record = given.record
    return record.landed or record.letter in record.may_land(Action.DETACH, given.now)


def _resumed(record: Record) -> Record:
    """The record as it was before a detach that is known never to have taken effect."""
    resumed = record.entering(record.phase_before_detach)
    if resumed.phase is Phase.ATTACHING:
        return replace(
            resumed, landed=True, timed_from=record.present_at, uncertain=record.uncertain
        )
    return resumed


def _blocked(given: PlanInput, problem: Problem) -> Step:
    """End the request since a guard has failed, unless an earlier call has armed the detach."""
    if given.record.phase is Phase.DETACHING and _armed(given):
        return Wait(
            f"an earlier DetachVolume may still land, and is not repeated: {problem.detail}"
        )
    return refuse(given, problem)


def _check_group(given: PlanInput) -> Step | None:
    """The step that holds back an agent's detach of an attachment that is not its own, if any.

    It may end such a one only while the volume is in its group.
    """
    record, volume = given.record, given.read.value
    read = given.instance(record.instance_id)
    if read is None:
        return Look(reads.instances(record.instance_id))
    group = read.value and read.value.tags.get(GROUP_TAG)
    if group and volume and volume.tags.get(GROUP_TAG) == group:
        return None
    return _blocked(given, group_problem(record.volume_id))


def _prove_down(given: PlanInput, request: DetachRequest) -> Step | None:
    """The next step towards proving that the instance is down, or None once that is proven.

    The proof is two reads, settle_time apart and the last just now.
    """
    record, instances = given.record, reads.instances(given.record.instance_id)
    read = given.instance(record.instance_id, _DOWN_AGE)
    # An armed detach outlasts a withdrawn takeover, and the next one must not inherit its proof.
    asked_at = _wanted_since(given, request) or 0
    if read is None or read.at < asked_at:
        return Look(instances)
    if read.value is None or not read.value.looks_down:
        if request.down_since is not None:
            return change(replace(record, detach=replace(request, down_since=None)))
        if request.cause is Cause.TAKEOVER:
            why = takeover.not_down(read.value)
            return _blocked(given, takeover.in_use(record.volume_id, record.instance_id, why))
        return _blocked(given, mounted_problem(given.stored))
    if read.value.state == "terminated":
        return None
    if request.down_since is None or request.down_since < asked_at:
        return change(replace(record, detach=replace(request, down_since=read.ended_at)))
    if read.at < (until := request.down_since + given.rules.settle_time):
        return Wait(f"making sure that {record.instance_id} stays stopped", instances, until)
    return None


def _wanted_since(given: PlanInput, request: DetachRequest) -> float | None:
    """Since when the taker's attach, or its claim, has stood behind this takeover."""
    taker = _taker(given, request)
    return taker.attach.at if taker and taker.attach else given.stored.claimed_by_taker_at


def _taker(given: PlanInput, request: DetachRequest) -> Record | None:
    taker = given.stored.sibling(request.taker)
    return taker if taker and taker.attach and taker.attach.takeover else None


def _seen_elsewhere(given: PlanInput) -> bool:
    """Whether the mapping, or a read of the instance, lists the volume."""
    record, instance = given.record, given.stored.instance
    if read := given.seen.instance(record.instance_id):
        instance = replace(instance, observed=read.value, observed_at=read.at)
    return bool(instance.foreign_for(record))


def _send(given: PlanInput, request: DetachRequest, own: ObservedAttachment) -> Send[Change]:
    record = given.record
    call = AttachmentCall(Action.DETACH, own.device or "", given.now, force=request.force)
    if record.phase is not Phase.DETACHING:
        record = replace(
            record.entering(Phase.DETACHING),
            phase_before_detach=record.phase,
            attach_time=own.attach_time,
        )
    sent = change(with_call(record, call, given.rules))
    detach = DetachVolume(record.volume_id, record.instance_id, own.device, request.force)
    if request.force:
        return Send(detach, sent + quarantine(given, f"{record.volume_id} was forced off it"))
    if record.letter is None:
        return Send(detach, sent)
    return Send(detach, replace(sent, letters=given.stored.instance.letters.touched(record.letter)))
