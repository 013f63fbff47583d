"""Makes and stores a job, whether a caller or one of a class's rules asks for it."""

from typing import Any

from attachsvc.common.errors import Code, Error, error_of
from attachsvc.service import fairness
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.core.attachment.takeover import in_use
from attachsvc.service.core.dataset.known_volume import busy_problem, replaced_problem
from attachsvc.service.core.job.job import Job, JobKind
from attachsvc.service.store.attachment import attachments
from attachsvc.service.store.dataset import known_volumes
from attachsvc.service.store.job import jobs
from attachsvc.service.store.transaction import Transaction

_FOR_LIVE_COPIES_ONLY = (JobKind.CHANGE, JobKind.MOVE, JobKind.RESTORE)


def new_job(deps: Dependencies, kind: JobKind, actor: str, **fields: Any) -> Job:
    return Job(deps.new_job_id(), kind, actor, deps.clock.now(), **fields)


def accept_job(deps: Dependencies, tx: Transaction, job: Job) -> Job:
    """Store the job, or return the running one that an identical request has started."""
    for volume_id, holder in jobs.holding(tx, job.volume_ids).items():
        if job.request_digest and holder.request_digest == job.request_digest:
            return holder
        raise error_of(busy_problem(volume_id, holder.id, holder.kind))
    if job.kind in _FOR_LIVE_COPIES_ONLY:
        for each in known_volumes.get_many(tx, job.volume_ids).values():
            if problem := replaced_problem(each):
                raise error_of(problem)
    for record in attachments.of_volumes(tx, job.volume_ids) if job.needs_detached else ():
        if record.attach:
            raise error_of(in_use(record.volume_id, record.instance_id))
    most, (in_all, in_group) = (
        deps.settings.max_unfinished,
        jobs.count_running(tx, job.group),
    )
    if not fairness.has_room(most, in_all=in_all, in_group=in_group):
        detail = f"{most} jobs are running, which is the limit"
        raise Error(Code.TOO_MANY_REQUESTS, detail, retry_after=5)
    return jobs.add(tx, job)
