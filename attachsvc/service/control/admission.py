"""Makes and stores a job, whether a caller or one of a class's rules asks for it."""

from dataclasses import replace
from typing import Any

from attachsvc.common.errors import Code, Error, error_of
from attachsvc.service import fairness
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.core.attachment.takeover import in_use
from attachsvc.service.core.dataset import zones
from attachsvc.service.core.dataset.known_volume import busy_problem, replaced_problem
from attachsvc.service.core.dataset.tags import REPLACES_TAG, is_copy
from attachsvc.service.core.job import cancelling
from attachsvc.service.core.job.job import ClassRule, Job, JobKind
from attachsvc.service.store.attachment import attachments, instances
from attachsvc.service.store.dataset import datasets, inventory, known_volumes, lineage
from attachsvc.service.store.job import jobs
from attachsvc.service.store.operation import watching
from attachsvc.service.store.topics import report_topic
from attachsvc.service.store.transaction import Transaction

FOR_LIVE_COPIES_ONLY = (JobKind.CHANGE, JobKind.MOVE, JobKind.RESTORE, JobKind.HANDOVER)
_MOST_RIVALS = 1000


def new_job(deps: Dependencies, kind: JobKind, actor: str, **fields: Any) -> Job:
    return Job(deps.new_job_id(), kind, actor, deps.clock.now(), **fields)


def accept_job(deps: Dependencies, tx: Transaction, job: Job) -> Job:
    """Store the job, or return the running one that an identical request has started."""
    holders = jobs.holding(tx, job.volume_ids + job.earlier_copy_ids)
    for volume_id, holder in holders.items():
        is_repeat = job.request_digest and holder.request_digest == job.request_digest
        if is_repeat and holder.may_be_joined:
            return holder
        if not (_ends(job, holder) or _follows(job, holder)):
            raise _busy(job, volume_id, holder)
    if job.kind in FOR_LIVE_COPIES_ONLY:
        _check_live(tx, job)
    if job.moves or (job.replaces and _leaves_its_zone(tx, job)):
        _check_zone(tx, job)
    for record in attachments.of_volumes(tx, job.detached_ids):
        if record.attach:
            raise error_of(in_use(record.volume_id, record.instance_id))
    most = deps.settings.max_unfinished
    (in_all, in_group) = jobs.count_running(tx, job.group)
    if not fairness.has_room(most, in_all=in_all, in_group=in_group):
        detail = f"{most} jobs are running, which is the limit"
        raise Error(Code.TOO_MANY_REQUESTS, detail, retry_after=5)
    ended = {each.id: each for each in holders.values()}
    for holder in ended.values():
        if _ends(job, holder):
            jobs.save(tx, cancelling.ended_by(job, holder, watching.watched_from(tx)), holder)
        else:
            jobs.save(tx, replace(holder, followed_by=job.id), holder)
    _note_silence(tx, job.holder_ids)
    return jobs.add(tx, replace(job, after_job_ids=tuple(ended)))


def _check_live(tx: Transaction, job: Job) -> None:
    """Refuse a job on a volume that has been replaced, or that is a claim's copy of a backup."""
    for each in known_volumes.get_many(tx, job.volume_ids).values():
        if problem := replaced_problem(each):
            raise error_of(problem)
    for creation in job.creations:
        if is_copy(creation.spec.tags):
            detail = f"{creation.replaces} is a claim's copy of a backup, and ends with that claim"
            raise Error(Code.INVALID_REQUEST, f"{detail}; make a volume from its snapshot")


def _ends(job: Job, holder: Job) -> bool:
    """Whether the job that has the volumes is to fail, so that the new one can have them."""
    if holder.rule is ClassRule.BACKUP:
        return job.rule is None and not holder.is_taken
    return job.kind is JobKind.RESTORE and holder.gives_way


def _follows(job: Job, holder: Job) -> bool:
    """Whether the new job can wait behind a snapshot, which needs its volumes only for a moment."""
    is_brief = holder.is_taken or job.kind is holder.kind is JobKind.SNAPSHOT
    return is_brief and job.rule is None


def _busy(job: Job, volume_id: str, holder: Job) -> Error:
    """The refusal of a job whose volume another job holds."""
    error = error_of(busy_problem(volume_id, holder.id, holder.kind))
    if job.kind is JobKind.RESTORE and not holder.error:
        error.detail += f"; wait for it, or end it with `attachsvc jobs {holder.id} --cancel`"
    return error


def _note_silence(tx: Transaction, instance_ids: tuple[str, ...]) -> None:
    """Have the next report of these agents stored even if it is a repeat, so that a job sees it."""
    for each in instances.get_many(tx, instance_ids):
        if each.report.revision:
            instances.save(tx, [replace(each, report=replace(each.report, silent=True))])
            tx.announce(report_topic(each.id))


def _leaves_its_zone(tx: Transaction, restore: Job) -> bool:
    dataset = datasets.of_volume(tx, restore.volume_ids[0])
    return dataset is not None and dataset.zone != restore.creations[0].spec.zone


def _check_zone(tx: Transaction, move: Job) -> None:
    """Refuse a move to a zone in which a per-zone claim has, or is getting, another dataset.

    It runs in the transaction that stores the move, so that two moves cannot both take one zone.
    """
    zone, of_group = move.creations[0].spec.zone, datasets.of_group(tx, move.group)
    moving = {each.replaces or "": each.spec.tags for each in move.creations}
    there: dict[str, zones.Tags] = {}
    for tags in zones.per_zone_claims(moving.values(), of_group):
        query = inventory.Query(_MOST_RIVALS, zone=zone, tags=tuple(map("=".join, tags.items())))
        listed = [e.volume for e in inventory.page(tx, query) if e.volume.state != "deleting"]
        replaced = lineage.replacements_among(tx, listed)
        there |= {each.id: each.tags for each in listed if each.id not in replaced}
    new = jobs.new_volumes(tx, tx.now - inventory.LAG)
    # A restore ends the move that is bringing the same volumes there, whose copies then go.
    coming = (each for _, each in new if each.tags.get(REPLACES_TAG) not in moving)
    there = {id: tags for id, tags in there.items() if tags.get(REPLACES_TAG) not in moving}
    there |= {each.name: each.tags for each in coming if each.zone == zone}
    ids = {*there, *(id for each in of_group if each.zone == zone for id in each.volume_ids)}
    deleted = {id for id, each in known_volumes.get_many(tx, ids).items() if each.gone_at}
    zones.check_move(moving, zone, of_group, there, deleted)
