"""Carries service time (see clock.py) across restarts, and from the leader to the other replicas.

The database holds one mark: a service time, beside what two other clocks showed at that moment.
One is the reference clock, which is PostgreSQL's, or with SQLite the host's. The other is the
host's uptime, which nobody can set, but which means nothing after a reboot or on another host.
"""

import json
from dataclasses import asdict, dataclass

from sqlalchemy import func, select, text

from attachsvc.clock import Clock
from attachsvc.store import meta, schema
from attachsvc.store.transaction import Transaction

_KEY = "clock"
_POSTGRES_TIME = text("SELECT extract(epoch FROM clock_timestamp())::float8")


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
    clock = Clock.of_this_host()
    resume(tx, clock, reference_time(tx, clock))


def _latest_stored(tx: Transaction) -> float:
    """Release 0.1 left no mark."""
    columns = (schema.events.c.at, schema.attachments.c.updated_at)
    times = [tx.run(select(func.max(each))).scalar() or 0 for each in columns]
    bodies = tx.run(select(schema.instances.c.body)).scalars()
    return float(max(*times, *(json.loads(each).get("observed_at", 0) for each in bodies)))
