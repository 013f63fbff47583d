"""The planner's findings: for each mount a state, a reason, and the step that it waits for."""

from dataclasses import dataclass
from enum import StrEnum

from attachsvc.agent.steps import Report, Step
from attachsvc.agent.world import World

REPORT_KEY = Report((), ()).key


class State(StrEnum):
    MOUNTED = "mounted"
    WAITING = "waiting"
    FAILED = "failed"
    RELEASING = "releasing"
    KEPT = "kept"
    DRAINED = "drained"


@dataclass(frozen=True, slots=True)
class Line:
    workload: str | None
    path: str | None
    volume_id: str | None
    state: State
    reason: str


@dataclass(frozen=True, slots=True)
class Verdict:
    state: State
    reason: str = ""
    step: Step | None = None
    needs_report: bool = False

    def line(
        self, world: World, workload: str | None, path: str | None, volume: str | None
    ) -> Line:
        key = self.step.key if self.step else REPORT_KEY if self.needs_report else ""
        state, reason = self.state, self.reason
        if failure := world.failures.get(key):
            state = state if failure.passing else State.FAILED
            reason = f"{reason}: {failure.cause}"
        return Line(workload or None, path, volume, state, reason)


Finding = tuple[Step | None, Line | None]


def waiting(reason: str, step: Step | None = None) -> Verdict:
    return Verdict(State.WAITING, reason, step)


def releasing(reason: str, step: Step | None = None) -> Verdict:
    return Verdict(State.RELEASING, reason, step)


def failed(reason: str) -> Verdict:
    return Verdict(State.FAILED, reason)
