"""Carries service time (see clock.py) across restarts, and from the leader to the other replicas.

The database holds one mark: a service time, beside what two other clocks showed at that moment.
One is the reference clock, which is PostgreSQL's, or with SQLite the host's. The other is the
host's uptime, which nobody can set, but which means nothing after a reboot or on another host.

A process that starts works out the service time from the mark. After that the leader's clock is the
authority: the leader keeps setting new marks, and the other replicas follow them. No step of a wall
clock, the host's or PostgreSQL's, moves a running replica's clock.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass

import structlog
from sqlalchemy import func, select, text

from attachsvc.common.events import SERVICE
from attachsvc.service.clock import Clock
from attachsvc.service.core.attachment.steps import Rules, change
from attachsvc.service.core.downtime import Downtime, postpone_job, postpone_record
from attachsvc.service.store import schema
from attachsvc.service.store.attachment import attachments
from attachsvc.service.store.job import jobs
from attachsvc.service.store.operation import loaded_copy, meta, watching
from attachsvc.service.store.transaction import Transaction

log = structlog.get_logger()

_KEY = "clock"
_TOLERATED_SKEW = 0.05
_LEAST_STEP_BACK = 1.0  # between two marks; less may be the skew between two leaders
_POSTGRES_TIME = text("SELECT extract(epoch FROM clock_timestamp())::float8")
NEEDS = (meta.VALUES.of(_KEY), *watching.NEEDS_TO_RENEW)


@dataclass(frozen=True, slots=True)
class Mark:
    at: float
    reference: float
    boot_id: str | None
    uptime: float

    def time_at(self, reference: float) -> float:
        """The service time by the reference clock, if that has not been stepped since."""
        return self.at + reference - self.reference


def reference_time(tx: Transaction, clock: Clock) -> float:
    return float(tx.run(_POSTGRES_TIME).scalar_one()) if tx.on_postgres else clock.wall()


def last_mark(tx: Transaction) -> Mark | None:
    stored = meta.get(tx, _KEY)
    return stored and Mark(stored["at"], stored["reference"], stored["boot_id"], stored["uptime"])


def set_mark(tx: Transaction, clock: Clock, reference: float) -> None:
    meta.put(tx, _KEY, asdict(Mark(clock.now(), reference, clock.boot_id, clock.ticks())))


def resume(tx: Transaction, clock: Clock, reference: float) -> float:
    """Set a new process's clock, and `tx` with it, to no earlier than what is stored.

    Returns how many seconds since the last mark were taken on the reference clock's word alone.
    They may have passed, or that clock may have been stepped forward.
    """
    mark, unproven = last_mark(tx), 0.0
    if mark is None:
        now = max(reference, _latest_stored(tx))
    elif clock.boot_id and clock.boot_id == mark.boot_id and clock.ticks() >= mark.uptime:
        now = mark.at + clock.ticks() - mark.uptime
    else:
        now = max(mark.at, mark.time_at(reference))
        unproven = now - mark.at
    clock.set(now)
    tx.now, tx.wall_offset = now, clock.wall_offset
    return unproven


def resume_for_command(tx: Transaction) -> None:
    """Put `tx` on service time, for a command that opens the database beside the service."""
    clock = Clock.of_this_host()
    resume(tx, clock, reference_time(tx, clock))


def _latest_stored(tx: Transaction) -> float:
    """The latest time in a database that has no mark, as one that release 0.1.0 wrote."""
    columns = (schema.events.c.at, schema.attachments.c.updated_at)
    times = [tx.run(select(func.max(each))).scalar() or 0 for each in columns]
    bodies = tx.run(select(schema.instances.c.body)).scalars()
    return float(max(*times, *(json.loads(each).get("observed_at", 0) for each in bodies)))


class Timekeeper:
    """Keeps a running replica's clock on the service time that the database is in.

    Its methods run inside the transaction that takes or renews the lease, but for `confirm`.
    """

    def __init__(
        self, clock: Clock, rules: Rules, reference: Callable[[Transaction], float]
    ) -> None:
        self._clock, self._rules, self._reference = clock, rules, reference
        self._started = False
        self._mark: Mark | None = None
        self._confirmed: Mark | None = None  # the last mark seen by a transaction that committed
        self._unproven = 0.0  # what `resume` returned, until there is a newer mark
        self._skew = 0.0

    def catch_up(self, tx: Transaction) -> None:
        """Set the clock by the stored mark, and notice if the database may have been put back."""
        mark, clock = last_mark(tx), self._clock
        # A copy in which a running replica misses nothing is whole, as by logical replication.
        loaded = watching.renew_stamp(tx) and (not self._started or self._has_gone_back(mark))
        if not self._started:
            self._unproven = resume(tx, clock, self._reference(tx))
            self._started = True
            if mark is None:  # the history has just been begun, by the host's clock
                meta.note_unproven(tx, max(0, tx.now - meta.history_from(tx)), anew=True)
            elif self._unproven:
                meta.note_unproven(tx, self._unproven)
        elif mark and mark != self._mark:
            self._unproven = 0
            if mark.at > clock.now():  # this machine has been paused
                clock.set(mark.at)
                tx.now = mark.at
            self._follow(tx, mark)
        if why := "the database was loaded from a copy" if loaded else self._why_behind(tx, mark):
            watching.start_anew(tx, why)
        if loaded:
            loaded_copy.drop_requests_and_pause(tx, SERVICE)
        self._mark = mark

    def confirm(self) -> None:
        """Note that the transaction has committed. Until then, what it noticed is noticed again."""
        self._confirmed = self._mark or self._confirmed

    def postpone_waits(self, tx: Transaction) -> None:
        """Put off the waits that ran into an unproven downtime. The leader then sets a new mark."""
        if not (self._mark and self._unproven):
            return
        downtime, settle_time = Downtime(self._mark.at, self._unproven), self._rules.settle_time
        longest_wait = self._rules.watch_time + settle_time
        for record in attachments.changed_since(tx, downtime.since - longest_wait):
            if (later_record := postpone_record(record, downtime, settle_time)) != record:
                attachments.apply(tx, change(later_record))
        for job in jobs.running(tx):
            if (later_job := postpone_job(job, downtime, settle_time)) != job:
                jobs.save(tx, later_job, job)

    def _has_gone_back(self, mark: Mark | None) -> bool:
        return bool(mark and self._confirmed and mark.at < self._confirmed.at - _LEAST_STEP_BACK)

    def _why_behind(self, tx: Transaction, mark: Mark | None) -> str | None:
        if self._has_gone_back(mark):
            return "the database has gone back to an earlier moment"
        if mark and tx.now - max(mark.at, watching.watched_from(tx)) > watching.LONGEST_GAP:
            return f"the database is {(tx.now - mark.at) / 60:.0f} minutes behind"
        return None

    def _follow(self, tx: Transaction, mark: Mark) -> None:
        """Set the clock to the leader's, if the two hosts have drifted apart."""
        before = self._clock.now()
        theirs = mark.time_at(self._reference(tx))
        skew = theirs - min(max(theirs, before), self._clock.now())
        # A step of the reference clock shows against one mark only, and drift against every one.
        if abs(skew) > _TOLERATED_SKEW > abs(skew - self._skew) and self._skew:
            log.info("clock_set_to_leader", by_seconds=round(skew, 3))
            self._clock.set(self._clock.now() + skew)
            tx.now, skew = tx.now + skew, 0
        self._skew = skew
