"""What can go wrong, scripted for the next calls or left to chance."""

import math
import random
from collections import defaultdict, deque
from dataclasses import dataclass

MUTATIONS = ("AttachVolume", "DetachVolume")
VOLUME_CALLS = (
    "CreateVolume",
    "DeleteVolume",
    "ModifyVolume",
    "CreateSnapshot",
    "CreateSnapshots",
    "DeleteSnapshot",
)
WRITES = MUTATIONS + VOLUME_CALLS
DESCRIBES = (
    "DescribeInstances",
    "DescribeVolumes",
    "DescribeInstanceTypes",
    "DescribeSnapshots",
    "DescribeVolumesModifications",
)
CALL_FAULTS = (
    "lose_call",
    "fail_before",
    "throttle",
    "land_late",
    "lose_reply",
    "fail_after",
    "garble_reply",
)
ATTACH_FAULTS = ("hang_attach", "undo_attach")
CHANCES = frozenset(
    (*CALL_FAULTS, *ATTACH_FAULTS, "vanish", "spoil_snapshot", "short_page", "empty_page")
)


@dataclass(slots=True)
class Bucket:
    burst: float
    rate: float
    spent: float = 0
    at: float = 0

    def take(self, now):
        if self.spent:
            self.spent = max(0, self.spent - (now - self.at) * self.rate)
        self.at = now
        if self.spent + 1 > self.burst + 1e-6:
            return False
        self.spent += 1
        return True


class Faults:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self.attach_seconds = self.detach_seconds = (1, 4)
        self.create_seconds = self.modify_seconds = self.delete_seconds = (1, 4)
        self.snapshot_seconds, self.optimize_seconds = (20, 60), 600
        self.zones = {f"us-east-1{letter}" for letter in "abcdef"}
        self.volume_quota = math.inf  # of those that calls created
        self.rate_quota = 5000  # MiB/s, of the volumes that are being initialized
        self.required_tags = set()  # keys without which the account denies any creation
        self.late_seconds = (1, 30)  # for calls that land late by chance
        self.when_full = "refuse"  # or "hang"
        self.second_spelling = "refuse"  # or "hang": sdf beside xvdf
        self.detach_checks_device = True
        self.detached_lingers = 0  # seconds for which DescribeVolumes still lists `detached`
        self.device_names = None  # a compatible cloud's legal names, instead of EC2's
        self.page_limit = None  # items in a page, whatever MaxResults says
        self.clock_skew = 0  # seconds by which the Date header is ahead
        self.buckets = {action: Bucket(50, 5) for action in MUTATIONS}
        self.buckets |= {action: Bucket(100, 5) for action in VOLUME_CALLS}
        self.buckets["ModifyVolume"] = Bucket(50, 5)
        for action in DESCRIBES:
            self.buckets |= {action: Bucket(100, 20), f"{action} unfiltered": Bucket(50, 10)}
        self._times = {}
        self._end_faults()

    def _end_faults(self):
        self.chances = {}
        self.outage = False
        self.disrupted_zones = set()
        self.disruption = "503"  # or "silent"
        self.denied = set()
        self.full_zones = set()  # they lack the capacity for a new volume
        self.shows_after = 0  # seconds for which no read shows what a call has created
        self.revoked_keys, self.unusable_keys = set(), set()
        self._lags = {}
        self._scripts = defaultdict(deque)

    def set_times(self, volume, *, attach=None, detach=None):
        """This volume's own transition times: a number, a range, or math.inf for never."""
        self._times[volume, "attach"], self._times[volume, "detach"] = attach, detach

    def set_bucket(self, action, burst, rate):
        self.buckets[action] = Bucket(burst, rate)

    def lag_reads(self, seconds, *, at_least=0, action=None):
        """Each read, of one Describe or both, shows a moment `at_least` to `seconds` ago."""
        for each in (action,) if action else DESCRIBES:
            self._lags[each] = (at_least, seconds)

    def lose_call(self, action, times=1):
        self._script(action, times, "lose_call")

    def fail_before(self, action, times=1):
        self._script(action, times, "fail_before")

    def throttle(self, action, times=1):
        self._script(action, times, "throttle")

    def refuse(self, action, code, times=1, message="The request was refused."):
        self._script(action, times, "refuse", (code, message))

    def land_late(self, action, seconds, times=1):
        self._script(action, times, "land_late", seconds)

    def lose_reply(self, action, times=1):
        self._script(action, times, "lose_reply")

    def fail_after(self, action, times=1):
        self._script(action, times, "fail_after")

    def garble_reply(self, action, times=1):
        self._script(action, times, "garble_reply")

    def let_through(self, action, times=1):
        """Put calls without a fault before those that are scripted next."""
        self._script(action, times, None)

    def hang_attach(self, times=1):
        self._scripts["attach"].extend([("hang_attach", None)] * times)

    def undo_attach(self, times=1):
        self._scripts["attach"].extend([("undo_attach", None)] * times)

    def vanish_when_created(self, times=1):
        self._scripts["create"].extend([("vanish", None)] * times)

    def spoil_snapshot(self, times=1):
        self._scripts["snapshot"].extend([("spoil_snapshot", None)] * times)

    def _script(self, action, times, fault, detail=None):
        if action not in WRITES + DESCRIBES:
            raise ValueError(f"{action!r} is not an action of the simulator")
        self._scripts[action].extend([(fault, detail)] * times)

    def _next_fault(self, script, possible):
        if self._scripts.get(script):
            return self._scripts[script].popleft()
        if not self.chances:
            return None, None
        if not CHANCES.issuperset(self.chances):
            raise ValueError(f"chances may only name {sorted(CHANCES)}")
        return next(filter(self._happens, possible), None), None

    def _happens(self, fault):
        return fault in self.chances and self._random.random() < self.chances[fault]

    def _draw(self, seconds):
        return self._random.uniform(*seconds) if isinstance(seconds, tuple | list) else seconds

    def _seconds(self, kind, volume):
        own = self._times.get((volume, kind))
        return self._draw(getattr(self, f"{kind}_seconds") if own is None else own)
