"""A token bucket that stays inside one of EC2's, and shrinks when EC2 throttles us anyway."""

import asyncio
from collections import deque

from attachsvc.service.clock import Clock
from attachsvc.service.fairness import FairSemaphore

_DOUBLING_TIME = 10.0  # after a throttle, the rate doubles every so many seconds until it is full
_SLOWEST = 1 / 16  # of the full rate
_SAMPLES = 16  # the latest round trips that are remembered
_EARLY_BY = 0.9  # of a round trip
_MOST_ADVANCE = 0.9  # of a token: a whole one would make the burst larger than EC2's
_LONGEST_SLEEP = 0.25  # a release or a recovery can bring the next token nearer


class Pacer:
    """Take a token before each call, and release it when the call has ended.

    EC2 charges its own bucket when a call arrives, and we know only that this is between sending
    and the reply. If our bucket began to refill at the sending, a slow call followed by a quick one
    could arrive too close together. So a full bucket here is `burst` less the calls under way.

    That caution costs a round trip, since the last reply took time to come back and the next call
    takes time to get there. To win most of it back, a token is handed out before it is due, by
    nine tenths of the quickest recent round trip.
    """

    def __init__(self, burst: float, rate: float, clock: Clock) -> None:
        self._burst, self._full_rate, self._clock = max(1.0, burst), rate, clock
        self._tokens, self._counted_at = self._burst, clock.now()
        self._held = self._queued = 0
        self._slowed_to, self._slowed_at = rate, 0.0
        self._line = FairSemaphore()
        self._round_trips = deque[float](maxlen=_SAMPLES)

    @property
    def rate(self) -> float:
        doublings = min(32, (self._clock.now() - self._slowed_at) / _DOUBLING_TIME)
        return float(min(self._full_rate, self._slowed_to * 2**doublings))

    @property
    def backlog(self) -> float:
        """Roughly how many seconds the current task would wait for a token."""
        return (self._line.ahead() + min(1, self._queued)) / self.rate

    def try_take(self) -> bool:
        return not self._queued and self._take_above(0)

    async def take(self) -> None:
        """Groups take turns, and within a group callers are served in the order of arrival."""
        self._queued += 1
        try:
            async with self._line:
                while not self._take_above(0):
                    await self._sleep_for(1)
        finally:
            self._queued -= 1

    async def take_spare(self) -> None:
        """Take a token for background work, which leaves half of the bucket to requests."""
        while True:
            reserve = (self._capacity - 1) / 2
            if not self._queued and self._take_above(reserve):
                return
            await self._sleep_for(reserve + 1 + self._queued)

    def release(self, *, used: bool = True) -> None:
        """A token for which no call was made goes back into the bucket."""
        self._refill()
        self._held -= 1
        self._tokens += 0 if used else 1

    def answered_in(self, seconds: float) -> None:
        self._round_trips.append(seconds)

    def slow_down(self, sent_at: float) -> None:
        """Halve the rate, but only once for all the calls that were under way together."""
        if sent_at >= self._slowed_at:
            self._refill()
            self._slowed_to = max(self.rate / 2, self._full_rate * _SLOWEST)
            self._slowed_at, self._tokens = self._clock.now(), 0

    @property
    def _capacity(self) -> float:
        """How many tokens the bucket holds: while we are slowed down, only a second's worth."""
        rate = self.rate
        return self._burst if rate >= self._full_rate else min(self._burst, max(1, rate))

    @property
    def _at_hand(self) -> float:
        """The tokens in the bucket, and what will have come by the time a call reaches EC2."""
        advance = min(self._round_trips, default=0) * _EARLY_BY * self.rate
        return self._tokens + min(advance, _MOST_ADVANCE)

    def _refill(self) -> None:
        now = self._clock.now()
        refilled = self._tokens + max(0, now - self._counted_at) * self.rate
        self._tokens = min(refilled, self._capacity, self._burst - self._held)
        self._counted_at = now

    def _take_above(self, reserve: float) -> bool:
        self._refill()
        if self._at_hand < reserve + 1:
            return False
        self._tokens -= 1
        self._held += 1
        return True

    async def _sleep_for(self, tokens: float) -> None:
        await asyncio.sleep(min(_LONGEST_SLEEP, max(0.002, (tokens - self._at_hand) / self.rate)))


class Share(Pacer):
    """A part of another bucket's rate, which is never more than throttling has left of that.

    Otherwise reads would queue for that bucket one by one, where they can no longer be joined.
    """

    def __init__(self, burst: float, rate: float, clock: Clock, whole: Pacer) -> None:
        super().__init__(burst, rate, clock)
        self._whole = whole

    @property
    def rate(self) -> float:
        return self._whole.rate if self.is_slowed else self._full_rate

    @property
    def is_slowed(self) -> bool:
        return self._whole.rate < min(self._full_rate, self._whole._full_rate)
