"""From a record, what EC2 showed and the time, to one step.

The planner has no memory but the record, so the pass after a crash is an ordinary pass. It asks
for the reads that it lacks, and checks every guard anew on each pass that ends in a call.
"""

from dataclasses import dataclass, replace

from attachsvc.core import attaching, detaching, placement
from attachsvc.core.calls import end_call
from attachsvc.core.drift import correct, detached_by_others
from attachsvc.core.errors import Code, Problem
from attachsvc.core.events import SERVICE, Kind, event_on
from attachsvc.core.evidence import MAX_SKEW, own_attachment
from attachsvc.core.letters import letter_of
from attachsvc.core.observation import ObservedAttachment
from attachsvc.core.record import Action, Cause, DetachRequest, Outcome, Phase, Record, Result
from attachsvc.core.steps import (
    GUARD_AGE,
    Case,
    Change,
    Done,
    Look,
    Rules,
    Scene,
    Send,
    Step,
    Wait,
    change,
    fail_attach,
)

_MOST_CHANGES = 50
_CUT_SHORT = Result(Outcome.UNKNOWN, "the service stopped before it had the answer")


@dataclass(frozen=True, slots=True)
class Plan:
    """Store `change`, which leaves `scene`, and then take `step`."""

    change: Change | None
    scene: Scene
    step: Look | Wait | Send | Done


def advance(case: Case, turn: Action | None, result: Result | None = None) -> Plan:
    """Plan until a step needs the outside world. `result` is that of the record's open call.

    A call is recorded only if it is this action's `turn` at EC2's rate limit. Otherwise the `Send`
    says which turn to wait for.
    """
    before, total = case.record, Change(())
    step = end_call(before, result, case.now) if result else plan(case)
    for _ in range(_MOST_CHANGES):
        if not isinstance(step, Change):
            break
        total, case = total + step, replace(case, scene=_applied(case.scene, step))
        step = plan(case)
    else:
        raise RuntimeError(f"the plan for {before.pair} does not come to rest")
    if isinstance(step, Send) and step.call.action is turn:
        last = step.change
    elif (reason := _waiting_for(case, step)) != case.record.waiting_for:
        last = change(replace(case.record, waiting_for=reason))
    else:
        last = Change(())
    total += last
    return Plan(total if total.records else None, _applied(case.scene, last), step)


def plan(case: Case) -> Step:
    record, read = case.record, case.seen.volume
    if not record.active:
        return Done()
    if step := _by_the_clock(case):
        return step
    # A read can also grow old in hand, while the database is away or the process stands still.
    too_old = case.now - max(case.rules.settle_time, GUARD_AGE)
    if read is None or read.at < record.fresh_after or read.ended_at < too_old:
        return _first_look(case)
    match record.phase:
        case Phase.APART | Phase.RESERVED:
            return _plan_apart(case)
        case Phase.ATTACHING:
            return attaching.plan(case)
        case Phase.ATTACHED:
            return _plan_attached(case)
        case Phase.DETACHING:
            return detaching.plan(case)


def next_timeout(record: Record, now: float, rules: Rules) -> float | None:
    """In how many seconds the passing of time alone may change the plan."""
    starts = [record.attach and record.attach.queued_at, record.detach and record.detach.at]
    moments = [start + rules.queue_timeout for start in starts if start]
    if record.timed_from and not record.uncertain:
        moments.append(max(now, record.timed_from + _timeout(record, rules)))
    return min((each - now + 0.001 for each in moments if each >= now), default=None)


def _timeout(record: Record, rules: Rules) -> float:
    return rules.detach_timeout if record.phase is Phase.DETACHING else rules.attach_timeout


def _by_the_clock(case: Case) -> Change | None:
    """What must happen even while EC2 cannot be read."""
    record, rules = case.record, case.rules
    if record.call and record.call.result is None:
        return end_call(record, _CUT_SHORT, case.now)
    timeout = _timeout(record, rules)
    if record.timed_from and not record.uncertain and case.now >= record.timed_from + timeout:
        detail = f"unfinished after {timeout:g} s: {record.waiting_for}"
        return change(replace(record, uncertain=True), event_on(record, Kind.UNCERTAIN, detail))
    return _expire(case)


def _expire(case: Case) -> Change | None:
    record, cutoff = case.record, case.now - case.rules.queue_timeout
    detail = f"still unsent after {case.rules.queue_timeout:g} s: {record.waiting_for}"
    detach = record.detach
    if detach and detach.at <= cutoff and detach.lapses and record.phase is not Phase.DETACHING:
        return detaching.refuse(case, Problem(Code.EXPIRED, f"the detach was {detail}"))
    if record.attach and record.attach.queued_at <= cutoff and not _attach_was_sent(case):
        return fail_attach(record, Problem(Code.EXPIRED, f"the attach was {detail}"))
    return None


def _attach_was_sent(case: Case) -> bool:
    record = case.record
    assert record.attach is not None
    if record.phase is Phase.RESERVED:
        return bool(record.may_land(Action.ATTACH, case.now))
    if record.detach:
        return record.detach.cause is Cause.STUCK
    in_progress = record.phase is Phase.ATTACHING or record.generation == record.attach.generation
    return record.ours and record.listed and not record.leaving and in_progress


def _first_look(case: Case) -> Step:
    """Ask for the instance alongside the volume if it is going to be needed."""
    record = case.record
    placing = record.attach is not None and not record.holds_volume
    unknown = record.call is None and record.unfinished and case.any_instance is None
    return Look(volume=True, instances=(record.instance_id,) if placing or unknown else ())


def _plan_apart(case: Case) -> Step:
    record, shown = case.record, case.shown
    if shown and case.unsettled:
        return Wait("EC2's reads have not caught up with the last change to this volume")
    if shown:
        return _take_note(case, shown)
    if record.detach:
        return detaching.finish(case)
    if record.attach:
        return placement.plan(case)
    if record.may_land(Action.ATTACH, case.read.at - case.rules.settle_time):
        return Wait("watching for a late attach", until=case.read.at + case.rules.settle_time)
    detaches = tuple(each for each in record.unanswered if each.action is Action.DETACH)
    return change(replace(record, unanswered=detaches))


def _take_note(case: Case, shown: ObservedAttachment) -> Change:
    """The pair is attached, though not by a call that we are following: start to follow it."""
    record, now = case.record, case.now
    # It may have landed in time, and we be late in looking.
    landed_by = min(case.read.at - case.rules.settle_time, shown.attach_time or now)
    ours = shown.letter in record.may_land(Action.ATTACH, landed_by)
    noted = _noted(case, shown, ours=ours)
    if not ours:
        return replace(change(noted), foreign=True) + detaching.refuse_if_replaced(case, noted)
    noted = noted.accounted_for(Action.ATTACH, shown.device or "")
    wanted = record.attach and letter_of(record.attach.device or noted.device or "") == shown.letter
    if wanted or record.detach:
        return change(noted)
    undo = DetachRequest(SERVICE, Cause.STRAY, at=now)
    detail = "an attach that had been withdrawn has landed, and is being undone"
    return change(replace(noted, detach=undo), event_on(noted, Kind.DETACH_REQUESTED, detail))


def _noted(case: Case, shown: ObservedAttachment, *, ours: bool) -> Record:
    record = case.record
    present_at = min(case.read.ended_at, (shown.attach_time or case.now) + MAX_SKEW)
    noted = replace(
        record.entering(Phase.ATTACHED),
        device=shown.device,
        card=shown.card,
        generation=record.attach.generation if record.attach else None,
        ours=ours,
        managed=ours,
        reserved=False,
        shared=False,
        attach_time=shown.attach_time,
        present_at=present_at,
    )
    if shown.leaving:
        return detached_by_others(noted, case.now)
    if shown.state != "attached":
        return replace(noted, phase=Phase.ATTACHING, landed=True, timed_from=case.now)
    return noted


def _plan_attached(case: Case) -> Step:
    record = case.record
    if correction := correct(record, case.read, case.now, case.rules):
        return correction
    own = own_attachment(record, case.read, case.rules)
    if own and record.detach:
        return detaching.send(case, own)
    if own is None or own.state != "attached":
        return Wait("EC2's reads have not caught up with the recent attach")
    return attaching.finish(case)


def _applied(scene: Scene, made: Change) -> Scene:
    if not made.records and made.letters is None:
        return scene
    records = {each.instance_id: each for each in (scene.record, *scene.siblings, *made.records)}
    record = records.pop(scene.record.instance_id)
    instance = replace(scene.instance, letters=made.letters) if made.letters else scene.instance
    return replace(scene, record=record, siblings=tuple(records.values()), instance=instance)


def _waiting_for(case: Case, step: Look | Wait | Send | Done) -> str | None:
    record = case.record
    if not record.unfinished:
        return None
    if case.seen.trouble:
        return case.seen.trouble
    if isinstance(step, Wait):
        return step.reason
    if isinstance(step, Send):
        return f"its turn at EC2's rate limit for {step.call.action}"
    if record.call and record.call.result and record.call.ended_at == case.now:
        return attaching.progress(record)
    return record.waiting_for or "reading the volume from EC2"
