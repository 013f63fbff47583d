"""Every refusal and every failed job has its cause in EC2's history, or in what others asked.

There is one function for each code, which takes a `Refusal` and says whether it has that cause.
A code without one is always wrong.
"""

from attachsvc.common.errors import Code
from tests.simulation.checks.past import require
from tests.simulation.volumes.checks.refusals import attachments, claims, jobs
from tests.simulation.volumes.checks.refusals.refusal import Refusal

CAUSES = {
    Code.NO_VOLUME_FREE: claims.no_volume_free,
    Code.CLASS_FULL: claims.class_full,
    Code.FORBIDDEN: claims.forbidden,
    Code.ATTACHMENT_NOT_FOUND: claims.nothing_to_release,
    Code.GENERATION_MISMATCH: claims.nothing_to_release,
    Code.VOLUME_BUSY: jobs.volume_busy,
    Code.REPLACED: jobs.replaced,
    Code.VOLUME_NOT_FOUND: jobs.volume_not_found,
    Code.SNAPSHOT_NOT_FOUND: jobs.snapshot_not_found,
    Code.NOT_OURS: jobs.not_ours,
    Code.SET_INCOMPLETE: jobs.set_incomplete,
    Code.INVALID_REQUEST: lambda it: jobs.would_shrink(it) or jobs.is_no_earlier_copy(it),
    Code.ZONE_TAKEN: jobs.zone_taken,
    Code.CANCELLED: jobs.cancelled,
    Code.NOT_CANCELLABLE: jobs.not_cancellable,
    Code.JOB_NOT_FOUND: jobs.job_not_found,
    Code.CREATE_FAILED: jobs.create_failed,
    Code.SNAPSHOT_FAILED: jobs.snapshot_failed,
    Code.VOLUME_IN_USE: attachments.volume_in_use,
    Code.ATTACH_FAILED: attachments.attach_failed,
    Code.INSTANCE_TERMINATED: attachments.instance_terminated,
    Code.INSTANCE_FULL: attachments.instance_full,
    Code.VOLUME_MOUNTED: attachments.volume_mounted,
    Code.SUPERSEDED: attachments.superseded,
    Code.EC2_REFUSED: Refusal.ec2_refused,
    Code.EXPIRED: lambda it: it.waited_in_vain() or claims.lapsed(it),
    Code.UNAVAILABLE: Refusal.was_not_attended_to,
    Code.TOO_MANY_REQUESTS: claims.not_read_in_time,
}


def check_refusals(past):
    for request in past.requests:
        error, at = past.failure_of(request)
        if error:
            cause = CAUSES.get(error.code, lambda _: False)
            right = cause(Refusal(past, request, error, at))
            require(right, "refused without cause:", error.code, request, error.detail)
