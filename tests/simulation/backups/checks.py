"""What must be true of every story of backups. To add a check, list it at the end."""

import math
from collections import defaultdict

from tests.simulation.backups.story import EVERY, KEEP
from tests.simulation.checks.past import BLIND, SLACK, WATCH, require
from tests.simulation.handovers.checks import check_nothing_is_forced

_SCHEDULED_TAG, _JOB_TAG = "attachsvc:scheduled", "attachsvc:job"


def check_consistency(past):
    """A snapshot claims no more than was so, and is no older than any request that it answers."""
    moments = past.story.fleet.moments
    for each in (e for e in past.story.jobs.values() if e.subject.flush):
        job = each.subject
        taken = (past.ec2.first_version(id) for id in job.snapshot_ids)
        for snapshot in taken:
            claimed, moment = job.consistency_of(snapshot.volume), moments[snapshot.id]
            is_flushed = moment.unflushed_since >= each.began - SLACK
            require(
                claimed == "crash" or is_flushed, "said to be flushed, and is not:", snapshot.id
            )
            require(claimed != "hooks" or moment.is_paused, "said to be paused:", snapshot.id)
    for request in (e for e in past.requests if e.kind == "snapshot" and e.succeeded):
        for id in request.reply.snapshot_ids:
            is_new = past.ec2.first_version(id).started_at >= request.began
            is_flushed = moments[id].unflushed_since >= request.began - SLACK
            is_whole = is_new and (is_flushed or request.reply.consistency == "crash")
            require(is_whole, "a snapshot is older than its request:", id, request)


def check_one_moment(past):
    """A set's backup has the same rows on each volume, and so have a drill's copies."""
    rows = past.story.fleet.rows
    for job in (e.subject for e in past.story.jobs.values() if e.subject.state == "done"):
        if job.rule == "backup_every":
            contents = {tuple(rows[each]) for each in job.snapshot_ids}
            require(len(contents) == 1, "a set's backup is of two moments:", job.id)
    for each in (each for drill in past.story.drills for each in drill.rounds):
        contents = {tuple(rows[volume]) for volume in each.volumes.values()}
        require(len(contents) == 1, "a set's copies are of two moments:", each)


def check_deleted_snapshots(past):
    """Only old scheduled backups go, and never the last good one."""
    for call in _deletions(past, "DeleteSnapshot"):
        snapshot, at = past.ec2.first_version(call.params["SnapshotId"]), call.at
        require(_SCHEDULED_TAG in snapshot.tags, "deleted a snapshot of nobody's schedule:", call)
        job = past.story.jobs[snapshot.tags[_JOB_TAG]].subject
        if job.may_be_torn and (job.error or job.running):  # one that runs on may be failing
            continue
        require(at >= snapshot.started_at + KEEP, "deleted a backup before its time:", call)
        require(_is_on_record(past, snapshot.started_at, at), "deleted by its tags alone:", call)
        require(_had_live_volumes(past, at), "deleted a backup of a lost volume:", call)
        later = (e for e in _whole_backups(past, at) if e[0].started_at > snapshot.started_at)
        require(any(later), "deleted the last scheduled backup:", call)
        is_last = _has_passed(past, snapshot, at) and not _later_may_have_passed(past, snapshot, at)
        require(not is_last, "deleted the last backup that had passed:", call)


def check_deleted_volumes(past):
    story = past.story
    for call in _deletions(past, "DeleteVolume"):
        volume = past.ec2.first_version(call.params["VolumeId"])
        if volume.id in story.deleted_by_admin or "attachsvc:replaces" in volume.tags:
            continue
        require(story.is_copy(volume.id), "deleted a volume that was no copy:", call)
        require(_is_on_record(past, volume.created_at, call.at), "deleted by its tags:", call)
        shown = any(past.ec2.snapshot(volume.snapshot, at) for at in (call.at - BLIND, call.at))
        require(shown, "deleted a last copy:", call)
        require(_had_live_volumes(past, call.at), "deleted a copy of a lost volume:", call)


def check_no_copy_leaks(past):
    """One that a lost database has left is at least said to cost money."""
    story = past.story
    if story.status is None:
        return
    kept = {each.volume_id for each in story.status.attention if each.kind == "kept_in_doubt"}
    for volume in map(past.ec2.volume, story.copies):
        setback = story.setback
        has_lost_its_record = setback and volume.created_at < setback.over_at
        require(has_lost_its_record and volume.id in kept, "a copy has leaked:", volume.id)


def check_no_copy_is_taken_for_the_dataset(past):
    story = past.story
    mounted = {id for each in story.fleet.runs for id in each.volumes.values()}
    require(not any(map(story.is_copy, mounted)), "the program ran on a copy:", mounted)
    for snapshot in map(past.ec2.first_version, story.fleet.moments):
        require(not story.is_copy(snapshot.volume), "a copy was backed up:", snapshot.id)


def check_room(past):
    """Each copy leaves room for a restore of the whole dataset."""
    story = past.story
    most = story.max_volumes - len(story.workload)
    for copy in (past.ec2.first_version(e) for e in story.volumes if story.is_copy(e)):
        existing = (past.ec2.volume(each, copy.created_at) for each in story.volumes)
        count = sum(each is not None and each.state != "deleting" for each in existing)
        is_restoring = story.twist == "lose_the_volume"  # which may take the room that was left
        require(count <= most + is_restoring, "a copy has left no room for a restore:", copy.id)


def check_backups_expire(past):
    """In the end the schedule is up to date."""
    story = past.story
    if story.status is None:
        return
    require(not story.status.overdue_backups, "in the calm, a backup is overdue")
    # A refused deletion is tried again only after an hour, and one that nobody knows of never.
    calls = (
        e for e in past.calls if "Snapshot" in e.action and not e.action.startswith("Describe")
    )
    failed = any(e.subject.error for e in story.jobs.values() if e.subject.snapshots_to_delete)
    if story.setback or failed or any(each.fault == "land_late" for each in calls):
        return
    ended = max(each.at for each in past.calls)
    long_past = min(ended - KEEP - 4 * EVERY, story.calm_from - KEEP)
    old = [e for e in past.ec2.snapshots() if _SCHEDULED_TAG in e.tags and e.started_at < long_past]
    needed = {each.snapshot for each in map(past.ec2.first_version, story.volumes[-8:])}
    jobs = {e.tags[_JOB_TAG] for e in old if e.id in needed}
    left = [each.id for each in old if each.tags[_JOB_TAG] not in jobs]
    require(not left, "old backups were never deleted:", left)


def _deletions(past, action):
    return [each for each in past.calls if each.action == action and each.took_effect]


def _is_on_record(past, made_at, now):
    """A call's effect may be taken in for as long as it is watched for."""
    setback = past.story.setback
    return not (setback and setback.back_to + WATCH < made_at < setback.at < now)


def _size_of_dataset(past, at):
    """How many volumes it had been given by then, lost or not. A set gains them one by one."""
    story = past.story
    made = (past.ec2.first_version(each) for each in story.volumes if not story.is_copy(each))
    return min(len(story.workload), sum(each.created_at <= at for each in made))


def _had_live_volumes(past, at):
    """Whether each of the dataset's volumes existed, as far as a read could tell."""
    story, count = past.story, 0
    for volume in (each for each in story.volumes if not story.is_copy(each)):
        count += any(past.ec2.volume(volume, e) for e in past.moments(volume, at - BLIND, at))
    return count >= _size_of_dataset(past, at)


def _whole_backups(past, at):
    by_job = defaultdict(list)
    for each in filter(None, (past.ec2.snapshot(id, at) for id in past.story.fleet.moments)):
        if _SCHEDULED_TAG in each.tags and each.state == "completed":
            by_job[each.tags[_JOB_TAG]].append(each)
    size = _size_of_dataset(past, at)
    return [each for each in by_job.values() if len({e.volume for e in each}) == size]


def _checks(past):
    """For each copy that a drill has had: its snapshot, the round, and when the service heard."""
    for each in (each for drill in past.story.drills for each in drill.rounds):
        for volume in each.volumes.values():
            snapshot = past.ec2.first_version(past.ec2.first_version(volume).snapshot)
            yield snapshot, each, each.heard_at.get(volume, math.inf)


def _has_passed(past, snapshot, at):
    """Whether the service had surely heard so by then, and never otherwise."""
    setback = past.story.setback
    found = [(each, when) for its, each, when in _checks(past) if its.id == snapshot.id]
    kept = (e for _, e in found if not (setback and setback.back_to <= e <= setback.at))
    return all(each.passed for each, _ in found) and any(each < at - SLACK for each in kept)


def _later_may_have_passed(past, snapshot, at):
    return any(
        each.passed and each.began <= at and past.ec2.snapshot(its.id, at)
        for its, each, _ in _checks(past)
        if its.started_at > snapshot.started_at
    )


def _done(test):
    return lambda past: any(
        each.subject.state == "done" and test(each.subject) for each in past.story.jobs.values()
    )


OF_HISTORY = (
    check_nothing_is_forced,
    check_consistency,
    check_one_moment,
    check_deleted_snapshots,
    check_deleted_volumes,
    check_no_copy_leaks,
    check_no_copy_is_taken_for_the_dataset,
    check_room,
    check_backups_expire,
)
OCCURRENCES = {
    "a snapshot is taken between its hooks": _done(
        lambda e: e.flush and e.flush.consistency == "hooks"
    ),
    "a workload is paused again after a failed call": _done(
        lambda e: e.flush and e.flush.round > 1
    ),
    "a detached set is held still and backed up": _done(lambda job: job.was_still),
    "a scheduled backup expires": _done(lambda job: job.rule == "backup_keep"),
    "a drill's copy is thrown away": _done(lambda job: job.rule == "copy"),
}
