"""What the service says of claims and jobs is true, and a pause holds their calls back."""

from tests.simulation.checks.past import BLIND, GUARD_AGE, SLACK, require
from tests.simulation.story import GROUP_TAG, SETTLE_TIME
from tests.support.ec2sim.faults import VOLUME_CALLS


def check_claims(past):
    for request in past.requests:
        # Without an answer it may not have been stored, and a GET then tells of an earlier one.
        if request.kind == "claim" and request.volume and not request.unanswered:
            start = past.unseen_since(request.volume, request.began - GUARD_AGE - SLACK)
            states = past.states(request.volume, request.instance, start, request.closed)
            require(any(e and e.state == "attached" for e in states), "untrue:", request)
            require(_once_matched(past, request), "it lacks the claim's tags or group:", request)


def _once_matched(past, request):
    """When this claim, or an earlier request for it, chose the volume."""
    wanted, name = request.options["tags"], request.options["disk"]
    if request.options["class"] or request.by_agent:
        wanted = wanted | {GROUP_TAG: past.group(request.instance)}
    return any(
        wanted.items() <= tags.items()
        for each in past.requests
        if (each.kind, each.instance, each.options.get("disk")) == ("claim", request.instance, name)
        if each.began <= request.closed
        for tags in past.tags(request.volume, each.began - SETTLE_TIME, each.closed)
    )


def check_jobs(past):
    for request in past.requests:
        if request.kind in _IS_DONE and request.reply and not request.refused:
            listed = past.story.jobs[request.reply.id]
            told = not request.succeeded or request.reply.state == listed.state == "done"
            true = listed.state != "done" or _IS_DONE[request.kind](past, request, listed)
            require(told and true, "untrue:", request, listed.last)


def _made_its_volumes(past, _, listed):
    def was_available(volume):
        moments = past.moments(volume, listed.began, listed.ended)
        found = (past.ec2.volume(volume, at) for at in moments)
        return any(each and each.state == "available" for each in found)

    made = listed.last.new_volume_ids
    return made and all(map(was_available, made))


def _moved(past, request, listed):
    zones = {past.at_birth(each).zone for each in listed.last.new_volume_ids}
    return _made_its_volumes(past, request, listed) and zones == {request.options["zone"]}


def _restored(past, request, listed):
    copies = [e for e in listed.last.new_volume_ids if past.original(e) == request.volume]
    sources = [past.at_birth(each).snapshot for each in copies]
    if not _made_its_volumes(past, request, listed) or len(sources) != 1:
        return False
    taken, wanted = past.at_birth(sources[0]), request.options["from"]
    if earlier := request.options.get("from_volume"):
        return taken.volume == earlier and taken.started_at >= listed.began
    return _is_the_latest(past, request, taken) if wanted == "latest" else taken.id == wanted


def _is_the_latest(past, request, taken):
    """It is of the volume's line while that copy was live, and no such backup is newer."""

    def is_backup(each, margin):
        in_line = each.volume in past.line_of(request.volume)
        return in_line and not past.successors(each.volume, each.started_at + margin)

    def surely_showed(each):
        moments = (request.began - SETTLE_TIME - SLACK, request.ended)
        found = [past.ec2.snapshot(each.id, at) for at in moments]
        return all(e and e.state == "completed" for e in found)

    def is_whole(each):
        covered = {past.at_birth(id).volume for id in past.made_by[each.id].made}
        members = past.story.jobs[request.reply.id].shown.volume_ids
        return covered >= set(members) and past.job_of(each.id).state == "done"

    every = (past.at_birth(id) for id in past.made_by if id.startswith("snap-"))
    newer = (each for each in every if each.started_at > taken.started_at + SLACK)
    passed_over = any(is_backup(e, SLACK) and surely_showed(e) and is_whole(e) for e in newer)
    # A restore from an earlier copy makes that the live data again, through a snapshot of its own.
    began_a_copy = any(
        past.at_birth(each).snapshot == taken.id and past.job_of(each) is past.job_of(taken.id)
        for each in past.line_of(request.volume)[:-1]
    )
    return (is_backup(taken, -SLACK) or began_a_copy) and not passed_over


def _changed(past, request, listed):
    size, change = request.options["size"], past.ec2.modification(request.volume, listed.ended)
    usable = change.size if change and change.state != "modifying" else None
    return size in (usable, past.at_birth(request.volume).size)


def _snapshotted(past, request, listed):
    def was_completed(id):
        found = (past.ec2.snapshot(id, at) for at in past.moments(id, listed.began, listed.ended))
        return any(each and each.state == "completed" for each in found)

    ids = listed.last.snapshot_ids
    taken = [past.at_birth(each) for each in ids]
    whole = {each.volume for each in taken} >= set(request.options["volumes"])
    return whole and len({e.started_at for e in taken}) == 1 and all(map(was_completed, ids))


def _deleted(past, request, listed):
    return not past.exists(request.volume, listed.ended)


_IS_DONE = {
    "create": _made_its_volumes,
    "move": _moved,
    "restore": _restored,
    "change": _changed,
    "snapshot": _snapshotted,
    "delete": _deleted,
}


def check_pauses(past):
    for call in (each for each in past.calls if each.action in VOLUME_CALLS):
        stalled = past.troubled(call.at - GUARD_AGE, call.at, "freeze")
        decided_from = call.at - (BLIND if stalled else SLACK)
        paused = any(since < decided_from and call.at < end for since, end in past.story.pauses)
        require(not paused, "called while paused:", call)
