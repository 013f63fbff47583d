"""Running a planner until its next step needs the outside world."""

from collections.abc import Callable
from typing import Protocol, Self, TypeVar

from attachsvc.core.calls import Action
from attachsvc.core.steps import Decision, Done, Look, Send, State, Wait

_MOST_CHANGES = 200


class _Summable(Protocol):
    def __add__(self, later: Self, /) -> Self: ...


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
