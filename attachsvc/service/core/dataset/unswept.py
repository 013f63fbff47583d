"""Keeps an outdated copy from a request that gives its id, until the first sweep has ended.

A database that was lost or put back learns from that sweep which volumes have been replaced. Until
then an attach, or a request for a job, asks EC2 for the copies itself.
"""

from attachsvc.service.core import reads
from attachsvc.service.core.dataset.tags import REPLACES_TAG, replaced_among
from attachsvc.service.core.reads import Observation
from attachsvc.service.core.steps import Look, Wait

COPIES = reads.volumes_with({}, key=REPLACES_TAG)


def rule_out_later_copy(
    volume_id: str, seen: Observation, watched_from: float
) -> Look | Wait | None:
    """The step that must come before the volume is attached, or None if no copy names it.

    The tags alone refuse nothing: the copy may be that of a failed job, which the sweep will know.
    """
    volume, copies = seen.volume(volume_id), seen.reads.get(COPIES)
    if copies is None or copies.at < watched_from:
        return Look((COPIES,))
    known = {volume_id: volume.value} if volume and volume.value else {}
    if later := replaced_among(copies.value or (), known).get(volume_id):
        return Wait(f"the first sweep, which will tell whether {later} has replaced {volume_id}")
    return None
