"""A cancelled job stays undone, and an abandoned volume stays out of use."""

from attachsvc.common.errors import Code
from tests.simulation.checks.past import SLACK, require

SILENT_AFTER = 180  # seconds


def check_cancelled_jobs_fail(past):
    for request in past.requests:
        if request.kind == "cancel" and request.reply and not request.refused:
            job = past.story.jobs[request.options["job"]]
            undone = past.was_forgotten(request.ended, past.story.now())
            require(
                undone or (job.again or job).state == "failed", "done although cancelled:", request
            )


def check_claims_do_not_start_again(past):
    """Until one of the instance's claims is released, or has had a volume."""
    for job in past.story.jobs.values():
        shown = job.shown
        if not (job.claim_name and shown.error and shown.error.code == Code.CANCELLED):
            continue
        for later in past.jobs_during(job.ended + 1e-6, past.story.now()):
            same = (later.shown.instance_id, later.shown.kind) == (shown.instance_id, shown.kind)
            if shown.kind == "move":
                same = same and set(later.shown.volume_ids) == set(shown.volume_ids)
            else:
                same = same and later.claim_name == job.claim_name
            if same and later.began > job.began:
                require(
                    _was_lifted(past, job, later.began), "a cancelled job began again:", later.shown
                )


def _was_lifted(past, job, at):
    instance = job.shown.instance_id
    released = any(e.instance == instance for e in past.of_kind("release", job.began, at))
    spells = past.story.claims.of(instance, job.claim_name, job.ended, at)
    return released or any(e.state == "held" for e in spells) or past.in_doubt(job.began, at)


def check_abandoned(past):
    for job in past.story.jobs.values():
        if job.state != "done" or not past.abandoned_by(job):
            continue
        for volume in job.shown.volume_ids:
            for each in past.requests:
                given = each.volume == volume and each.kind in ("claim", "attach")
                if given and each.began > job.ended and "restore" not in each.options:
                    require(not each.succeeded, "an abandoned volume was given out:", each)
            for each in past.attachments(volume, job.began - SLACK, job.began - SLACK):
                stayed = all(past.states(volume, each.instance, job.began - 5, job.ended))
                alive = stayed and _reported(past, each.instance, job)
                require(not alive, "abandoned while its agent reported:", volume, each.instance)


def _reported(past, instance, job):
    """Lately, and the instance has run ever since."""
    return any(
        job.began - SILENT_AFTER + SLACK < each.began and each.ended < job.ended - SLACK
        for each in past.notes.reports
        if each.instance == instance
        and each.stored
        and not past.was_forgotten(each.ended, job.ended)
        if all(
            past.ec2.instance_state(instance, at) == "running"
            for at in past.moments(instance, each.began - 5, job.ended)
        )
    )
