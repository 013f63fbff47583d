"""When to read EC2 again for unfinished work."""

import math
from collections import deque
from typing import NamedTuple

from attachsvc.service.control.observe.batcher import POLL_INTERVAL
from attachsvc.service.core.calls import Action
from attachsvc.service.core.steps import GUARD_AGE

SLOWEST, _IN_TROUBLE = 5.0, 1.0
_WITHOUT_HINT = 3.0  # the most that an agent which fails to give its hint can cost
_LATENESS = 0.05  # as a part of the time waited so far
_REFRESH = 2.0  # leaves a second of GUARD_AGE for the read itself
_SAMPLES, _FEWEST_SAMPLES = 32, 3
_SKIPPED_PART, _LONGEST_SKIP = 0.7, 3.0


class When(NamedTuple):
    due: float
    earliest: float  # from then on it is worth joining a call that is made anyway


AT_ONCE = When(0, 0)


def next_refresh(after: float) -> When:
    """The next of the moments at which all drivers renew their reads, and so share one call."""
    due = (math.floor(after / _REFRESH) + 1) * _REFRESH
    return When(due, due - POLL_INTERVAL)


class AcceptedCall(NamedTuple):
    action: Action
    sent_at: float
    ended_at: float


class Polling:
    def __init__(self) -> None:
        self._took = {action: deque[float](maxlen=_SAMPLES) for action in Action}

    def learn(self, action: Action, seconds: float) -> None:
        self._took[action].append(seconds)

    def first(self, call: AcceptedCall) -> When:
        """When to poll first after a call: not before such calls have lately begun to finish."""
        took = self._took[call.action]
        skip = min(_SKIPPED_PART * min(took), _LONGEST_SKIP) if len(took) >= _FEWEST_SAMPLES else 0
        return When(max(call.ended_at, call.sent_at + skip), 0)

    @staticmethod
    def again(since: float, read_at: float, until: float, slowest: float) -> When:
        interval = min(max((read_at - since) * _LATENESS, POLL_INTERVAL), slowest)
        return When(max(until, read_at + interval), max(until, read_at + interval / 4))

    @staticmethod
    def until_hint(when: When, since: float) -> When:
        return When(max(when.due, since + _WITHOUT_HINT), when.earliest)

    @staticmethod
    def after_failure(failed_at: float) -> When:
        return When(failed_at + _IN_TROUBLE, failed_at + _IN_TROUBLE / 4)

    @staticmethod
    def before_turn(read_at: float, turn_at: float) -> When:
        """When to read again for a call that is queued, so that its turn finds fresh reads."""
        after = max(read_at + 2 * POLL_INTERVAL, turn_at - GUARD_AGE + POLL_INTERVAL)
        return next_refresh(after)
