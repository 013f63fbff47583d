"""What a report tells the service beyond which volumes the agent uses."""

from dataclasses import dataclass

from attachsvc.common.agent_requests import AgentAnswer
from attachsvc.wire import HeldDisk, ReportedMount


@dataclass(frozen=True, slots=True)
class Summary:
    mounts: tuple[ReportedMount, ...] = ()
    disks: tuple[str, ...] | None = None  # None unless each change will be reported at once
    held: tuple[HeldDisk, ...] = ()
    notice: str | None = None
    answers: tuple[AgentAnswer, ...] | None = None  # None unless the agent asks for requests
