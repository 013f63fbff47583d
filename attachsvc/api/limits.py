"""Each caller's share of the service."""

from collections import Counter

from cachetools import LRUCache

from attachsvc.clock import Clock
from attachsvc.core.access import Caller
from attachsvc.core.errors import Code, Error
from attachsvc.settings import Settings

BURST_SECONDS = 10  # of caller_rate or agent_rate, that may be spent at once
AGENT_EC2_BURST = 150  # enough to fill the largest instance
AGENT_WAITING = 64
_CALLERS = 100_000


class Buckets:
    """A token bucket for each key."""

    def __init__(self, what: str, rate: float, burst: float, clock: Clock) -> None:
        self._what, self._rate, self._burst, self._clock = what, rate, max(1, burst), clock
        self._full_at: LRUCache[str, float] = LRUCache(_CALLERS)

    def try_take(self, key: str) -> bool:
        now = self._clock.now()
        full_at = max(now, self._full_at.get(key, 0)) + 1 / self._rate
        if taken := full_at - now <= self._burst / self._rate + 1e-6:
            self._full_at[key] = full_at
        return taken

    def take(self, key: str) -> None:
        if not self.try_take(key):
            detail = f"too many {self._what}: the limit is {self._rate:g} a second"
            raise Error(Code.TOO_MANY_REQUESTS, detail, retry_after=1 / self._rate)

    def give_back(self, key: str) -> None:
        self._full_at[key] = self._full_at.get(key, 0) - 1 / self._rate


class Limits:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        def requests(rate: float) -> Buckets:
            return Buckets("requests", rate, rate * BURST_SECONDS, clock)

        self._callers, self._agents = requests(settings.caller_rate), requests(settings.agent_rate)
        self._agents_ec2 = Buckets(
            "requests that call EC2", settings.agent_ec2_rate, AGENT_EC2_BURST, clock
        )
        # By address. A token that is looked up and found, or a login that STS accepts, is free.
        self.guesses = Buckets("unknown tokens or failed logins from this address", 10, 500, clock)
        self.logins = Buckets("logins by this instance", 0.1, 20, clock)
        self.recorded_refusals = Buckets("refusals", 0.2, 30, clock)
        self._most_waiting, self._all_waiting = settings.max_waiting, 0
        self._waiting: Counter[str | None] = Counter()

    def admit(self, caller: Caller) -> None:
        if caller.instance_id:
            self._agents.take(caller.instance_id)
        elif caller.token_id:
            self._callers.take(caller.token_id)

    def admit_to_ec2(self, caller: Caller) -> None:
        if caller.instance_id:
            self._agents_ec2.take(caller.instance_id)

    def start_waiting(self, caller: Caller) -> None:
        if caller.is_agent and self._waiting[caller.instance_id] >= AGENT_WAITING:
            raise _too_many_waiting(f"{AGENT_WAITING} requests of this instance")
        if self._all_waiting >= self._most_waiting:
            raise _too_many_waiting(f"{self._most_waiting} requests")
        self._all_waiting += 1
        self._waiting[caller.instance_id] += 1

    def stop_waiting(self, caller: Caller) -> None:
        self._all_waiting -= 1
        self._waiting[caller.instance_id] -= 1
        if not self._waiting[caller.instance_id]:
            del self._waiting[caller.instance_id]


def _too_many_waiting(which: str) -> Error:
    detail = f"{which} are being held open, which is the limit; try again, or send wait=0"
    return Error(Code.TOO_MANY_REQUESTS, detail)
