"""Time, and the truth at every moment of it."""

import functools
import heapq
import itertools
import math
import threading
from bisect import bisect_right
from collections import Counter
from dataclasses import replace

MAX_VERSIONS = 4096  # of one instance or volume
MAX_RECORDS = 100_000  # calls, transitions, violations


def current(method):
    """Run the method under the lock, after everything that is due."""

    @functools.wraps(method)
    def wrapper(self, *arguments, **options):
        with self._lock:
            if self._entered:  # a hook or a happening: time stands still
                return method(self, *arguments, **options)
            self._entered = True
            try:
                self._run_until(self.now())
                return method(self, *arguments, **options)
            finally:
                self._entered = False

    return wrapper


def keep(records, record):
    records.append(record)
    if len(records) > MAX_RECORDS:
        del records[: MAX_RECORDS // 2]


class Timeline:
    """The versions of one instance or volume. None stands for not existing."""

    __slots__ = ("place", "times", "versions")

    def __init__(self, place, first):
        self.place, self.times, self.versions = place, [-math.inf], [first]

    def at(self, moment):
        if moment is None or moment >= self.times[-1]:
            return self.versions[-1]
        if moment < self.times[0]:
            raise LookupError(f"only the last {MAX_VERSIONS // 2} versions are sure to be kept")
        return self.versions[bisect_right(self.times, moment) - 1]

    def add(self, moment, version):
        self.times.append(moment)
        self.versions.append(version)
        if len(self.times) > MAX_VERSIONS:
            del self.times[: MAX_VERSIONS // 2], self.versions[: MAX_VERSIONS // 2]

    def always_had(self, attachment):
        self.versions = [
            each and replace(each, attachments=(*each.attachments, attachment))
            for each in self.versions
        ]


class History:
    def __init__(self, now):
        self.now = now
        self._time = now()
        self._lock = threading.RLock()
        self._entered = False
        self._due = []
        self._serials = itertools.count()
        self._timelines = {}
        self._listed = {"i": [], "vol": [], "snap": [], "mod": []}
        self._calls, self._transitions, self._violations = [], [], []
        self._counts = Counter()

    @current
    def advance(self, to=-math.inf):
        """Apply what is due. `to` covers a sleep that ended a rounding error early."""
        self._run_until(to)

    @current
    def after(self, seconds, function, *arguments):
        """Run `function` that much later, and return that moment."""
        if seconds < math.inf:
            heapq.heappush(
                self._due, (self._time + seconds, next(self._serials), function, arguments)
            )
        return self._time + seconds

    def _run_until(self, moment):
        while self._due and self._due[0][0] <= max(moment, self._time):
            due, _, function, arguments = heapq.heappop(self._due)
            self._time = max(self._time, due)
            function(*arguments)
        self._time = max(self._time, moment)

    def _get(self, id, at=None):
        timeline = self._timelines.get(id)
        return timeline and timeline.at(at)

    def _pair(self, volume, instance, at=None):
        found = self._get(volume, at)
        return _on(found, instance)

    @current
    def instance(self, instance, at=None):
        """The instance with its state, tags and attachments, or None if it does not exist."""
        return self._get(instance, at)

    @current
    def volume(self, volume, at=None):
        return self._get(volume, at)

    @current
    def instance_state(self, instance, at=None):
        found = self._get(instance, at)
        return found and found.state

    @current
    def is_down(self, instance, at=None):
        """Terminated, gone, or stopped and not hibernated."""
        found = self._get(instance, at)
        if found is None:
            return True
        return found.state == "terminated" or (found.state == "stopped" and not found.hibernated)

    @current
    def is_provably_down(self, instance, at=None):
        """It is down, and what EC2 shows of it leaves no chance that it hibernated."""
        found = self._get(instance, at)
        if found is None or not self.is_down(instance, at):
            return False
        return found.state == "terminated" or not (found.can_hibernate and found.stop_code)

    @current
    def attachment(self, volume, instance, at=None):
        """The attachment in any state, or None."""
        return self._pair(volume, instance, at)

    @current
    def data_volumes(self, instance, at=None):
        """{device: volume} in any state, without the root."""
        found = self._get(instance, at)
        attachments = found.attachments if found else ()
        return {each.device: each.volume for each in attachments if each.device != found.root}

    @current
    def root_volume(self, instance, at=None):
        found = self._get(instance, at)
        return next((each.volume for each in found.attachments if each.device == found.root), None)

    @current
    def holders(self, volume, at=None):
        """The instances that have the volume in any state, oldest first."""
        found = self._get(volume, at)
        return [each.instance for each in found.attachments] if found else []

    @current
    def history(self, volume, instance):
        """[(since, attachment or None)] for every change of that pair, starting at -inf."""
        timeline, changes = self._timelines[volume], []
        for since, version in zip(timeline.times, timeline.versions, strict=True):
            attachment = _on(version, instance)
            if not changes or changes[-1][1] != attachment:
                changes.append((since, attachment))
        return changes

    @current
    def changed_at(self, id):
        """The moments at which the instance or the volume changed in any way."""
        return self._timelines[id].times[1:]

    @current
    def count(self, action, outcome=None):
        """Calls of that action ever made; `outcome` is "ok", "lost" or an error code."""
        return self._counts[action, outcome]

    @property
    @current
    def calls(self):
        return list(self._calls)

    @property
    @current
    def transitions(self):
        """The attaches and detaches that have ended, in that order."""
        return list(self._transitions)

    @property
    @current
    def violations(self):
        return list(self._violations)


def _on(volume, instance):
    for each in volume.attachments if volume else ():
        if each.instance == instance:
            return each
    return None
