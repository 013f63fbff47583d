"""Events about one attachment."""

from dataclasses import replace

from attachsvc.common.errors import Problem
from attachsvc.common.events import SERVICE, Event, Kind
from attachsvc.service.core.attachment.record import Phase, Record
from attachsvc.service.core.observation import ObservedAttachment


def event_on(
    record: Record,
    kind: Kind,
    detail: str,
    actor: str = SERVICE,
    *,
    reason: str | None = None,
    code: str | None = None,
    aws_request_id: str | None = None,
) -> Event:
    ids = record.instance_id, record.volume_id
    return Event(kind, detail, actor, *ids, record.device, reason, code, aws_request_id)


def failure_on(record: Record, problem: Problem, actor: str, reason: str | None = None) -> Event:
    return event_on(
        record,
        Kind.FAILED,
        problem.detail,
        actor,
        reason=reason,
        code=problem.code,
        aws_request_id=problem.aws_request_id,
    )


def state_after(kind: Kind, record: Record, foreign: list[ObservedAttachment]) -> str | None:
    """The pair's state as its instance's mapping shows it, or else as its record does.

    `foreign` is what others have attached to the instance.
    """
    for each in foreign:
        if each.volume_id == record.volume_id:
            if each.leaving:
                return "detaching"
            return "attached" if each.state == "attached" else "attaching"
    if record.phase is Phase.ATTACHED:
        # A PUT that only wants it confirmed does not make it any less attached.
        return replace(record, attach=None).state
    if kind is Kind.DRIFT and not (record.occupies_slot or record.unfinished):
        return "detached"  # whatever an earlier request ended with
    if kind is Kind.REFUSED and record == Record(*record.pair):
        return None  # the ids may be made up, or those of an instance that is not tracked
    return record.state
