"""What becomes of a claim whose volume could not be attached.

If the cause lies with that volume, the same request goes on to another. The failed record is all
that says so, which lets any leader carry on, whether or not the caller is still there.
"""

import re
from enum import Enum

from attachsvc.core.attachment.record import Record
from attachsvc.core.errors import Code, Problem

MOST_TRIED = 8  # volumes, for one request

# EC2's list of codes is open, so they are told apart by their words.
_NOT_THE_VOLUME = re.compile(r"auth|instance|limit|blocked|optin|verification", re.IGNORECASE)
_TAKEN_OR_GONE = ("VolumeInUse", "InvalidVolume.NotFound", "IncorrectState")
_NAMES_THE_VOLUME = re.compile(r"\bvol(-|ume\b)|invalidvolume|kms|customerkey", re.IGNORECASE)


class Fault(Enum):
    TAKEN = "taken"  # someone else attached or deleted it first, which the search did not show
    UNUSABLE = "unusable"  # it would fail for the next claim too


def fault_of(problem: Problem) -> Fault | None:
    """None if another volume would fare no better: the instance or the account is to blame."""
    if problem.blames_volume:
        return Fault.UNUSABLE
    if problem.code in (Code.VOLUME_IN_USE, Code.VOLUME_NOT_FOUND, Code.VOLUME_BUSY, Code.REPLACED):
        return Fault.TAKEN
    if problem.code != Code.EC2_REFUSED or _NOT_THE_VOLUME.search(problem.aws_code or ""):
        return None
    if not _NAMES_THE_VOLUME.search(problem.detail):
        return None
    return Fault.TAKEN if problem.aws_code in _TAKEN_OR_GONE else Fault.UNUSABLE


def is_moving_on(record: Record, now: float, queue_timeout: float) -> bool:
    """The claim's attach has failed, and the request has yet to get another volume or give up."""
    terms, error = record.claim and record.claim.terms, record.error
    if not (terms and error) or record.state != "failed" or record.requests != terms.request:
        return False
    answer = record.answer_to(terms.request)
    if answer is None or answer.problem != error or now >= record.updated_at + queue_timeout:
        return False
    return error.code == Code.VOLUME_IN_USE if terms.unique else fault_of(error) is not None
