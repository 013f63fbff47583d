"""The guards of DetachVolume, and following a detach to its end."""

from dataclasses import replace

from attachsvc.core import holders
from attachsvc.core.calls import refusal, request_id, to_retry, with_call
from attachsvc.core.drift import parted
from attachsvc.core.errors import Code, Problem
from attachsvc.core.events import Kind, event_on, failure_on
from attachsvc.core.evidence import conclusive_at, own_attachment
from attachsvc.core.observation import ObservedAttachment
from attachsvc.core.record import (
    Action,
    Call,
    Cause,
    DetachRequest,
    Outcome,
    Phase,
    Record,
    Result,
)
from attachsvc.core.requests import generation_problem, mounted_problem, root_problem
from attachsvc.core.steps import (
    Case,
    Change,
    Look,
    Send,
    Step,
    Wait,
    change,
    fail_attach,
    quarantine,
)

# The second read that shows an instance down may be this many seconds old at our call.
_DOWN_AGE = 1.0
_BUSY = "the instance still holds the disk; unmount it there, or force the detach"


def plan(case: Case) -> Step:
    record = case.record
    own = own_attachment(record, case.read, case.rules)
    if own is None:
        # A lagging read may predate the attach, and would look just the same.
        if case.read.at < (until := conclusive_at(record, case.rules)):
            return Wait("EC2's reads may still predate the recent attach", until=until)
        return _gone(case)
    call = record.call
    if own.leaving and not record.landed and not (call and call.force):
        return change(replace(record.accounted_for(Action.DETACH, own.device or ""), landed=True))
    in_effect = record.landed and not (call and call.force)
    if call and call.result and call.result.outcome is not Outcome.ACCEPTED and not in_effect:
        if step := _after_no_effect(case, own, call, call.result):
            return step
    elif not _call_is_due(case, own):
        return _watch(case, own)
    return send(case, own) if record.detach else change(replace(record, call=None))


def send(case: Case, own: ObservedAttachment) -> Step:
    record, request, instance = case.record, case.record.detach, case.any_instance
    assert request is not None
    if instance is None:
        if case.instance(record.instance_id) is None:
            return Look(instances=(record.instance_id,))
        reason = f"EC2 does not show {record.instance_id}, so its root volume cannot be told"
        return Wait(reason, instances=(record.instance_id,))
    if instance.is_root(own):
        return refuse(case, root_problem(record))
    if request.taker and _taker(case, request) is None:
        return _blocked(case, Problem(Code.SUPERSEDED, "the takeover was withdrawn"))
    needs_proof = request.cause is Cause.TAKEOVER or (case.scene.mounted and not request.override)
    if needs_proof and (step := _prove_down(case, request)):
        return step
    return case.hold() or _send(case, request, own)


def finish(case: Case) -> Step:
    """A read made for the request shows the pair apart."""
    record, request = case.record, case.record.detach
    assert request is not None
    until = request.at + case.rules.settle_time
    if case.read.at < until and _seen_elsewhere(case):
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
        record.entering(Phase.APART), detach=None, revoked=record.revoked or request.override
    )
    if request.cause is Cause.ASKED:
        record = replace(record.answering(request.number, None), error=None)
    if request.cause is Cause.STUCK and record.attach:
        record = replace(record, attach=replace(record.attach, queued_at=case.now))
    return change(record, event)


def refuse(case: Case, problem: Problem) -> Change:
    """End the detach request, and with it the attach that it was making way for."""
    request = case.record.detach
    assert request is not None
    record = replace(case.record, detach=None, conflicts=0)
    event = failure_on(record, problem, request.actor, request.reason)
    if record.phase is Phase.DETACHING and not _armed(case):
        record = _resumed(record)
    if request.cause is Cause.ASKED:
        error = None if record.attach else problem  # it tells of the latest request
        return change(replace(record.answering(request.number, problem), error=error), event)
    if request.cause is Cause.STUCK and record.attach:
        return change(record, event) + fail_attach(record, problem)
    if request.cause is Cause.STRAY and not record.attach:
        return change(replace(record, error=problem), event)
    if taker := _taker(case, request):
        return change(record, event) + fail_attach(taker, problem)
    return change(record, event)


def refuse_if_replaced(case: Case, noted: Record) -> Change:
    """A detach that was meant for an earlier attachment leaves somebody's later one alone."""
    request = noted.detach
    if request is None or noted.phase is Phase.DETACHING:
        return Change(())
    case = replace(case, scene=replace(case.scene, record=noted))
    if request.generation:
        return refuse(case, generation_problem(noted))
    if request.took_effect or request.cause in (Cause.STUCK, Cause.STRAY):
        detail = f"{noted.volume_id} was detached, but someone else has attached it again"
        return refuse(case, Problem(Code.SUPERSEDED, detail))
    return Change(())


def _gone(case: Case) -> Change:
    record = case.record
    if not record.landed:
        record = record.accounted_for(Action.DETACH, record.device or "")
    apart = replace(parted(record, case.read, case.now, case.rules), call=record.call)
    if record.detach is None:
        return change(
            replace(apart, call=None), event_on(record, Kind.DETACHED, "EC2 shows it gone")
        )
    return change(replace(apart, detach=replace(record.detach, took_effect=True)))


def _after_no_effect(
    case: Case, own: ObservedAttachment, call: Call, result: Result
) -> Step | None:
    """The call was refused or not answered. None if it is time to send it again."""
    record = case.record
    if result.outcome is Outcome.UNKNOWN:
        if case.read.at < call.ended_at + case.rules.settle_time:
            return Wait(f"checking whether DetachVolume took effect: {result.message}")
        return None
    if own.state == "attaching":  # it must end up detached, however long EC2 takes to allow that
        record = replace(record, conflicts=min(record.conflicts, 3))
    if retry := to_retry(record, result, case.now, case.rules):
        return change(replace(retry, call=None) if _armed(case) else _resumed(retry))
    refused = replace(case, scene=replace(case.scene, record=replace(record, call=None)))
    if record.detach is None:
        return change(refused.record)
    return refuse(refused, refusal(Action.DETACH, result))


def _call_is_due(case: Case, own: ObservedAttachment) -> bool:
    record, call = case.record, case.record.call
    if record.detach is None:
        return False
    if not record.landed or (record.detach.force and not (call and call.force)):
        return True
    return _seems_forgotten(case, own)


def _seems_forgotten(case: Case, own: ObservedAttachment) -> bool:
    record = case.record
    since = record.call.ended_at if record.call else record.timed_from or case.now
    patience = max(case.rules.detach_timeout, case.rules.settle_time)
    return not own.leaving and case.read.at >= since + patience


def _watch(case: Case, own: ObservedAttachment) -> Step:
    record = case.record
    if record.detach is None and not own.leaving:
        theirs_came_to_nothing = record.call is None and _seems_forgotten(case, own)
        if theirs_came_to_nothing or not _armed(case):
            return change(_resumed(record))
    return Wait(_BUSY if own.state == "busy" else "EC2 is detaching it")


def _armed(case: Case) -> bool:
    record = case.record
    return record.landed or record.letter in record.may_land(Action.DETACH, case.now)


def _resumed(record: Record) -> Record:
    """As it was before a detach that is known never to have taken effect."""
    resumed = record.entering(record.phase_before_detach)
    if resumed.phase is Phase.ATTACHING:
        return replace(
            resumed, landed=True, timed_from=record.present_at, uncertain=record.uncertain
        )
    return resumed


def _blocked(case: Case, problem: Problem) -> Step:
    """A guard failed. That ends the request, unless an earlier call has armed the detach."""
    if case.record.phase is Phase.DETACHING and _armed(case):
        return Wait(
            f"an earlier DetachVolume may still land, and is not repeated: {problem.detail}"
        )
    return refuse(case, problem)


def _prove_down(case: Case, request: DetachRequest) -> Step | None:
    """None once two reads, settle_time apart and the last just now, show the instance down."""
    record, instances = case.record, (case.record.instance_id,)
    read = case.instance(record.instance_id, _DOWN_AGE)
    if read is None:
        return Look(instances=instances)
    if read.value is None or not read.value.looks_down:
        if request.down_since is not None:
            return change(replace(record, detach=replace(request, down_since=None)))
        if request.cause is Cause.TAKEOVER:
            why = holders.not_down(read.value)
            return _blocked(case, holders.in_use(record.volume_id, record.instance_id, why))
        return _blocked(case, mounted_problem(record))
    if read.value.state == "terminated":
        return None
    if request.down_since is None:
        return change(replace(record, detach=replace(request, down_since=read.ended_at)))
    if read.at < (until := request.down_since + case.rules.settle_time):
        return Wait(f"making sure that {record.instance_id} stays stopped", instances, until)
    return None


def _taker(case: Case, request: DetachRequest) -> Record | None:
    taker = case.scene.sibling(request.taker)
    return taker if taker and taker.attach and taker.attach.takeover else None


def _seen_elsewhere(case: Case) -> bool:
    """The mapping, or a read of the instance, lists the volume."""
    record, stored = case.record, case.scene.instance
    if read := case.seen.instances.get(record.instance_id):
        stored = replace(stored, observed=read.value, observed_at=read.at)
    return any(each.volume_id == record.volume_id for each in stored.foreign([record]))


def _send(case: Case, request: DetachRequest, own: ObservedAttachment) -> Send:
    record = case.record
    call = Call(Action.DETACH, own.device or "", case.now, force=request.force)
    if record.phase is not Phase.DETACHING:
        record = replace(
            record.entering(Phase.DETACHING),
            phase_before_detach=record.phase,
            attach_time=own.attach_time,
        )
    sent = change(with_call(record, call, case.rules))
    if request.force:
        return Send(call, sent + quarantine(case, f"{record.volume_id} was forced off it"))
    if record.letter is None:
        return Send(call, sent)
    return Send(call, replace(sent, letters=case.scene.instance.letters.touched(record.letter)))
