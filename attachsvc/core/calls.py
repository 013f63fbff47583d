"""The calls that change something in EC2, and how a call can end."""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar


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
    new_ids: tuple[str, ...] = ()  # of what the call created


@dataclass(frozen=True, slots=True)
class AttachVolume:
    action: ClassVar[Action] = Action.ATTACH
    volume_id: str
    instance_id: str
    device: str
    card: int | None = None


@dataclass(frozen=True, slots=True)
class DetachVolume:
    """Without the instance a late call would hit the next holder, and without the device a later
    attachment to this one."""

    action: ClassVar[Action] = Action.DETACH
    volume_id: str
    instance_id: str
    device: str | None
    force: bool = False


Call = AttachVolume | DetachVolume
