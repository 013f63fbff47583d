"""Where a claim stands, and waiting for it as it goes from a job or one volume to the next."""

from attachsvc import wire
from attachsvc.control import present
from attachsvc.control.dependencies import Dependencies
from attachsvc.control.requests.attachments import Attachments, Failed
from attachsvc.control.requests.jobs.accepting import Jobs
from attachsvc.core.attachment.record import Record
from attachsvc.core.errors import Code, Error, Problem
from attachsvc.core.volume import refusals
from attachsvc.core.volume.jobs.job import Claimant, Job, JobState
from attachsvc.store import claims as stored_claims
from attachsvc.store import jobs
from attachsvc.store.topics import instance_topic


class Following:
    def __init__(self, deps: Dependencies, requests: Attachments, job_requests: Jobs) -> None:
        self._deps, self._store, self._clock = deps, deps.store, deps.clock
        self._requests, self._jobs = requests, job_requests

    async def get(self, instance_id: str, name: str, wait: float) -> wire.Attachment:
        deadline = self._clock.now() + wait
        records, job = await self.records_and_job(instance_id, name)
        if job and is_the_latest(job, name, records):
            job = await self._jobs.until_ended(job, deadline)
            if job.state is not JobState.DONE or not claimant_of(job):
                return present.claim_with_job(job)
        return await self._attachment(instance_id, name, deadline)

    async def _attachment(self, instance_id: str, name: str, deadline: float) -> wire.Attachment:
        changes = self._store.changes
        with changes.watch(instance_topic(instance_id)) as watch:
            record = await self.find(instance_id, name)
            while True:
                if not self._is_moving_on(record):
                    left = max(0, deadline - self._clock.now())
                    found = await self._requests.get(record.pair, left)
                    if found.error is None:
                        return found
                elif changes.closing or not await watch.wait(deadline - self._clock.now()):
                    return _looking_for_another(record)
                else:
                    found = None
                before, record = record, await self.find(instance_id, name)
                if found and record == before:
                    return found

    async def outcome(
        self,
        instance_id: str,
        name: str,
        deadline: float,
        held: Record | Job,
        failed: Failed | None = None,
    ) -> wire.Attachment:
        """The answer to a request that waits for a job, or that may go on to other volumes.

        `held` is what the request had last, and `failed` how its attach ended. Another request for
        the same pair can take the claim off its record, which leaves no record, or an older one.
        """
        detail = f"a later request for its volume has taken the place of the claim {name}"
        overtaken = failed or Failed(held.error or Problem(Code.SUPERSEDED, detail))
        try:
            found = await self.get(instance_id, name, max(0, deadline - self._clock.now()))
        except Error as error:
            if error.code != Code.ATTACHMENT_NOT_FOUND:
                raise
            raise overtaken from None
        ended = found.error is not None or found.desired != "attached"
        if found.claim != name or (ended and found.updated_at < present.moment(held.updated_at)):
            raise overtaken
        if found.error:
            fields = found.error.model_dump(include={"holder", "aws_code", "aws_request_id"})
            raise Failed(Problem(found.error.code, found.error.detail, **fields))
        if found.desired != "attached":
            raise Failed(Problem(Code.SUPERSEDED, f"the claim {name} was released"))
        return found

    async def find(self, instance_id: str, name: str) -> Record:
        """The claim's record, or the last one that it had."""
        records = await self.records(instance_id)
        if named := [each for each in records if each.claim and each.claim.name == name]:
            return max(named, key=lambda each: (each.live_claim is not None, each.updated_at))
        raise Error(Code.ATTACHMENT_NOT_FOUND, f"{instance_id} has no claim named {name}")

    async def records(self, instance_id: str) -> list[Record]:
        """Every request starts here, and from then on takes its turns in its instance's group."""
        self._deps.observer.directory.work_for(instance_id)
        return await self._store.read(lambda tx: stored_claims.of_instance(tx, instance_id))

    async def records_and_job(self, instance_id: str, name: str) -> tuple[list[Record], Job | None]:
        """In one transaction, since a job ends in the write that gives the claim its record."""
        self._deps.observer.directory.work_for(instance_id, name)
        return await self._store.read(
            lambda tx: (
                stored_claims.of_instance(tx, instance_id),
                jobs.latest_of_claim(tx, instance_id, name),
            )
        )

    def moving_on(self, name: str, records: list[Record]) -> Record | None:
        named = (each for each in records if each.claim and each.claim.name == name)
        return next(filter(self._is_moving_on, named), None)

    def _is_moving_on(self, record: Record) -> bool:
        return refusals.is_moving_on(record, self._clock.now(), self._deps.rules.queue_timeout)


def claimant_of(job: Job) -> Claimant | None:
    return job.claimant if job.claimant and not job.claimant.withdrawn else None


def standing(job: Job | None) -> Job | None:
    return job if job and job.running and claimant_of(job) else None


def is_the_latest(job: Job, name: str, records: list[Record]) -> bool:
    """Whether the job, and no record, is the last word on the claim."""
    if standing(job):
        return True
    named = (each for each in records if each.claim and each.claim.name == name)
    later = any(each.live_claim or each.updated_at >= job.updated_at for each in named)
    return not later and (job.state is not JobState.DONE or claimant_of(job) is None)


def _looking_for_another(failed: Record) -> wire.Attachment:
    reason = f"another volume, since this one failed: {failed.error and failed.error.detail}"
    unfinished = {"state": "attaching", "desired": "attached", "waiting_for": reason, "error": None}
    return present.attachment(failed).model_copy(update=unfinished)
