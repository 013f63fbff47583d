"""Accepting jobs of any kind, waiting for them, cancelling and listing them."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from attachsvc import wire
from attachsvc.common.access import Caller
from attachsvc.common.errors import Code, Error, error_of
from attachsvc.common.events import Kind
from attachsvc.service.control import present
from attachsvc.service.control.admission import FOR_LIVE_COPIES_ONLY, accept_job
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.control.engine.answers import wait_for_end
from attachsvc.service.control.requests.refusals import Failed, require_admin
from attachsvc.service.core import reads
from attachsvc.service.core.claim.claim import CancelledJob
from attachsvc.service.core.claim.searches import volumes_in
from attachsvc.service.core.dataset.known_volume import KnownVolume, replaced_problem
from attachsvc.service.core.dataset.unswept import COPIES
from attachsvc.service.core.job import cancelling
from attachsvc.service.core.job.job import Job, JobKind
from attachsvc.service.core.job.steps import event_on_job
from attachsvc.service.store.claim import claims
from attachsvc.service.store.dataset import lineage
from attachsvc.service.store.job import jobs
from attachsvc.service.store.operation import watching
from attachsvc.service.store.topics import job_topic
from attachsvc.service.store.transaction import Transaction

MOST_KEYS = 100  # Idempotency-Keys of one job
_FOR_ADMINS = (JobKind.RESTORE, JobKind.DELETE, JobKind.DELETE_SNAPSHOT)


@dataclass(frozen=True, slots=True)
class JobRequest:
    """Who asks, and what tells a repeat of the request from another one."""

    actor: str
    wait: float
    reason: str | None = None
    idempotency_key: str | None = None


class Jobs:
    def __init__(self, deps: Dependencies, is_swept: Callable[[], bool]) -> None:
        self._deps, self._store, self._clock = deps, deps.store, deps.clock
        self._is_swept = is_swept

    async def run(
        self, request: JobRequest, what: str, draft: Callable[[], Awaitable[Job]]
    ) -> wire.Job:
        """Accept a request for a job, and wait for the job's end.

        `what` spells the request out. `draft` reads EC2 and makes the job, unless it exists.
        """
        deadline = self._clock.now() + request.wait
        digest = hashlib.sha256(what.encode()).hexdigest()[:32]
        key = request.idempotency_key and f"{request.actor}\n{request.idempotency_key}"
        job = await self._store.read(lambda tx: _repeated(tx, key, digest)) if key else None
        if job is None:
            drafted = await self._deps.observer.within_wait(request.wait, self._checked(draft))
            new = replace(drafted, reason=request.reason or None, request_digest=digest)
            job = await self._store.write(
                lambda tx: _repeated(tx, key, digest) or self._accept_under(tx, key, new)
            )
        job = await self.until_ended(job, deadline)
        if job.error and not job.running:
            raise Failed(replace(job.error, detail=f"{job.error.detail} ({job.id})", job_id=job.id))
        return present.job(job)

    async def _checked(self, draft: Callable[[], Awaitable[Job]]) -> Job:
        """The drafted job. Raises if EC2's tags tell of a later copy that the store may lack."""
        job = await draft()
        if job.kind not in FOR_LIVE_COPIES_ONLY or self._is_swept():
            return job
        targets = (*reads.volumes(*job.volume_ids), COPIES)
        shown = await asyncio.gather(*map(self._deps.observer.read, targets))
        volumes = {each.id: each for read in shown for each in volumes_in(read.value)}
        later = await self._store.read(lambda tx: lineage.replacements_among(tx, volumes.values()))
        for each in job.volume_ids:
            if problem := replaced_problem(KnownVolume(each, replaced_by=later.get(each))):
                raise error_of(problem)
        return job

    def _accept_under(self, tx: Transaction, key: str | None, new: Job) -> Job:
        """Accept the job and store its Idempotency-Key, even if it only joins a running one."""
        job = accept_job(self._deps, tx, new)
        if key:
            if jobs.count_keys(tx, job.id) >= MOST_KEYS:
                detail = f"{job.id} is doing this already, and has {MOST_KEYS} Idempotency-Keys"
                raise Error(Code.VOLUME_BUSY, f"{detail}, which is the limit; wait for that job")
            jobs.add_key(tx, job.id, key)
        return job

    async def until_ended(self, job: Job, deadline: float) -> Job:
        return await wait_for_end(
            self._deps,
            job_topic(job.id),
            job,
            load=lambda tx: jobs.get(tx, job.id) or job,
            needs=[jobs.BY_ID.of(job.id)],
            has_ended=lambda latest: not latest.running,
            deadline=deadline,
        )

    async def get(self, job_id: str, wait: float) -> wire.Job:
        deadline = self._clock.now() + wait
        job = await self._store.read(lambda tx: _stored(tx, job_id))
        return present.job(await self.until_ended(job, deadline))

    async def cancel(self, caller: Caller, job_id: str, reason: str, wait: float) -> wire.Job:
        """Have the job fail, and wait until it has undone what it had begun."""
        deadline = self._clock.now() + wait
        job = await self._store.write(lambda tx: _cancel(tx, caller, job_id, reason))
        return present.job(await self.until_ended(job, deadline))

    async def page(self, query: jobs.Query) -> wire.Page[wire.Job]:
        found = await self._store.read(lambda tx: jobs.page(tx, query))
        return wire.Page[wire.Job](
            items=[present.job(each) for each in found],
            next=found[-1].id if len(found) == query.limit else None,
        )


def _stored(tx: Transaction, job_id: str) -> Job:
    if (job := jobs.get(tx, job_id)) is None:
        detail = f"there is no job {job_id}; one that has ended is kept for event_retention"
        raise Error(Code.JOB_NOT_FOUND, detail)
    return job


def _cancel(tx: Transaction, caller: Caller, job_id: str, reason: str) -> Job:
    before = _stored(tx, job_id)
    if before.kind in _FOR_ADMINS and before.rule is None:
        require_admin(caller, f"cancel an admin's {before.kind}")
    job = cancelling.cancelled(before, caller.name, reason, watching.watched_from(tx))
    if job == before:
        return job
    event = event_on_job(job, Kind.JOB_CANCELLED, "asked to cancel it")
    tx.events.append(replace(event, actor=caller.name, reason=reason))
    claim = claims.get(tx, job.claim.instance_id, job.claim.name) if job.claim else None
    if claim and claim.job_id == job.id and not claim.released:
        claims.save(tx, replace(claim, cancelled=CancelledJob.of(job)), claim)
    return jobs.save(tx, job, before)


def _repeated(tx: Transaction, key: str | None, digest: str) -> Job | None:
    """The job that an earlier request with this key started. Raises if that asked for another."""
    job = jobs.by_key(tx, key) if key else None
    if job and job.request_digest != digest:
        detail = f"this Idempotency-Key was used for another request, whose job is {job.id}"
        raise Error(Code.INVALID_REQUEST, detail)
    return job
