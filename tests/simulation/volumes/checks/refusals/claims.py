"""Why a claim can get no volume, and why a release finds nothing to end."""

from tests.simulation.checks.past import BLIND, SLACK
from tests.simulation.volumes.story import CLASS, CLASS_TAG, MAX_SIZE, POOL, SET_KEY


def no_volume_free(it):
    if it.kind != "claim":
        return False
    if it.options.get("unique"):
        return _unique_is_not_to_be_had(it)
    if it.options.get("same"):
        return _no_set_is_to_be_had(it)
    # A pool's class creates a volume, unless the claim had chosen one and lost it unforeseeably.
    return any(map(it.was_changed_by_hand, it.named)) and not _a_cache_was_free(it)


def _unique_is_not_to_be_had(it):
    past, volumes = it.past, it.live(it.volumes)
    if it.options["class"] is None and any(map(it.was_changed_by_hand, it.named)):
        return True  # it has only just got its tags, and the claim can create none
    if it.options.get("per_zone"):
        if any(_moves_between_zones(it, each) for each in volumes):
            return True
        volumes = [each for each in volumes if _is_here(it, each)]
    follows = "follow_zone" in past.story.rules and not it.options.get("per_zone")
    return (
        _has_rivals(it, volumes)
        or it.a_claims_volume_was_being_made()
        or ("same" in it.options and _is_of_another_set(it, volumes))
        or any(_stands_in_the_way(it, each, follows=follows) for each in volumes)
    )


def _no_set_is_to_be_had(it):
    """Such a claim turns to another set or makes one, unless a set is its own or is not whole."""
    past, volumes, own = it.past, it.live(it.volumes), _own_sets(it)

    def cannot_pass_over(volume):
        zones = {past.at_birth(each).zone for each in it.live(past.with_their_sets([volume]))}
        half_moved = len(zones) > 1
        return (
            past.at_birth(volume).tags[SET_KEY] in own
            or half_moved
            or it.was_changed_by_hand(volume)
        )

    return (
        any(_is_awaited(it, each) for each in volumes)
        or ((own or it.own_jobs) and it.a_claims_volume_was_being_made())
        or any(cannot_pass_over(e) and _stands_in_the_way(it, e, follows=False) for e in volumes)
    )


def _stands_in_the_way(it, volume, *, follows):
    elsewhere = not _is_here(it, volume) and it.past.exists(volume, it.since)
    return (
        it.is_held(volume)
        or it.is_busy(volume)
        or it.is_too_new(volume)
        or _is_awaited(it, volume)
        or (elsewhere and not follows)
    )


def _is_here(it, volume):
    return it.past.at_birth(volume).zone == it.past.ec2.instance(it.instance).zone


def _moves_between_zones(it, volume):
    """An operator is moving it, or has moved this zone's data away, which no blank may replace."""
    moves = (each for each in it.past.jobs_during(it.since, it.at) if each.shown.kind == "move")
    was_here = [_is_here(it, each) for each in it.past.line_of(volume)]
    return any(volume in e.shown.volume_ids for e in moves) or (any(was_here) and not was_here[0])


def _has_rivals(it, volumes):
    """Volumes of more than one line had the claim's tags."""
    past, wanted = it.past, it.options["tags"].items()
    matching = (
        e for e in volumes if any(wanted <= t.items() for t in past.tags(e, it.since, it.at))
    )
    return len({past.line_of(each)[-1] for each in matching}) > 1


def _is_of_another_set(it, volumes):
    """The claim's volume is not of a set that the instance has."""
    sets = {it.past.at_birth(e).tags[it.options["same"]] for e in volumes if e in it.named}
    return sets and _own_sets(it) - sets


def _own_sets(it):
    """The sets of which the instance had a volume, or was getting one."""
    past = it.past
    return {
        past.at_birth(each).tags[it.options["same"]]
        for each in it.volumes
        if any(past.states(each, it.instance, it.since, it.at))
        or it.instance in past.promised_to(each, it.since, it.at)
        or past.job_of(each) in it.own_jobs
    }


def _is_awaited(it, volume):
    """It is missing, and no admin has forgotten it since it went."""
    past = it.past
    forgotten = any(
        (each.kind, each.volume) == ("forget", volume) and each.reply and not each.refused
        for each in past.requests
        if each.ended < it.asked_from and not past.was_forgotten(each.ended, it.at)
        if not any(
            past.has_its_tags(volume, at) for at in past.moments(volume, each.began - BLIND, it.at)
        )
    )
    return it.is_missing(volume) and not forgotten


def _a_cache_was_free(it):
    """Throughout, and the claim did not try it."""
    past = it.past
    return any(
        _is_here(it, each)
        and past.is_live(each, it.since)
        and not (it.is_missing(each) or it.is_busy(each) or it.is_too_new(each) or it.holders(each))
        and not any(past.states(each, it.instance, it.since, it.at))
        and not any(call.params.get("VolumeId") == each for call in it.calls())
        for each in it.named
    )


def class_full(it):
    """Its volumes and those that jobs were to make left no room, or the size is beyond it."""
    past, story = it.past, it.past.story
    if it.kind == "change":
        return it.options["size"] > MAX_SIZE
    if it.options.get("class", CLASS) != CLASS:
        return False
    if it.kind == "claim" and story.workload is POOL and not it.own_jobs and _a_cache_was_free(it):
        return False
    start = past.last_sweep_before(it.since)  # the count may rest on the inventory
    existing = [
        each
        for each in story.volumes
        if past.at_birth(each).tags[CLASS_TAG] == CLASS
        if any(past.exists(each, at) for at in past.moments(each, start, it.at))
    ]
    # A job's place stays reserved until it has learnt its volume's id, which EC2 may list earlier.
    known = [each for each in existing if each in past.made_by and _was_known(it, each)]
    coming = sum(
        max(1, len(job.shown.volume_ids)) - sum(past.job_of(each) is job for each in known)
        for job in past.jobs_during(it.asked_from, it.at)
        if job.shown.kind in ("create", "move", "restore")
    )
    return len(existing) + coming + (not it.own_jobs) > story.max_volumes


def _was_known(it, volume):
    call = it.past.made_by[volume]
    cut_short = it.past.troubled(call.at, call.at + SLACK)
    return call.answered and not (call.fault or cut_short) and call.at < it.asked_from - SLACK


def forbidden(it):
    """An agent is not told whether its claim's volume is gone or has left its group."""
    return any(each.by_agent for each in it.company) and any(map(it.is_missing, it.named))


def nothing_to_release(it):
    """No claim of that name had got a volume and surely kept it."""
    past = it.past
    return it.kind == "release" and not any(
        (each.instance, each.options["disk"]) == (it.instance, it.options["disk"])
        and each.got_its_volume
        and each.closed < it.request.began
        and all(past.states(each.volume, it.instance, each.closed, it.at))
        and not past.was_forgotten(each.closed, it.at)
        and not past.was_let_go(each.volume, it.instance, each.began, it.request.began - 1e-6)
        for each in past.requests
        if each.kind == "claim"
    )
