"""Keeps a job's safety waits whole across a gap that may be a step of the clock, and not time."""

from dataclasses import replace

from attachsvc.core.attachment.downtime import postponed
from attachsvc.core.volume.jobs.job import Job


def with_waits_postponed(job: Job, since: float, gap: float, settle_time: float) -> Job:
    def later(moment: float) -> float:
        return postponed(moment, settle_time, since, gap)

    attempt = job.attempt and replace(
        job.attempt,
        sent_at=later(job.attempt.sent_at),
        ended_at=later(job.attempt.ended_at),
        may_land_until=later(job.attempt.may_land_until),
    )
    return replace(
        job,
        attempt=attempt,
        free_since=job.free_since and later(job.free_since),
        captures=tuple(replace(each, taken_at=later(each.taken_at)) for each in job.captures),
        creations=tuple(replace(each, exists_at=later(each.exists_at)) for each in job.creations),
    )
