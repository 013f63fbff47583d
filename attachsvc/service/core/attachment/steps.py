"""What the planner of attachments is given, and the changes that it can answer with."""

from dataclasses import dataclass, field, replace

from attachsvc.common.errors import Problem
from attachsvc.common.events import Event, Kind
from attachsvc.common.letters import DeviceNames, LetterHistory
from attachsvc.service.core import reads
from attachsvc.service.core.attachment.events import event_on, failure_on
from attachsvc.service.core.attachment.instance import Instance
from attachsvc.service.core.attachment.record import Phase, Record
from attachsvc.service.core.observation import (
    ObservedAttachment,
    ObservedInstance,
    ObservedVolume,
    Read,
    attachment_in,
)
from attachsvc.service.core.planning import is_fresh
from attachsvc.service.core.reads import Observation
from attachsvc.service.core.steps import GUARD_AGE, PAUSED, Done, Look, Send, Wait


@dataclass(frozen=True, slots=True)
class Rules:
    """The settings and constants that all planners go by. Times are in seconds."""

    settle_time: float
    attach_timeout: float
    detach_timeout: float
    queue_timeout: float
    stuck_letters: int = 3
    watch_time: float = 15 * 60  # how long a call that got no answer is expected to be able to land
    lease_term: float = 6.0  # how long a leader that has gone silent keeps the lease
    lapse_time: float = 180.0  # how long a waiting claim stands although nobody asks after it
    names: DeviceNames = field(default_factory=DeviceNames)


@dataclass(frozen=True, slots=True)
class StoredState:
    """One record, and all else in the store that bears on it."""

    record: Record
    instance: Instance
    neighbours: tuple[Record, ...] = ()  # other volumes on this instance
    siblings: tuple[Record, ...] = ()  # this volume on other instances
    paused: bool = False
    # Why the volume may not be attached. It is looked up only while an attach is asked for.
    bar: Problem | None = None
    running_jobs: frozenset[str] = frozenset()  # their ids, and likewise only then
    # Since when a claim of the taker has been freeing the volume, if the detach is a takeover's.
    claimed_by_taker_at: float | None = None
    watched_from: float = 0  # the database may lack what happened before this

    @property
    def mounted(self) -> bool:
        """Whether the agent has mounted the volume, or has seen something else holding its disk."""
        return self.instance.report.in_use(self.record.volume_id)

    @property
    def attach_is_outdated(self) -> bool:
        """Whether the pending attach is from before a gap, so that no call may be sent for it.

        A database that was put back may lack that it was withdrawn, or that its claim would now
        choose another volume.
        """
        asked = self.record.asked if self.record.attach else None
        return asked is not None and asked.at < self.watched_from

    @property
    def detach_is_outdated(self) -> bool:
        """Whether the pending detach is from before a gap, and EC2 is not known to have begun it.

        A database that was put back may lack that it was given up, and the volume be in use again.
        No read tells whether a detach was forced, so a forced one never counts as begun.
        """
        record, request = self.record, self.record.detach
        if request is None or request.at >= self.watched_from:
            return False
        return request.force or not (record.phase is Phase.DETACHING and record.landed)

    def sibling(self, instance_id: str | None) -> Record | None:
        return next((each for each in self.siblings if each.instance_id == instance_id), None)


@dataclass(frozen=True, slots=True)
class Change:
    """Store this, then plan again. It may hold the record itself and its siblings."""

    records: tuple[Record, ...]
    events: tuple[Event, ...] = ()
    letters: LetterHistory | None = None
    foreign: bool = False  # the volume was seen attached by others

    def __add__(self, later: "Change") -> "Change":
        by_pair = {each.pair: each for each in (*self.records, *later.records)}
        return Change(
            tuple(by_pair.values()),
            self.events + later.events,
            later.letters or self.letters,
            self.foreign or later.foreign,
        )


Step = Change | Look | Wait | Send[Change] | Done


@dataclass(frozen=True, slots=True)
class PlanInput:
    """All that one pass of the planner knows: the store, the latest reads and the time."""

    stored: StoredState
    seen: Observation
    now: float
    rules: Rules
    # What must come before an attach, while the store may not know that the volume was replaced.
    lineage_check: Look | Wait | None = None

    @property
    def record(self) -> Record:
        return self.stored.record

    @property
    def read(self) -> Read[ObservedVolume]:
        """The read of the volume. The planner looks no further until it has one."""
        read = self.seen.volume(self.record.volume_id)
        assert read is not None
        return read

    @property
    def shown(self) -> ObservedAttachment | None:
        """The volume's attachment to this instance, be it the record's or an earlier or later."""
        return attachment_in(self.read, self.record.instance_id)

    @property
    def unsettled(self) -> bool:
        """Whether the read may predate a change to this volume that we saw finish."""
        return any(self.read.at < each.settled_at for each in (self.record, *self.stored.siblings))

    @property
    def any_instance(self) -> ObservedInstance | None:
        """The instance in a read of any age, for what never changes about it."""
        read = self.seen.instance(self.record.instance_id)
        return (read and read.value) or self.stored.instance.observed

    def instance(self, instance_id: str, age: float = GUARD_AGE) -> Read[ObservedInstance] | None:
        """A recent read of the instance that was made for this request, if there is one."""
        read = self.seen.instance(instance_id)
        fresh = is_fresh(read, since=self.record.fresh_after, now=self.now, age=age)
        return read if fresh else None

    def hold(self) -> Wait | Look | None:
        """What, if anything, stands between a call that is due and its sending."""
        if self.stored.paused:
            return Wait(PAUSED)
        if self.now < self.record.retry_at:
            reason = self.record.waiting_for or "EC2 did not take the call; trying again"
            return Wait(reason, until=self.record.retry_at)
        too_old = self.now - self.read.ended_at > GUARD_AGE
        return Look(reads.volumes(self.record.volume_id)) if too_old else None


def change(record: Record, *events: Event) -> Change:
    return Change((record,), events)


def fail_attach(record: Record, problem: Problem) -> Change:
    """End the pending attach with this problem, and free any letter that it had reserved."""
    assert record.attach is not None
    event = failure_on(record, problem, record.attach.actor)
    failed = replace(record.answering(record.attach.number, problem), attach=None, error=problem)
    if record.phase is Phase.RESERVED:
        failed = failed.entering(Phase.APART)
    return change(failed if failed.occupies_slot else replace(failed, device=None), event)


def quarantine(given: PlanInput, reason: str) -> Change:
    """Have the record's letter avoided on its instance from now on."""
    letter = given.record.letter
    if letter is None:
        return Change(())
    letters = given.stored.instance.letters.quarantined(letter, reason, given.now)
    return Change((), (event_on(given.record, Kind.QUARANTINED, reason),), letters)
