"""Deleting volumes and snapshots: only the service's own, and only as asked.

Besides what an admin or a class asks for, a restore or a move that fails deletes the copies and
snapshots that it had made. Nothing could attach those, and left behind they would pass for the live
copy if the database were lost.
"""

from dataclasses import replace

from attachsvc.core import reads
from attachsvc.core.calls import DeleteSnapshot, DeleteVolume, Outcome
from attachsvc.core.errors import Code, Problem
from attachsvc.core.events import Kind
from attachsvc.core.observation import DELETED_STATES, ObservedVolume
from attachsvc.core.reads import Resource, Target
from attachsvc.core.volume.classes import Classes, class_of
from attachsvc.core.volume.jobs.job import ClassRule, Job, JobKind
from attachsvc.core.volume.jobs.steps import (
    JobChange,
    JobInput,
    JobStep,
    StoredJob,
    event_on_job,
    fail,
    refusal_problem,
    send,
)
from attachsvc.core.volume.lifecycle import USABLE_STATES, Lifecycle
from attachsvc.core.volume.tags import JOB_TAG


def plan(given: JobInput) -> JobStep | None:
    """None once there is nothing more to delete."""
    if (target := in_hand(given.job)) is None:
        return None
    return find_effect(given) or _delete(given, target)


def in_hand(job: Job) -> Target | None:
    if job.replaces:
        made = reads.volumes(*job.new_volume_ids) + reads.snapshots(*job.snapshot_ids)
        targets = made if job.error else ()
    else:
        volume_ids = job.volume_ids if job.kind is JobKind.DELETE else ()
        targets = reads.volumes(*volume_ids) + reads.snapshots(*job.snapshots_to_delete)
    return next((each for each in targets if each.id not in job.dealt_with), None)


def find_effect(given: JobInput) -> JobStep | None:
    """None while EC2 shows that what is to be deleted next is still there."""
    target, attempt, result = in_hand(given.job), given.job.attempt, given.result
    assert target is not None
    if look := given.look((target,)):
        return look
    read = given.read(target)
    if read.value and read.value.state in DELETED_STATES:
        return _deleted(given, target)
    accepted = result is not None and result.outcome is Outcome.ACCEPTED
    if read.value is None:
        # Without our own call to explain it, its absence may be a read from before it was made.
        if accepted or given.settled_since(read, _last_made_at(given.job)):
            return _deleted(given, target)
        return given.wait(f"making sure that {target.id} is gone", (target,))
    if attempt and accepted and not given.settled_since(read, attempt.ended_at):
        return given.wait(f"EC2 is deleting {target.id}", (target,))
    return None


def not_ours(lifecycle: Lifecycle, volume: ObservedVolume) -> Problem | None:
    if lifecycle.made and volume.tags.get(JOB_TAG) == lifecycle.made.job_id:
        return None
    detail = f"this service has no record of having made {volume.id}, so it does not delete it"
    return Problem(Code.NOT_OURS, detail)


def idle_too_long(volume: ObservedVolume, stored: StoredJob, classes: Classes, now: float) -> bool:
    """Only of a volume that a pool's claim made, and that no other kind of claim has had since."""
    lifecycle, found = stored.lifecycle(volume.id), class_of(classes, volume)
    if not (found and found.delete_after_idle and lifecycle.made and lifecycle.made.for_pool):
        return False
    if lifecycle.set_key or lifecycle.replaced_by or volume.id in stored.claimed_as_unique:
        return False
    if (since := stored.idle_since.get(volume.id)) is None:
        return False
    used_at = max((each.updated_at for each in stored.records_of(volume.id)), default=0)
    return now >= max(since, used_at, lifecycle.made.at) + found.delete_after_idle


def kept_long_enough(old: Lifecycle, of: ObservedVolume, classes: Classes, now: float) -> bool:
    """Whether a replaced volume has been kept for as long as the class of `of` says."""
    found = class_of(classes, of)
    kept = found.delete_replaced_after if found else None
    return kept is not None and old.replaced_at is not None and now >= old.replaced_at + kept


def _last_made_at(job: Job) -> float:
    moments = [each.exists_at for each in job.creations] + [each.taken_at for each in job.captures]
    return max([job.created_at, *moments])


def _delete(given: JobInput, target: Target) -> JobStep:
    job, read = given.job, given.read(target)
    if refusal := given.refusal:
        return _give_up(given, target, refusal_problem(given, Code.EC2_REFUSED, refusal))
    guards = (target, *reads.volumes(job.live_copy)) if job.live_copy else (target,)
    if look := given.look(guards):
        return look
    volume: ObservedVolume | None = read.value if target.resource is Resource.VOLUME else None
    if problem := _must_stay(given, volume):
        return _give_up(given, target, problem)
    if volume and volume.state == "creating":
        return given.wait(f"EC2 is still creating {target.id}", (target,))
    return send(given, DeleteVolume(target.id) if volume else DeleteSnapshot(target.id), guards)


def _must_stay(given: JobInput, volume: ObservedVolume | None) -> Problem | None:
    """`volume` is None if a snapshot is to be deleted."""
    job, stored, classes, now = given.job, given.stored, given.classes, given.now
    if volume and (problem := not_ours(stored.lifecycle(volume.id), volume)):
        return problem
    if volume and volume.attachments:
        return Problem(Code.VOLUME_IN_USE, f"{volume.id} is attached")
    if job.rule is ClassRule.IDLE:
        due = volume is not None and idle_too_long(volume, stored, classes, now)
    elif job.rule is ClassRule.REPLACED:
        live = given.volume(job.live_copy or "").value
        if live is None or live.state not in USABLE_STATES:
            detail = f"the live copy {job.live_copy} is missing or unusable, so the old is kept"
            return Problem(Code.SUPERSEDED, detail)
        due = kept_long_enough(stored.lifecycle(job.volume_ids[0]), volume or live, classes, now)
    else:
        return None
    return None if due else Problem(Code.SUPERSEDED, f"{job.rule} no longer applies")


def _give_up(given: JobInput, target: Target, problem: Problem) -> JobChange:
    """A job that is undoing itself says what it had to leave behind, and goes on."""
    job = given.job
    if job.error is None:
        return fail(given, problem)
    detail = f"{job.error.detail}. Its unused {target.id} is left behind: {problem.detail}"
    error, dealt_with = replace(job.error, detail=detail), (*job.dealt_with, target.id)
    return JobChange(replace(job, error=error, attempt=None, dealt_with=dealt_with))


def _deleted(given: JobInput, target: Target) -> JobChange:
    job = replace(given.job, attempt=None, dealt_with=(*given.job.dealt_with, target.id))
    if not job.replaces:  # a late call has done what was asked, whatever else stood against it
        job = replace(job, error=None)
    if target.resource is Resource.SNAPSHOT:
        event = event_on_job(job, Kind.SNAPSHOT_DELETED, f"{target.id} is gone")
        moved = [e for e in given.stored.lifecycles.values() if e.move_snapshot_id == target.id]
        return JobChange(job, (event,), tuple(replace(e, move_snapshot_id=None) for e in moved))
    event = event_on_job(job, Kind.VOLUME_DELETED, f"{target.id} is gone", target.id)
    gone = replace(given.stored.lifecycle(target.id), gone_at=given.now)
    return JobChange(job, (event,), (gone,))
