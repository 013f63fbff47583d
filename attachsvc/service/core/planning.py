"""What all planners share: running until a step needs the outside world, and the life of a call.

A call is recorded before it is made, and its result is stored by the next pass. Each kind of work
keeps that record in its own shape, and has its own rules for trying again.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Protocol, Self, TypeVar

from attachsvc.common.errors import Code, Problem
from attachsvc.common.events import Event
from attachsvc.service.core.calls import Action, Outcome, Result
from attachsvc.service.core.observation import Read
from attachsvc.service.core.steps import Decision, Done, EndedCall, Look, Send, State, Wait

_CUT_SHORT = Result(Outcome.UNKNOWN, "the service stopped before it had the answer")
_MOST_CHANGES = 200


class _Summable(Protocol):
    def __add__(self, later: Self, /) -> Self: ...


class _RecordedCall(Protocol):
    @property
    def sent_at(self) -> float: ...

    @property
    def result(self) -> Result | None: ...


Change = TypeVar("Change", bound=_Summable)


def gather_changes(
    name: str,
    stored: State,
    step: Change | Look | Wait | Send[Change] | Done,
    turn: Action | None,
    *,
    plan: Callable[[State], Change | Look | Wait | Send[Change] | Done],
    applied: Callable[[State, Change], State],
    new_reason: Callable[[State, Look | Wait | Send[Change] | Done], Change | None],
) -> Decision[State, Change]:
    """Starting with `step`, join all the changes that follow one another into one write.

    A call is recorded only if it is its action's `turn` at EC2's rate limit. Otherwise the `Send`
    says which turn to wait for. `new_reason` gives the change, if one is needed, that stores what
    the work is then waiting for.
    """
    changes: list[Change] = []
    while not isinstance(step, Look | Wait | Send | Done):
        if len(changes) >= _MOST_CHANGES:
            raise RuntimeError(f"the plan for {name} does not come to rest")
        changes.append(step)
        stored = applied(stored, step)
        step = plan(stored)
    sending = step if isinstance(step, Send) and step.call.action is turn else None
    if last := sending.change if sending else new_reason(stored, step):
        changes.append(last)
        stored = applied(stored, last)
    return Decision(sum(changes[1:], changes[0]) if changes else None, stored, step)


def seconds_until_next(moments: Iterable[float], now: float) -> float | None:
    """How long until just after the first of these moments that has not passed, if any."""
    return min((each - now + 0.001 for each in moments if each >= now), default=None)


def is_fresh(read: Read[Any] | None, *, since: float, now: float, age: float) -> bool:
    """Whether there is a read that started at `since` or later, and ended at most `age` ago."""
    return read is not None and read.at >= since and now - read.ended_at <= age


def awaiting_answer(action: Action) -> str:
    """What work is waiting for while its call is on its way."""
    return f"EC2's answer to {action}"


def result_to_store(call: _RecordedCall | None, ended: EndedCall | None) -> Result | None:
    """The result of a recorded call that has none yet. Storing it comes before any other step.

    `ended` tells of the call that this driver last made. Any other was cut short by a crash or a
    change of leader, and may or may not have reached EC2.
    """
    if call is None or call.result is not None:
        return None
    return ended.result if ended and ended.recorded_at == call.sent_at else _CUT_SHORT


def with_result(event: Event, result: Result) -> Event:
    """The event about a call, completed with how the call ended."""
    message = f" ({result.message})" if result.message else ""
    return replace(
        event,
        detail=f"{event.detail}: {result.outcome}{message}",
        code=result.aws_code,
        aws_request_id=result.aws_request_id,
    )


def refused_call(code: Code, action: Action, result: Result) -> Problem:
    """The problem with which work ends when EC2's refusal of its call is final."""
    detail = f"EC2 refused {action}: {result.message}"
    return Problem(code, detail, aws_code=result.aws_code, aws_request_id=result.aws_request_id)
