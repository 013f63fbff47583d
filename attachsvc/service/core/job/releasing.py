"""Having a running workload stopped and its volumes detached, for a handover or a restore.

    preparing ──▶ asking the successor ──▶ asking the holder ──▶ detaching ──▶ detached
                   (only in a handover)

The holder's agent stops the workload, unmounts it and reports it free. Only then does the job ask
for the detach, which has guards of its own. So nothing is forced, and a job that fails before that
has changed nothing: its request ends, and the agent mounts and starts the workload again. From the
detach on, the dataset is kept for one instance, which `Job.kept_for` names.
"""

from dataclasses import replace

from attachsvc.common.agent_requests import AnswerState
from attachsvc.common.errors import Code, Error, Problem, problem_of
from attachsvc.common.events import Kind
from attachsvc.common.mounts import stop_command
from attachsvc.service.core.attachment.record import DetachRequest, Phase, Record
from attachsvc.service.core.attachment.requests import accept_detach
from attachsvc.service.core.attachment.steps import Change, StoredState
from attachsvc.service.core.dataset.tags import EARLY_TAG
from attachsvc.service.core.job import snapshotting
from attachsvc.service.core.job.job import Capture, Job
from attachsvc.service.core.job.release import Release, Stage
from attachsvc.service.core.job.steps import (
    BETWEEN_SNAPSHOTS,
    JobChange,
    JobInput,
    JobStep,
    event_on_job,
    fail,
)
from attachsvc.service.core.steps import IN_DOUBT, PAUSED, Wait

ANSWER_WITHIN = 20.0  # seconds; an agent hears of a request at once, and restarts in a few


def plan(given: JobInput) -> JobStep | None:
    """The next step in getting the job's volumes from their holder, or None once it has them."""
    if (release := given.job.release) is None:
        return None
    if release.stage is Stage.DETACHED and given.job.replaces:
        return None
    if given.stored.in_doubt:  # it may have ended long ago, and must not stop anything now
        return fail(given, Problem(Code.EXPIRED, f"{IN_DOUBT}; ask again"))
    if release.stage is Stage.DETACHED:
        return _await_successor(given, release)
    if release.stage is Stage.DETACHING:
        return _await_detaches(given, release)
    if problem := _holder_problem(given, release):
        return fail(given, problem)
    if step := _keep_a_successor(given, release):
        return step
    if release.stage is Stage.ASKING_HOLDER:
        return _await_holder(given, release)
    if release.stage is Stage.ASKING_SUCCESSOR:
        return _await_readiness(given, release)
    return _prepare(given, release)


def moments(job: Job, driven_since: float, queue_timeout: float) -> list[float]:
    """When the passing of time alone may change this stage's plan."""
    if job.release is None:
        return []
    since = job.release.since
    return [since, _answer_by(job.release, driven_since), since + queue_timeout]


def _answer_by(release: Release, driven_since: float) -> float:
    """When an agent that has not answered counts as silent.

    After a restart of the service, the agents first have to find it again.
    """
    return max(release.since, driven_since) + ANSWER_WITHIN


def _holder_problem(given: JobInput, release: Release) -> Problem | None:
    holder = given.stored.instances[release.holder_id]
    for record in _records(given, holder.id):
        if not record.holds_volume or record.leaving:
            return _failure(f"{record.volume_id} has left {holder.id} meanwhile")
    if holder.report.answers is None:
        return _failure(
            f"{holder.id} has no agent that takes requests, which needs `attachsvc agent run` of "
            "this release; stop the workload and release it there"
        )
    return _silent(holder.id) if holder.report.silent else None


def _keep_a_successor(given: JobInput, release: Release) -> JobChange | None:
    """Choose the successor anew at every pass, until the holder has been asked."""
    if (handover := release.handover) is None:
        return None
    found = given.stored.successors
    if release.has_asked_holder:
        if handover.successor_id in found.zones:
            return None
        why = found.objections.get(handover.successor_id, "it no longer waits")
        detail = f"{handover.successor_id} was to have it, but {why}"
        return fail(given, Problem(Code.NO_SUCCESSOR, detail))
    zone = given.job.creations[0].spec.zone if given.job.creations else handover.zone
    fit = (id for id, its in found.zones.items() if its == zone and id not in handover.passed_over)
    if (first := next(fit, None)) is None:
        return fail(given, found.refusal(handover.passed_over, f" in {zone}"))
    if first == handover.successor_id:
        return None
    release = replace(release, handover=replace(handover, successor_id=first))
    if release.stage is Stage.ASKING_SUCCESSOR:
        release = release.entering(Stage.PREPARING, given.now)
    return _change(given, release)


def _prepare(given: JobInput, release: Release) -> JobStep:
    """The next step while the workload still runs: early snapshots, and then the first request."""
    job = given.job
    if EARLY_TAG in (job.snapshot_tags or {}):
        return snapshotting.plan(given) or _after_early_snapshots(given, release)
    if given.now < release.since:
        return Wait("EC2 to allow the next snapshot, while the workload still runs")
    if not given.stored.paused:
        stage = Stage.ASKING_SUCCESSOR if release.handover else Stage.ASKING_HOLDER
        return _enter(given, release, stage)
    if given.now >= release.since + given.rules.queue_timeout:
        return fail(given, Problem(Code.EXPIRED, f"nothing was stopped, since {PAUSED}"))
    return Wait(PAUSED)


def _after_early_snapshots(given: JobInput, release: Release) -> JobChange:
    """Set the early snapshots aside, so that the job takes its own once the workload is stopped.

    Those then hold only what was written since, and so are quick.
    """
    job = given.job
    allowed_at = max(each.taken_at for each in job.captures) + BETWEEN_SNAPSHOTS
    return JobChange(
        replace(
            job,
            release=replace(release, since=max(given.now, allowed_at)),
            early_snapshot_ids=job.snapshot_ids,
            captures=tuple(Capture(each.volume_ids) for each in job.captures),
            snapshot_tags={k: v for k, v in (job.snapshot_tags or {}).items() if k != EARLY_TAG},
            snapshots_completed=False,
            creations=tuple(
                replace(each, spec=replace(each.spec, snapshot_id=None)) for each in job.creations
            ),
        )
    )


def _await_readiness(given: JobInput, release: Release) -> JobStep:
    """Wait until the successor's agent says that it is ready, or else pass it over.

    A waiting claim outlives its agent by minutes, so only an answer shows that it is there.
    """
    handover = release.handover
    assert handover is not None
    successor = handover.successor_id
    if given.stored.paused:
        return _change(given, release.entering(Stage.PREPARING, given.now))
    answer = given.answer_from(successor)
    takes_no_requests = given.stored.instances[successor].report.answers is None
    if takes_no_requests or (answer and answer.state == AnswerState.DONE):
        return _enter(given, release, Stage.ASKING_HOLDER)
    has_refused = answer and answer.state == AnswerState.FAILED
    if not has_refused and given.now < _answer_by(release, given.driven_since):
        return Wait(f"the agent on {successor} to say that it is ready")
    why = answer.reason if answer and has_refused else "its agent does not answer"
    handover = replace(handover, passed_over=handover.passed_over | {successor: why})
    return _change(given, replace(release, handover=handover).entering(Stage.PREPARING, given.now))


def _await_holder(given: JobInput, release: Release) -> JobStep:
    """Wait until the holder's agent has released the volumes, and then ask for their detaches."""
    holder, answer = given.stored.instances[release.holder_id], given.answer_from(release.holder_id)
    if given.stored.paused:  # the workload would be down for as long as the pause lasts
        return fail(given, _failure(f"the service was paused, so {holder.id} keeps the workload"))
    if answer is None:
        if given.now >= _answer_by(release, given.driven_since):
            return fail(given, _silent(holder.id))
        return Wait(f"the agent on {holder.id} to answer")
    if answer.state == AnswerState.FAILED:
        return fail(given, _failure(f"{holder.id} keeps the workload: {answer.reason}"))
    if answer.state != AnswerState.DONE:
        return Wait(f"the agent on {holder.id}" + (f": {answer.reason}" if answer.reason else ""))
    detaches, job = Change(()), given.job
    for record in _records(given, holder.id):
        request = DetachRequest(
            job.actor, reason=f"for the {job.kind} {job.id}", generation=record.generation
        )
        stored = StoredState(record, holder, watched_from=given.stored.watched_from)
        try:
            detaches += accept_detach(stored, request, given.now, looks_down=False)
        except Error as error:
            return fail(given, problem_of(error))
    return replace(_enter(given, release, Stage.DETACHING), attachments=detaches)


def _await_detaches(given: JobInput, release: Release) -> JobStep:
    records = _records(given, release.holder_id)
    if leaving := next((each for each in records if each.leaving), None):
        return Wait(f"the detach of {leaving.volume_id}: {leaving.waiting_for}")
    if not (stayed := [each for each in records if each.holds_volume]):
        return _enter(given, release, Stage.DETACHED)
    problem = stayed[0].error or _failure(f"{stayed[0].volume_id} was attached there again")
    if len(stayed) == len(records):  # so there is nothing to give back
        release = replace(release, stage=Stage.ASKING_HOLDER)
    return JobChange(replace(given.job, release=release, error=problem))


def _await_successor(given: JobInput, release: Release) -> JobStep | None:
    """Wait until the successor has the volumes. Within one zone, its own claims attach them."""
    assert release.handover is not None
    successor = release.handover.successor_id
    records = _records(given, successor)
    if all(each.phase is Phase.ATTACHED and not each.unfinished for each in records):
        return None
    if coming := next((each for each in records if each.attach), None):
        return Wait(f"the attach of {coming.volume_id} to {successor}: {coming.waiting_for}")
    error = next((e.error for e in records if e.error and e.updated_at >= release.since), None)
    if error is None and given.now < _answer_by(release, given.driven_since):
        return Wait(f"the claims of {successor} to take it")
    has_a_part = any(each.holds_volume for each in records)
    release = replace(release, handover=replace(release.handover, is_taken=has_a_part))
    then = "it has a part, and is left to get the rest" if has_a_part else "it goes back"
    detail = f"{successor} did not get it: {error.detail if error else 'it no longer asks'}; {then}"
    problem = replace(error, detail=detail) if error else Problem(Code.NO_SUCCESSOR, detail)
    return JobChange(replace(given.job, release=release, error=problem))


def _records(given: JobInput, instance_id: str) -> list[Record]:
    """The instance's record for each of the volumes that are released."""
    assert given.job.release is not None
    found = {
        each.volume_id: each for each in given.stored.records if each.instance_id == instance_id
    }
    return [found.get(id) or Record(instance_id, id) for id in given.job.release.volume_ids]


def _enter(given: JobInput, release: Release, stage: Stage) -> JobChange:
    change = _change(given, release.entering(stage, given.now))
    if stage is not Stage.ASKING_HOLDER:
        return change
    detail = f"asked the agent on {release.holder_id} to stop and release the workload"
    event = event_on_job(given.job, Kind.RELEASE_REQUESTED, detail)
    return replace(change, events=(replace(event, instance_id=release.holder_id),))


def _change(given: JobInput, release: Release) -> JobChange:
    return JobChange(replace(given.job, release=release))


def _silent(holder_id: str) -> Problem:
    return _failure(
        f"the agent on {holder_id} is silent, and nothing is forced; start that agent or, if the "
        f"instance has hung, stop it with `{stop_command(holder_id)}`"
    )


def _failure(detail: str) -> Problem:
    return Problem(Code.RELEASE_FAILED, detail)
