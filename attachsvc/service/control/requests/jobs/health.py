"""What the status and the gauges say of jobs, classes, and volumes that cannot grow or expire."""

import math
from typing import NamedTuple

from attachsvc import wire
from attachsvc.service.control import present
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.control.sweeps.growth import still_blocked
from attachsvc.service.core.dataset import spare
from attachsvc.service.core.dataset.classes import Classes, VolumeClass, class_of
from attachsvc.service.core.dataset.known_volume import KnownVolume
from attachsvc.service.core.job.job import Job, JobKind, JobState
from attachsvc.service.core.observation import ObservedVolume
from attachsvc.service.metrics import Metrics
from attachsvc.service.store.dataset import inventory, known_volumes
from attachsvc.service.store.dataset import spare as stored_spare
from attachsvc.service.store.job import job_totals
from attachsvc.service.store.transaction import Transaction

_SHOWN = 20
_FAILURES_LAST = 3600  # seconds for which a failed job counts as a trouble


class StatusOfJobs(NamedTuple):
    """The fields of `wire.Status` that are about jobs and classes."""

    running_jobs: int
    running_job_list: list[wire.Job]
    failed_jobs: int
    failed_job_list: list[wire.Job]
    blocked_volumes: int
    blocked_volume_list: list[wire.BlockedGrowth]
    kept_volumes: int
    kept_volume_list: list[wire.KeptVolume]
    classes: list[wire.ClassUsage]


def summary(tx: Transaction, deps: Dependencies) -> StatusOfJobs:
    running = job_totals.running(tx, _SHOWN)
    failed = job_totals.failed_since(tx, tx.now - _FAILURES_LAST, _SHOWN)
    blocked = still_blocked(tx, deps.classes, known_volumes.growth_blocked(tx))
    kept = _kept_in_doubt(tx, deps.classes)
    return StatusOfJobs(
        running.total,
        [present.job(each) for each in running.first],
        failed.total,
        [present.job(each) for each in failed.first],
        len(blocked),
        blocked[:_SHOWN],
        len(kept),
        kept[:_SHOWN],
        [_usage(tx, each) for _, each in sorted(deps.classes.items())],
    )


def set_gauges(metrics: Metrics, status: wire.Status, running: list[Job], now: float) -> None:
    for kind in JobKind:
        ages = [max(0, now - each.created_at) for each in running if each.kind is kind]
        metrics.running_jobs.labels(kind).set(len(ages))
        metrics.oldest_job.labels(kind).set(max(ages, default=0))
        # Prometheus sees no increase in a series that first appears at 1.
        for state in (JobState.DONE, JobState.FAILED):
            metrics.jobs_ended.labels(kind, state)
    metrics.failed_jobs.set(status.failed_jobs)
    metrics.blocked_volumes.set(status.blocked_volumes)
    metrics.kept_volumes.set(status.kept_volumes)
    for each in status.classes:
        metrics.class_volumes.labels(each.name).set(each.volumes)
        metrics.class_max_volumes.labels(each.name).set(each.max_volumes)


def _kept_in_doubt(tx: Transaction, classes: Classes) -> list[wire.KeptVolume]:
    """The old copies that a class or a failed job would have deleted, were they proven spare."""
    old, kept = known_volumes.old_copies(tx), []
    listed = inventory.get_many(tx, [each.volume_id for each in old if not each.gone_at])
    for known in old:
        volume = listed[known.volume_id].volume if known.volume_id in listed else None
        if reason := _why_in_doubt(tx, known, volume, classes):
            name, size = (volume.tags.get("Name"), volume.size_gib) if volume else (None, None)
            kept.append(
                wire.KeptVolume(
                    volume_id=known.volume_id, volume_name=name, size_gib=size, reason=reason
                )
            )
    return kept


def _why_in_doubt(
    tx: Transaction, known: KnownVolume, volume: ObservedVolume | None, classes: Classes
) -> str | None:
    """Why this old copy is kept although it would otherwise be deleted, if it is.

    `volume` is None if it has been deleted, or has no group.
    """
    made = known.made
    its_class = (
        class_of(classes, volume) if volume else classes.get((made and made.class_name) or "")
    )
    expires = (made and made.discarded) or (its_class and its_class.delete_replaced_after)
    just_replaced = tx.now < (known.replaced_at or 0) + inventory.LAG
    if just_replaced and known.replacement and not known.attached_again:
        return None
    if not expires or not (volume or known.gone_at):
        return None
    copy = stored_spare.old_copy(tx, known)
    live = {id: each.volume for id, each in inventory.get_many(tx, copy.live_ids).items()}
    reason = spare.why_kept(copy, volume, live)
    if volume or not reason:
        return reason
    command = f"attachsvc snapshot delete {known.move_snapshot_id}"
    return f"it is gone, but the snapshot of its move is left until `{command}`: {reason}"


def _usage(tx: Transaction, of: VolumeClass) -> wire.ClassUsage:
    count = inventory.count_in_class(tx, of.name, of.groups).listed
    nearly_full = count > 0 and of.max_volumes - count <= math.ceil(of.max_volumes / 5)
    return wire.ClassUsage(
        name=of.name, volumes=count, max_volumes=of.max_volumes, nearly_full=nearly_full
    )
