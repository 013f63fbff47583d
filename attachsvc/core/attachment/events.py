"""Events about one attachment."""

from attachsvc.core.attachment.record import Record
from attachsvc.core.errors import Problem
from attachsvc.core.events import SERVICE, Event, Kind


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
