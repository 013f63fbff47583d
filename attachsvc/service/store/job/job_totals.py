"""Jobs in numbers, for the status and the gauges."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Row, func, select

from attachsvc.service.core.job.job import Job, JobState
from attachsvc.service.store.job import jobs
from attachsvc.service.store.schema import jobs as table
from attachsvc.service.store.transaction import Transaction


class CountedJobs(NamedTuple):
    total: int
    first: list[Job]


def running(tx: Transaction, limit: int) -> CountedJobs:
    """How many jobs are running, and the oldest of them."""
    query = select(table.c.id, func.count().over()).where(table.c.state == JobState.RUNNING.value)
    return _counted(tx, tx.run(query.order_by(table.c.created_at).limit(limit)).all())


def failed_since(tx: Transaction, moment: float, limit: int) -> CountedJobs:
    """The latest failure first."""
    query = select(table.c.id, func.count().over()).where(
        table.c.state == JobState.FAILED.value, table.c.updated_at >= moment
    )
    return _counted(tx, tx.run(query.order_by(table.c.updated_at.desc()).limit(limit)).all())


def _counted(tx: Transaction, rows: Sequence[Row[str, int]]) -> CountedJobs:
    loaded = (jobs.get(tx, job_id) for job_id, _ in rows)
    return CountedJobs(rows[0][1] if rows else 0, [each for each in loaded if each])
