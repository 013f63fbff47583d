"""Only what the service made is deleted, and only as an admin or a class says."""

from tests.simulation.checks.past import BLIND, require
from tests.simulation.story import SETTLE_TIME
from tests.simulation.volumes.story import CLASS, CLASS_TAG, KEPT_FOR


def check_volumes(past):
    for call in past.effective("DeleteVolume"):
        volume = call.params["VolumeId"]
        require(volume in past.made_by, "deleted what it did not make:", call)
        unused_copy = past.original(volume) and past.job_of(volume).state == "failed"
        by_rule = _idle(past, volume, call.at) or _replaced_long_ago(past, volume, call.at)
        require(_asked(past, volume, call) or unused_copy or by_rule, "deleted unasked:", call)


def check_snapshots(past):
    for call in past.effective("DeleteSnapshot"):
        snapshot = past.at_birth(call.params["SnapshotId"])
        job = past.job_of(snapshot.id)
        of_a_move = job.state != "running" and job.last.kind == "move"
        spent = job.state == "failed" or _replaced_long_ago(past, snapshot.volume, call.at)
        require(_asked(past, snapshot.id, call) or (of_a_move and spent), "deleted unasked:", call)


def _asked(past, id, call):
    return any(each.volume == id for each in past.of_kind("delete", call.at - BLIND, call.at))


def _idle(past, volume, at):
    """What is attached and detached by hand between two sweeps cannot be seen."""
    since = at - KEPT_FOR + SETTLE_TIME
    used = any(each.by == "call" for each in past.attachments(volume, since, at))
    idle = not used and past.live_from(volume) < since
    return past.may_expire(volume) and (idle or past.may_seem_longer(past.story.began, at))


def _replaced_long_ago(past, volume, at):
    """And the live copy was still there."""
    in_class = past.at_birth(volume).tags[CLASS_TAG] == CLASS
    copies = past.successors(volume, at)
    if not (copies and in_class and "delete_replaced_after" in past.story.rules):
        return False
    replaced_at = past.live_from(copies[0])
    due = at >= replaced_at + KEPT_FOR - 0.1 or past.may_seem_longer(replaced_at, at)
    later = [e for e in past.copies if volume in past.line_of(e)[1:]]
    moments = (at - BLIND, at - SETTLE_TIME, at)
    return due and any(past.is_live(e, t) and past.exists(e, t) for e in later for t in moments)
