"""The guard of a restore, a move and a delete: no instance has the job's volumes.

A claim's move may take them from instances that are down. It asks for that detach on the holder's
own record, whose plan proves that the holder is down, just as for a takeover within one zone.
"""

from dataclasses import replace

from attachsvc.core import reads
from attachsvc.core.attachment import takeover
from attachsvc.core.attachment.drift import correct
from attachsvc.core.attachment.record import Record
from attachsvc.core.attachment.steps import Change
from attachsvc.core.attachment.takeover import Eviction
from attachsvc.core.errors import Code, Problem
from attachsvc.core.observation import ObservedAttachment
from attachsvc.core.steps import GUARD_AGE, Look, Wait
from attachsvc.core.volume.jobs.steps import JobChange, JobInput, JobStep, fail

Obstacle = Problem | Look | Wait | Eviction


def plan(given: JobInput) -> JobStep | None:
    """None while the latest reads show every volume detached."""
    if not given.job.needs_detached:
        return None
    if look := given.look(given.guarded):
        return look
    for record in given.stored.records:
        if record.volume_id in given.job.volume_ids:
            read = given.volume(record.volume_id)
            if correction := correct(record, read, given.now, given.rules):
                return JobChange(given.job, attachments=correction)
    obstacles = [(id, each) for id in given.job.volume_ids for each in _obstacles(given, id)]
    if not obstacles:
        return _stays_free(given)
    if given.job.free_since is not None and not given.job.has_called:
        return JobChange(replace(given.job, free_since=None))
    # Nobody is evicted while another holder may yet refuse the job, or a set would be split.
    for kind in (Problem, Look, Wait):
        if first := next((each for _, each in obstacles if isinstance(each, kind)), None):
            return fail(given, first) if isinstance(first, Problem) else first
    evictions = [(id, each.holder) for id, each in obstacles if isinstance(each, Eviction)]
    return _evict(given, evictions)


def _stays_free(given: JobInput) -> JobStep | None:
    """A copy is begun only once no lagging read can hide a holder, or show one that has left.

    A delete need not wait, since EC2 itself refuses to delete what is attached.
    """
    job = given.job
    if not job.replaces:
        return None
    if job.free_since is None:
        return JobChange(replace(job, free_since=given.now))
    # And a snapshot has the last write only if nobody attached its volume just before it.
    since = max(
        [job.free_since, *(each.taken_at for each in job.captures if job.snapshots_completed)]
    )
    if all(given.settled_since(given.read(each), since) for each in given.guarded):
        return None
    return given.wait("making sure that nothing has the volume attached")


def _obstacles(given: JobInput, volume_id: str) -> list[Obstacle]:
    read, records = given.volume(volume_id), given.stored.records_of(volume_id)
    if busy := next((each for each in records if each.active), None):
        why = busy.waiting_for or "an attach that got no answer may still land"
        return [given.wait(f"{volume_id} is not free yet: {why}")]
    shown = read.value.attachments if read.value else ()
    held = {each.instance_id for each in records if each.occupies_slot}
    lagging = any(read.at < each.settled_at for each in records)
    if lagging and held != {each.instance_id for each in shown}:
        return [given.wait(f"EC2's reads have not caught up with the last change to {volume_id}")]
    if held and not shown:
        return [given.wait(f"EC2 does not show yet what became of {volume_id}")]
    return [_judge(given, each) for each in shown]


def _judge(given: JobInput, shown: ObservedAttachment) -> Obstacle:
    job, volume_id, holder = given.job, shown.volume_id, shown.instance_id
    if holder is None:
        return Problem(
            Code.VOLUME_IN_USE, f"{volume_id} is attached to a resource that AWS manages"
        )
    if job.has_called and job.replaces:
        return takeover.in_use(volume_id, holder, "someone attached it while it was being replaced")
    if shown.leaving:
        return given.wait(f"{volume_id} is being detached")
    if job.claimant is None or job.claimant.withdrawn:
        return takeover.in_use(volume_id, holder)
    if volume_id in job.evicted:
        return takeover.in_use(volume_id, holder, "it could not be taken over")
    [target] = reads.instances(holder)
    if look := given.look((target,), GUARD_AGE):
        return look
    if (instance := given.read(target).value) is None:
        return takeover.in_use(volume_id, holder)
    judgement = takeover.judge_holder(job.claimant.request, shown, instance)
    return (
        given.wait(judgement.reason, judgement.also) if isinstance(judgement, Wait) else judgement
    )


def _evict(given: JobInput, evictions: list[tuple[str, str]]) -> JobChange:
    job, total = given.job, Change(())
    by_pair = {tuple(each.pair): each for each in given.stored.records}
    for volume_id, holder in evictions:
        record = by_pair.get((holder, volume_id)) or Record(holder, volume_id)
        detail = f"the job {job.id} is taking it over, to move it to another zone"
        total += takeover.ask_to_leave(record, job.actor, detail, given.now)
    evicted = (*job.evicted, *(volume_id for volume_id, _ in evictions))
    return JobChange(replace(job, evicted=evicted), attachments=total)
