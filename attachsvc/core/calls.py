"""The calls that change something in EC2, and how a call can end."""

from dataclasses import dataclass
from enum import StrEnum


class Action(StrEnum):
    ATTACH = "AttachVolume"
    DETACH = "DetachVolume"


class Outcome(StrEnum):
    ACCEPTED = "accepted"
    UNKNOWN = "unknown"  # it may have worked, or may yet
    THROTTLED = "throttled"
    UNSENT = "unsent"
    DEVICE_TAKEN = "device_taken"
    CONFLICT = "conflict"  # something is in another state than we read; a new read should say what
    FULL = "full"
    WRONG_ZONE = "wrong_zone"
    REFUSED = "refused"


@dataclass(frozen=True, slots=True)
class Result:
    outcome: Outcome
    message: str = ""
    aws_code: str | None = None
    aws_request_id: str | None = None
    attach_time: float | None = None
