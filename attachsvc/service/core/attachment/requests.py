"""Taking a caller's request into the record, or refusing it without a change."""

from dataclasses import replace

from attachsvc.common.errors import Code, Error, Problem, error_of
from attachsvc.common.events import Kind
from attachsvc.common.letters import letter_of
from attachsvc.common.tags import GROUP_TAG
from attachsvc.service.core.attachment.events import event_on, failure_on
from attachsvc.service.core.attachment.evidence import own_attachment
from attachsvc.service.core.attachment.record import (
    Asked,
    AttachRequest,
    Cause,
    ClaimLabel,
    DetachRequest,
    Phase,
    Record,
)
from attachsvc.service.core.attachment.steps import Change, Rules, StoredState, change, fail_attach
from attachsvc.service.core.calls import Action
from attachsvc.service.core.observation import ObservedVolume, Read
from attachsvc.service.core.steps import IN_DOUBT

_FIRST_READ = "reading the volume and the instance from EC2"
OUTDATED_ATTACH = Problem(
    Code.EXPIRED, f"{IN_DOUBT}, so the attach may have been withdrawn; ask again if it is wanted"
)


def accept_attach(
    record: Record, request: AttachRequest, now: float, claim: ClaimLabel | None = None
) -> Change:
    """Take a request to attach into the record, or refuse it. It joins one that is pending."""
    if record.is_revoked and not request.restore:
        raise revoked_error(record)
    if record.abandoned and not request.restore:
        raise error_of(abandoned_problem(record))
    if problem := device_mismatch(record, request.device):
        raise error_of(problem)
    continuing = record.attach is not None or (record.occupies_slot and not record.leaving)
    record = replace(
        record,
        abandoned=False,
        claim=claim or (record.claim if continuing else None),
        agent_may_release=request.group is not None or (record.belongs_to_agent and continuing),
    )
    if record.attach:
        joined = _join_attach(record.attach, request)
        if joined == record.attach:
            return change(record)
        record = replace(record, attach=joined)
    else:
        record = _asked(record, Asked(request.actor, now))
        numbered = replace(request, number=record.requests, at=now, queued_at=now)
        record = replace(record, attach=numbered)
    options = [name for name in ("takeover", "shared", "restore") if getattr(request, name)]
    options += [f"device {request.device}"] if request.device else []
    options += [f"claim {claim.name}"] if claim else []
    detail = "asked to attach" + (f" with {', '.join(options)}" if options else "")
    return change(record, event_on(record, Kind.ATTACH_REQUESTED, detail, request.actor))


def counting_reads_from(arrived_at: float, before: StoredState, accepted: Change) -> Change:
    """The accepted change, set to count the reads that began since its request arrived.

    That holds only if nothing has happened to the volume meanwhile.
    """
    of_volume = (before.record, *before.siblings)
    if any(each.active or each.updated_at >= arrived_at for each in of_volume):
        return accepted
    return replace(accepted, records=(replace(accepted.records[0], fresh_after=arrived_at),))


def accept_detach(
    stored: StoredState, request: DetachRequest, now: float, *, looks_down: bool
) -> Change:
    """Take a request to detach into the record, or refuse it.

    `looks_down` lets a mounted volume through to the planner, which demands the full proof.
    """
    _check_detach(stored, request, looks_down)
    record, result = stored.record, Change(())
    if record.attach:
        detail = f"the attach of {record.volume_id} was withdrawn: {request.actor} asked to detach"
        result = fail_attach(record, Problem(Code.SUPERSEDED, detail))
        record = replace(result.records[0], error=None)
    pending = record.detach
    if pending and pending.cause is Cause.ASKED and pending.at >= stored.watched_from:
        joined = _join_detach(pending, request)
        if joined == pending:
            return result + change(record)
    else:
        record = replace(record, revoked=record.is_revoked)  # it outlasts the request that goes
        took_effect = record.detach is not None and record.detach.took_effect
        joined = replace(request, number=record.requests + 1, at=now, took_effect=took_effect)
        joined = replace(
            joined, withdraws=record.made_by_our_call and record.phase is Phase.ATTACHING
        )
    record = replace(_asked(record, Asked(request.actor, now, request.reason)), detach=joined)
    how = " by force" if request.force else " even if mounted" if request.override else ""
    event = event_on(
        record, Kind.DETACH_REQUESTED, f"asked to detach{how}", request.actor, reason=request.reason
    )
    return result + change(record, event)


def dropped(record: Record, why: str) -> Change:
    """The record with its open requests ended.

    A call that was sent is still watched, but never repeated.
    """
    problem, result = Problem(Code.EXPIRED, why), change(record)
    if record.attach:
        result = fail_attach(record, problem)
        record = result.records[0]
    if request := record.detach:
        record = record.answering(request.number, problem)
        record = replace(record, detach=None, revoked=record.is_revoked, error=problem)
        result += change(record, failure_on(record, problem, request.actor))
    # Nor is an attach undone that may have landed since: it may be in use by now.
    detaches = tuple(each for each in record.unanswered if each.action is Action.DETACH)
    return result + change(replace(record, unanswered=detaches))


def abandoned(record: Record) -> Change:
    """The record once a restore has replaced its volume without waiting for it to be detached."""
    result = fail_attach(record, abandoned_problem(record)) if record.attach else change(record)
    record = result.records[0]
    return result + change(replace(record, abandoned=record.occupies_slot))


def is_repeat(record: Record, request: AttachRequest, now: float) -> bool:
    """Whether the request would change nothing, provided that EC2 still shows the attachment."""
    return (
        record.phase is Phase.ATTACHED
        and record.managed
        and not (record.unfinished or record.error or record.revoked or record.abandoned)
        and (record.shared or not request.shared)
        and (record.agent_may_release or request.group is None)
        and record.letter not in record.may_land(Action.DETACH, now)
        and device_mismatch(record, request.device) is None
    )


def confirms(record: Record, read: Read[ObservedVolume], rules: Rules) -> bool:
    """Whether the read shows the attachment just as the record has it."""
    own = own_attachment(record, read, rules)
    if own is None or read.value is None or own.state != "attached":
        return False
    shown = len(read.value.attachments) > 1, own.delete_on_termination
    return shown == (record.has_other_holders, record.delete_on_termination)


def barred(bar: Problem | None, request: AttachRequest) -> Problem | None:
    """What bars this attach, of what bars the volume's attaches in general.

    An admin's attach with restore may look at a replaced volume, but never at a job's.
    """
    return None if bar and bar.code == Code.REPLACED and request.restore else bar


def device_mismatch(record: Record, device: str | None) -> Problem | None:
    """The problem if the volume is at, or is going to, another letter than that of `device`."""
    staying = record.occupies_slot and not (record.leaving and _is_ending(record))
    present = (record.attach and record.attach.device) or (record.device if staying else None)
    if device is None or present is None or letter_of(present) == letter_of(device):
        return None
    return mismatch_problem(record, present, device)


def mismatch_problem(record: Record, present: str | None, device: str) -> Problem:
    detail = (
        f"{record.volume_id} is at {present} on {record.instance_id}, not at {device}; "
        "leave out the device, or detach it first"
    )
    return Problem(Code.DEVICE_MISMATCH, detail)


def unknown_problem(unknown_id: str) -> Problem:
    code = Code.INSTANCE_NOT_FOUND if unknown_id.startswith("i-") else Code.VOLUME_NOT_FOUND
    return Problem(
        code, f"EC2 does not know {unknown_id}; check the id, the region and the account"
    )


def revoked_error(record: Record) -> Error:
    detail = (
        f"an admin took {record.volume_id} from {record.instance_id}; "
        "only an admin's attach with restore gives it back"
    )
    return Error(Code.REVOKED, detail)


def abandoned_problem(record: Record) -> Problem:
    detail = (
        f"an admin abandoned {record.volume_id} and restored a copy in its place, so what "
        f"{record.instance_id} writes to it is lost; release it there"
    )
    return Problem(Code.REPLACED, detail)


def group_problem(volume_id: str) -> Problem:
    return Problem(Code.FORBIDDEN, f"{volume_id} is not in this instance's {GROUP_TAG}")


def root_problem(record: Record) -> Problem:
    detail = f"{record.volume_id} is the root volume of {record.instance_id}, and is never detached"
    return Problem(Code.ROOT_VOLUME, detail)


def mounted_problem(stored: StoredState) -> Problem:
    record, report = stored.record, stored.instance.report
    if record.volume_id not in report.mounted:
        detail = (
            f"the agent on {record.instance_id} reports {record.volume_id} held by "
            f"{report.held[record.volume_id]}; release it there or stop the instance, or, if the "
            "agent is dead, detach with ignore_mounted"
        )
        return Problem(Code.VOLUME_MOUNTED, detail)
    detail = (
        f"the agent on {record.instance_id} reports {record.volume_id} mounted; remove its "
        "workload or stop the instance, or, if the agent is dead, detach with ignore_mounted"
    )
    return Problem(Code.VOLUME_MOUNTED, detail)


def generation_problem(record: Record) -> Problem:
    detail = f"{record.volume_id} has been attached to {record.instance_id} anew since then"
    return Problem(Code.GENERATION_MISMATCH, detail)


def _check_detach(stored: StoredState, request: DetachRequest, looks_down: bool) -> None:
    record = stored.record
    foreign = stored.instance.foreign_for(record)
    observed = stored.instance.observed
    if observed and any(map(observed.is_root, foreign)):
        raise error_of(root_problem(record))
    present = record.occupies_slot or record.attach is not None
    if present and request.generation not in (None, record.current_generation):
        raise error_of(generation_problem(record))
    held = record.holds_volume or bool(foreign)
    asked_before = record.detach is not None and record.detach.cause is Cause.ASKED
    if stored.mounted and held and not (request.override or looks_down or asked_before):
        raise error_of(mounted_problem(stored))


def _is_ending(record: Record) -> bool:
    """Whether the volume is leaving for good, rather than for another letter."""
    return record.detach is None or record.detach.cause is not Cause.STUCK


def _asked(record: Record, asked: Asked) -> Record:
    return replace(
        record,
        requests=record.requests + 1,
        asked=asked,
        error=None,
        device=record.device if record.occupies_slot else None,
        waiting_for=record.waiting_for or _FIRST_READ,
        fresh_after=asked.at,
    )


def _join_attach(pending: AttachRequest, request: AttachRequest) -> AttachRequest:
    # Whoever adds the takeover lends it only their own rights.
    adds_takeover = request.takeover and not pending.takeover
    return replace(
        pending,
        device=pending.device or request.device,
        takeover=pending.takeover or request.takeover,
        shared=pending.shared or request.shared,
        restore=pending.restore or request.restore,
        group=request.group if adds_takeover else pending.group,
    )


def _join_detach(pending: DetachRequest, request: DetachRequest) -> DetachRequest:
    generation = pending.generation if request.generation else None
    if request.force > pending.force or request.override > pending.override:
        pending = replace(
            pending, actor=request.actor, reason=request.reason, override=True, force=request.force
        )
    return replace(pending, generation=generation, by_agent=pending.by_agent and request.by_agent)
