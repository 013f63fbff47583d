"""Each call to EC2 was asked for by a request that was still open, and harmed nothing."""

from tests.simulation.checks.past import BLIND, GUARD_AGE, SLACK, landed_late, pair_of, require
from tests.simulation.story import SETTINGS, SETTLE_TIME


def check_use_of_ec2(past):
    for violation in past.ec2.violations:
        hidden = violation.kind == "second_spelling" and (
            violation.other.by == "hand" or violation.call.fault == "land_late"
        )
        require(hidden, "EC2 was misused:", violation)


def check_attaches(past):
    for call in past.attaches:
        asked = past.behind(call, "attach", call.params["InstanceId"])
        require(asked or claims_that_moved_on(past, call), "attached unasked:", call)


def claims_that_moved_on(past, call):
    """Those that may have tried this volume, and were given another as nothing came of it."""
    volume, instance = pair_of(call)
    return [
        each
        for each in past.requests
        if (each.kind, each.instance) == ("claim", instance) and each.open_during(call.at, call.at)
        if volume in past.pool(each.began) and None in _from_its_landing(past, call, each.closed)
    ]


def _from_its_landing(past, call, end):
    return past.states(*pair_of(call), min(call.at + 1e-5, end), end)


def check_detaches(past):
    for call in past.detaches:
        asked = detaches_behind(past, call)
        forced = any(each.options.get("force") for each in asked)
        require(forced or not call.params.get("Force"), "forced unasked:", call)
        if not call.took_effect:
            continue
        target = target_of(past, call)
        if unseen_replacement(call, target):
            continue
        if not (asked or undoes_own_attach(past, call, target)):
            check_taken_over(past, call, takeovers_behind(past, call))
        if not any(each.overrides for each in asked):
            for mount in past.notes.mounts:
                live = mount.serial == target.serial and mount.began < call.landed_at < mount.ended
                require(not live, "detached while mounted:", call, mount)


def target_of(past, call):
    return past.ec2.attachment(*pair_of(call), at=call.landed_at - 1e-5)


def detaches_behind(past, call):
    """A detach is over, force and all, once the service has gone on to attach the pair again."""
    attaches = [each.at for each in past.attaches if pair_of(each) == pair_of(call)]
    return [
        each
        for each in past.behind(call, "detach", call.params["InstanceId"])
        if not any(_stored_by(each) + GUARD_AGE + SLACK < at < call.at for at in attaches)
    ]


def _stored_by(request):
    return request.closed if request.unanswered else request.ended


def takeovers_behind(past, call):
    """The open requests of other instances to take this volume over."""
    volume, holder = pair_of(call)
    claims = [  # one that is refused this volume tries the next
        each
        for each in past.requests
        if each.kind == "claim" and each.open_during(call.at, call.at)
        if volume in past.pool(each.began) and _lost_to_another(past, each, volume, call.at)
    ]
    return [
        each
        for each in past.behind(call, "attach", None) + claims
        if each.options.get("takeover") and each.instance != holder
    ]


def _lost_to_another(past, claim, volume, since):
    others = (each for each in past.story.instances if each != claim.instance)
    held = (past.states(volume, each, since, claim.closed)[-1] for each in others)
    return claim.volume != volume and any(held)


def undoes_own_attach(past, call, target):
    """It is stuck, or it landed after its request had ended."""
    due = target.attach_time + SETTINGS["attach_timeout"]
    # A detach that was recorded just before a crash may have been sent, so it is seen through.
    crashes = (e.began for e in past.notes.troubles if e.kind == "restart" and due <= e.began)
    decided_from = min([call.at, *crashes]) - BLIND
    recent = past.states(*pair_of(call), max(decided_from, due - SETTLE_TIME), call.at)
    overdue = call.at >= due
    stuck = target.by == "call" and overdue and any(e and e.state == "attaching" for e in recent)
    late = any(landed_late(e) and e.landed_at == target.attach_time for e in past.attaches)
    late = late or any(
        past.was_mimicked(each) and each.at <= target.attach_time <= each.landed_at
        for each in past.attaches
        if pair_of(each) == pair_of(call)
    )
    confirmed = any(
        each.succeeded and target.attach_time + BLIND < each.began and each.ended < call.at - BLIND
        for each in past.asked("attach", *pair_of(call))
    )
    return (stuck or late) and not confirmed


def unseen_replacement(call, target):
    """Someone attached it anew, too shortly before the call for any read to show that."""
    return target.by == "hand" and target.attach_time > call.at - BLIND


def check_taken_over(past, call, takeovers):
    require(takeovers, "detached unasked:", call)
    down = _shown_down(past, call, since=min(each.began for each in takeovers))
    require(down, "taken from an instance not shown to be down:", call)


def _shown_down(past, call, since):
    """Terminated; or down in two reads settle_time apart, the last just before the call.

    Only reads `since` the takeover was asked for count: an older one may be of an earlier stop.
    """
    instance = call.params["InstanceId"]
    down = [
        read
        for read in past.reads
        if read.action == "DescribeInstances" and read.answered and read.outcome == "ok"
        if since - SLACK <= read.at < call.at and instance in str(read.params)
        if past.ec2.is_provably_down(instance, read.shown_at)
    ]
    stalled = past.troubled(call.at - GUARD_AGE, call.at, "freeze")
    if not down or down[-1].at < call.at - 1 - SLACK - (GUARD_AGE if stalled else 0):
        return False
    terminated = past.ec2.instance_state(instance, down[-1].shown_at) == "terminated"
    return terminated or down[-1].at - down[0].at >= SETTLE_TIME
