"""Claims never share a set out among instances, and a set is moved or restored whole."""

from tests.simulation.checks.past import BLIND, landed_late, pair_of, require
from tests.simulation.story import SETTLE_TIME
from tests.simulation.volumes.past import JOB_TAG


def check_claims(past):
    for call in past.effective("AttachVolume"):
        volume, instance = pair_of(call)
        claims = [
            e for e in past.of_kind("claim", call.at - BLIND, call.at) if e.instance == instance
        ]
        its_set = past.set_of(volume, call.at)
        if not (its_set and claims) or _attached_by_id(past, volume, instance):
            continue
        chosen_from = min(each.began for each in claims) - BLIND
        for other in past.story.volumes:
            others_set = past.set_of(other, call.at)
            if other == volume or not others_set or not past.is_live(other, call.at):
                continue
            for held in past.attachments(other, call.at, call.at):
                if not _stood_in_the_way(past, held, chosen_from, call.at):
                    continue
                if held.instance == instance:
                    alike = others_set == its_set or not _by_a_claim(past, held)
                    require(alike, "one instance got two sets:", call, held)
                else:  # not even for a moment, or from a holder that is down
                    require(others_set != its_set, "a set is split:", call, held)


def _attached_by_id(past, volume, instance):
    """An operator who names a volume is not bound by its set."""
    return any(
        (e.kind, e.volume, e.instance) == ("attach", volume, instance) for e in past.requests
    )


def _by_a_claim(past, held):
    """A call that lands late may outlive its claim, and is then undone."""
    late = any(landed_late(e) and e.landed_at == held.attach_time for e in past.attaches)
    return held.by == "call" and not (late or _attached_by_id(past, held.volume, held.instance))


def _stood_in_the_way(past, held, start, end):
    """A claim attached it, or it was there before this claim chose; and it was not being let go."""
    released = past.was_let_go(held.volume, held.instance, start, end)
    staying = held.state in ("attaching", "attached") and not released
    return staying and (_by_a_claim(past, held) or held.attach_time < start)


def check_replaced_whole(past):
    for copy in past.copies:
        job, born = past.job_of(copy), past.at_birth(copy)
        its_set = past.set_of(copy, past.made_by[copy].landed_at)
        if (
            job.state != "done"
            or not its_set
            or not _known_as_a_set(past, past.original(copy), job)
        ):
            continue
        for other in past.story.volumes:
            left = past.is_live(other, job.ended + 1e-3) and past.exists(other, job.ended)
            if not left or past.set_of(other, job.ended) != its_set:
                continue
            found = past.at_birth(other)
            if job.last.kind == "move":
                require(found.zone == born.zone, "a set is split:", other, "stays behind", copy)
            else:
                together = found.tags.get(JOB_TAG) == born.tags[JOB_TAG]
                require(together, "a set is split:", other, "is not restored with", copy)
                as_one = _are_of_one_moment(past, found.snapshot, born.snapshot)
                require(as_one, "a set is split:", other, copy, "are of two moments")


def _are_of_one_moment(past, *snapshot_ids):
    """One call took them, or one job did, with no instance having the volumes in between."""
    taken = [past.at_birth(each) for each in snapshot_ids]
    first, last = sorted(each.started_at for each in taken)
    one_job = past.job_of(snapshot_ids[0]) is past.job_of(snapshot_ids[1])
    free = not any(past.attachments(each.volume, first, last) for each in taken)
    return first == last or (one_job and free)


def check_half_restored(past):
    """No claim gets a restored volume while another of that restore is still the old one."""
    for write in (e for e in past.contents.writes if e.request and "same" in e.request.options):
        job = past.job_of(write.volume)
        if job is None or job.shown.kind != "restore":
            continue
        left = [
            each
            for each in job.shown.volume_ids
            if past.is_live(each, write.at) and past.has_its_tags(each, write.at)
        ]
        require(not left, "a set is split:", left, "are not restored with", write)


def _known_as_a_set(past, volume, job):
    """Only a claim tells the service which tag ties a set together, until an admin's `forget`."""
    line = past.line_of(volume)
    forgets = (e for e in past.of_kind("forget", 0, job.began) if not e.refused)
    given_up_at = max((e.closed for e in forgets if e.volume == volume), default=0)
    return (line[-1] in past.made_by and not given_up_at) or any(
        each.kind == "claim" and each.volume in line and each.closed < job.began - SETTLE_TIME
        for each in past.requests
        if each.began > given_up_at and not past.was_forgotten(each.closed, job.began)
    )
