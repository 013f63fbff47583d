"""Why a job is refused or fails, and why a job keeps other requests from a volume."""

from tests.simulation.checks.past import SLACK

# A job waits these out for a day, and no story is that long.
_NOT_NOW = ("InsufficientVolumeCapacity", "VolumeLimitExceeded")


def volume_busy(it):
    if it.kind == "cancel":
        return it.past.may_doubt(it.past.story.jobs[it.options["job"]].began, it.at)
    if it.kind == "change" and _is_being_modified(it):
        return True
    in_sets = "same" in it.past.story.workload.terms and it.kind in ("claim", "move", "restore")
    set_grows = it.a_claims_volume_was_being_made() or any(map(it.is_too_new, it.volumes))
    waits_for_its_job = it.kind == "claim" and it.own_jobs
    return (in_sets and set_grows) or waits_for_its_job or any(map(it.is_busy, it.volumes))


def _is_being_modified(it):
    found = (it.past.ec2.modification(it.request.volume, at) for at in (it.since, it.at))
    return any(each and each.state != "completed" for each in found)


def replaced(it):
    """Or it is the copy of a job that failed."""
    return not all(it.past.is_live(each, it.at) for each in it.named)


def volume_not_found(it):
    gone = not all(it.past.exists(each, it.at) for each in it.volumes)
    return gone or (it.kind != "claim" and any(map(it.is_too_new, it.volumes)))


def zone_taken(it):
    """The claims are per zone, and that zone has, has lost or is getting a dataset of its own."""
    past, own = it.past, {it.past.line_of(each)[-1] for each in it.named}
    others = (e for e in past.story.volumes if past.line_of(e)[-1] not in own)
    zones = {past.at_birth(e).zone for e in it.live(others) if "disk" in past.first_tags(e)}
    makers = (each.shown.instance_id for each in past.jobs_during(it.since, it.at))
    zones |= {past.ec2.instance(each).zone for each in makers if each}
    return "per_zone" in past.story.workload.terms and it.options.get("zone") in zones


def cancelled(it):
    return it.past.was_cancelled(it.error.job_id, it.at)


def not_cancellable(it):
    """The job was done, or had made its call to delete."""
    job = it.past.story.jobs[it.options["job"]]
    if job.state == "done" and job.ended <= it.at:
        return True
    ids = {*job.shown.volume_ids, *job.shown.snapshot_ids}
    deletes = (e for e in it.past.calls if e.action.startswith("Delete") and e.at <= it.at + SLACK)
    sent = any(ids & set(each.params.values()) for each in deletes)
    return job.shown.kind.startswith("delete") and (
        sent
        or it.past.troubled(job.began, it.at)
        or not any(it.past.exists(e, it.at) for e in job.shown.volume_ids)
    )


def job_not_found(it):
    return it.past.was_forgotten(it.past.story.jobs[it.options["job"]].began, it.at)


def is_no_earlier_copy(it):
    """Only tags were left to tell of its original, and someone has changed those."""
    if "from_volume" not in it.options:
        return False
    changed = any(it.past.was_lost_by_hand(each, 0, it.at) for each in it.volumes)
    return changed and it.past.in_doubt(0, it.at)


def _had_a_backup(it):
    """One call had taken all the live volumes, and its snapshots were complete throughout."""
    past, members = it.past, set(it.live(it.volumes))
    return any(
        {past.at_birth(id).volume for id in call.made} >= members
        and all(
            (found := past.ec2.snapshot(id, at)) and found.state == "completed"
            for id in call.made
            for at in (it.since, it.at)
        )
        and past.job_of(call.made[0]).state == "done"
        for call in past.effective("CreateSnapshot") + past.effective("CreateSnapshots")
    )


def snapshot_not_found(it):
    if it.options.get("from") == "latest":
        return not _had_a_backup(it)
    id, ec2 = it.options.get("from", it.request.volume) or "", it.past.ec2
    return id.startswith("snap-") and not (ec2.snapshot(id, it.since) and ec2.snapshot(id, it.at))


def not_ours(it):
    """An admin may delete whatever a job has made."""
    return it.kind == "delete" and it.request.volume not in it.past.made_by


def set_incomplete(it):
    """A volume of the set is missing, or the snapshot was not taken with one of each."""
    past, members = it.past, it.live(it.volumes)
    if "same" not in past.story.workload.terms:
        return False
    if any(map(it.is_missing, members)):
        return True
    if it.kind != "restore" or it.options["from"] == "latest":
        return False
    if earlier := it.options.get("from_volume"):
        together = past.job_of(it.request.volume).shown.volume_ids
        whole = all(set(together) & set(past.line_of(each)[1:]) for each in members)
        return not whole or past.in_doubt(past.born_at(earlier), it.at)
    shown = (e for e in _taken_with_the_given(it) if past.ec2.snapshot(e, it.since))
    sources = {past.at_birth(each).volume for each in shown if past.ec2.snapshot(each, it.at)}
    return not all(sources & set(past.line_of(each)) for each in members)


def _taken_with_the_given(it):
    if it.options["from"] == "latest":
        return [id for id in it.past.made_by if id.startswith("snap-")]
    return it.past.made_by[it.options["from"]].made


def would_shrink(it):
    past, volume = it.past, it.request.volume
    if it.kind != "change":
        return False
    found = (past.ec2.volume(volume, at) for at in past.moments(volume, it.since, it.at))
    return any(each and each.size > it.options["size"] for each in found)


def create_failed(it):
    """EC2 refused the volume for good, or it vanished."""
    if it.error.aws_code in _NOT_NOW:
        return False
    made = (id for call in it.calls() if call.action == "CreateVolume" for id in call.made)
    return it.ec2_refused() or not all(it.past.exists(each, it.at) for each in made)


def snapshot_failed(it):
    ec2 = it.past.ec2
    if it.kind == "restore" and it.options["from"]:
        found = (ec2.snapshot(e, at) for e in _taken_with_the_given(it) for at in (it.since, it.at))
        return not all(each and each.state == "completed" for each in found)
    made = (id for call in it.calls() if "Snapshot" in call.action for id in call.made)
    found = (ec2.snapshot(id, at) for id in made for at in ec2.changed_at(id) if at <= it.at)
    spoiled = any(each is None or each.state == "error" for each in found)
    return it.ec2_refused() or spoiled or (it.kind == "snapshot" and _were_apart(it))


def _were_apart(it):
    """Several volumes can be taken at one moment only while one instance has them all."""
    return len(it.named) > 1 and not any(
        all(
            state and state.state == "attached"
            for volume in it.named
            for state in it.past.states(volume, instance, it.since, it.at)
        )
        for instance in it.past.story.instances
    )
