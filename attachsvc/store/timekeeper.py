"""Keeps this replica's clock on the service time that the database's timestamps are in.

The leader's clock is the authority, and it leaves a mark with each renewal of its lease. No step
of a wall clock, the host's or PostgreSQL's, moves a running replica's clock.
"""

import structlog

from attachsvc.clock import Clock
from attachsvc.core.attachment.downtime import with_waits_postponed
from attachsvc.core.attachment.steps import Rules, change
from attachsvc.core.volume.jobs import downtime as job_downtime
from attachsvc.store import attachments, jobs, timeline, watching
from attachsvc.store.store import Store
from attachsvc.store.timeline import Mark
from attachsvc.store.transaction import Transaction

log = structlog.get_logger()

_TOLERATED_SKEW = 0.05
_LEAST_STEP_BACK = 1.0  # between two marks; less may be the skew between two leaders


class Timekeeper:
    """Its methods run inside the transaction that takes or renews the lease."""

    def __init__(self, store: Store, clock: Clock, rules: Rules) -> None:
        self._store, self._clock, self._rules = store, clock, rules
        self._started = False
        self._mark: Mark | None = None
        self._unproven = 0.0  # see timeline.resume; it stands until there is a newer mark
        self._skew = 0.0

    def catch_up(self, tx: Transaction) -> None:
        mark, clock = timeline.last_mark(tx), self._clock
        loaded = not self._started and watching.renew_stamp(tx)
        if not self._started:
            self._unproven = timeline.resume(tx, clock, self._store.reference_time(tx))
            self._started = True
        elif mark and mark != self._mark:
            self._unproven = 0
            if mark.at > clock.now():  # this machine has been paused
                clock.set(mark.at)
                tx.now = mark.at
            self._follow(tx, mark)
        if why := "the database was loaded from a copy" if loaded else self._why_behind(tx, mark):
            watching.start_anew(tx, why)
        self._mark = mark

    def lead(self, tx: Transaction) -> None:
        if self._mark and self._unproven:
            self._postpone_waits(tx, self._mark.at)
        self._store.mark_time(tx)

    def _why_behind(self, tx: Transaction, mark: Mark | None) -> str | None:
        if mark and self._mark and mark.at < self._mark.at - _LEAST_STEP_BACK:
            return "the database has gone back to an earlier moment"
        if mark and tx.now - max(mark.at, watching.watched_from(tx)) > watching.LONGEST_GAP:
            return f"the database is {(tx.now - mark.at) / 60:.0f} minutes behind"
        return None

    def _follow(self, tx: Transaction, mark: Mark) -> None:
        """Take out the drift between two hosts."""
        before = self._clock.now()
        theirs = mark.time_at(self._store.reference_time(tx))
        skew = theirs - min(max(theirs, before), self._clock.now())
        # A step of the reference clock shows against one mark only, and drift against every one.
        if abs(skew) > _TOLERATED_SKEW > abs(skew - self._skew) and self._skew:
            log.info("clock_set_to_leader", by_seconds=round(skew, 3))
            self._clock.set(self._clock.now() + skew)
            tx.now, skew = tx.now + skew, 0
        self._skew = skew

    def _postpone_waits(self, tx: Transaction, since: float) -> None:
        rules = self._rules
        for record in attachments.changed_since(tx, since - rules.watch_time - rules.settle_time):
            postponed = with_waits_postponed(record, since, self._unproven, rules.settle_time)
            if postponed != record:
                attachments.apply(tx, change(postponed))
        for job in jobs.running(tx):
            later = job_downtime.with_waits_postponed(job, since, self._unproven, rules.settle_time)
            if later != job:
                jobs.save(tx, later, job)
