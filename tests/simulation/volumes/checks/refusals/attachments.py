"""Why a volume is not attached or detached, whether it was named or a claim chose it."""

from itertools import pairwise

from tests.simulation.checks.past import BLIND


def volume_in_use(it):
    """A claim's move also fails if someone attaches the old volume to the claim's own instance."""
    if it.options.get("abandon"):  # which only a holder's agent stands in the way of
        reported = {e.instance for e in it.past.notes.reports if e.began <= it.at}
        return any(it.holders(each) & reported for each in it.volumes)
    moved = any(each.shown.kind == "move" for each in it.own_jobs)
    return any(it.is_held(each) or (moved and it.was_changed_by_hand(each)) for each in it.volumes)


def attach_failed(it):
    """EC2 took an attach, and it did not last."""
    return any(
        before and not (after and after.state in ("attaching", "attached"))
        for volume in it.named
        for before, after in pairwise(it.past.states(volume, it.instance, it.since, it.at))
    )


def instance_terminated(it):
    return it.past.ec2.instance_state(it.instance, it.at) in ("shutting-down", "terminated")


def instance_full(it):
    past = it.past
    here = [
        each
        for each in past.story.volumes
        if any(past.states(each, it.instance, it.since - BLIND, it.at))
        or it.instance in past.promised_to(each, it.since, it.at, but=it.company)
    ]
    return it.ec2_refused() or 1 + len(here) >= past.story.slots


def volume_mounted(it):
    """The last report that the database surely has, or a later one, names the volume."""
    reports = [e for e in it.past.notes.reports if e.instance == it.instance and e.began <= it.at]
    stored = (e for e in reports if e.stored and not it.past.was_forgotten(e.ended, it.at))
    last = max((each.began for each in stored if each.ended < it.asked_from), default=0)
    return any(set(it.named) & set(each.mounted) for each in reports if each.began >= last)


def superseded(it):
    """Another request for the instance took its place, or the volume was attached anew by hand."""
    if it.was_in_doubt():
        return True
    leaving = it.kind in ("release", "detach")
    kinds = ["claim", "attach"] if leaving else ["release", "detach"]
    kinds += ["attach"] if it.kind == "claim" else []
    if it.kind == "claim" and it.own_jobs and it.past.of_kind("restore", it.asked_from, it.at):
        return True  # which ends its move
    asked = (each for kind in kinds for each in it.past.of_kind(kind, it.asked_from, it.at))
    anew = leaving and any(map(it.was_changed_by_hand, it.named))
    return anew or any(each.instance == it.instance for each in asked)
