"""Whether a failed attach is its volume's fault, so that the claim should go on to another."""

import re
from enum import Enum

from attachsvc.common.errors import Code, Problem

MOST_TRIED = 8  # volumes, for one request

# EC2's list of codes is open, so they are told apart by their words.
_NOT_THE_VOLUME = re.compile(r"auth|instance|limit|blocked|optin|verification", re.IGNORECASE)
_TAKEN_OR_GONE = ("VolumeInUse", "InvalidVolume.NotFound", "IncorrectState")
_NAMES_THE_VOLUME = re.compile(r"\bvol(-|ume\b)|invalidvolume|kms|customerkey", re.IGNORECASE)


class Fault(Enum):
    TAKEN = "taken"  # someone else attached or deleted it first, which the search did not show
    UNUSABLE = "unusable"  # it would fail for the next claim too


def fault_of(problem: Problem, *, unique: bool) -> Fault | None:
    """How the volume is to blame for a failed attach, or None if another would fare no better."""
    if unique:  # there is no other, but it may be worth waiting for this one
        return Fault.TAKEN if problem.code == Code.VOLUME_IN_USE else None
    if problem.blames_volume:
        return Fault.UNUSABLE
    if problem.code in (Code.VOLUME_IN_USE, Code.VOLUME_NOT_FOUND, Code.VOLUME_BUSY, Code.REPLACED):
        return Fault.TAKEN
    if problem.code != Code.EC2_REFUSED or _NOT_THE_VOLUME.search(problem.aws_code or ""):
        return None
    if not _NAMES_THE_VOLUME.search(problem.detail):
        return None
    return Fault.TAKEN if problem.aws_code in _TAKEN_OR_GONE else Fault.UNUSABLE
