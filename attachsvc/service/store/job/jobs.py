"""Jobs, and the volumes that they hold. A unique index lets one job at a time have a volume."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, Select, delete, func, insert, select, tuple_

from attachsvc.common.errors import Problem
from attachsvc.common.events import Kind
from attachsvc.common.tags import JOB_TAG
from attachsvc.service.core.dataset.dataset import Reservation
from attachsvc.service.core.dataset.known_volume import busy_problem, replaced_problem
from attachsvc.service.core.dataset.sets import NewVolume
from attachsvc.service.core.job.job import Job, JobKind, JobState
from attachsvc.service.core.job.steps import event_on_job
from attachsvc.service.core.observation import ObservedVolume
from attachsvc.service.store.dataset import datasets, known_snapshots, known_volumes
from attachsvc.service.store.schema import job_keys, job_volumes
from attachsvc.service.store.schema import jobs as table
from attachsvc.service.store.sql import session
from attachsvc.service.store.sql.bodies import Body
from attachsvc.service.store.sql.keys import digest
from attachsvc.service.store.topics import claim_topic, freed_topic, job_topic, requests_topic
from attachsvc.service.store.transaction import Transaction

_RECENT = 5
_JOB = Body(Job, cached=512)
_BODIES = select(table.c.body)
_RUNNING = table.c.state == JobState.RUNNING.value
_NEWEST_FIRST = (table.c.created_at.desc(), table.c.id.desc())
BY_ID = session.Lookup(table.c.id, table.c.body)
HOLDER = session.Lookup(job_volumes.c.held_volume, job_volumes.c.job_id)
HELD = session.Query(
    select(job_volumes.c.held_volume, table.c.body)
    .join(table, table.c.id == job_volumes.c.job_id)
    .where(_RUNNING, job_volumes.c.held_volume.is_not(None))
)
RUNNING_IDS = session.Query(select(table.c.id).where(_RUNNING))
_OLDEST_FIRST = _BODIES.where(_RUNNING).order_by(table.c.created_at)
_RESERVING = _BODIES.where(_RUNNING, table.c.reserves_places)
RUNNING_BY_GROUP = session.Query(
    select(table.c.group_name, func.count()).where(_RUNNING).group_by(table.c.group_name)
)


@dataclass(frozen=True, slots=True)
class Query:
    limit: int
    state: str | None = None
    volume_id: str | None = None
    before: str | None = None  # a job's id


def get_many(tx: Transaction, job_ids: Collection[str]) -> dict[str, Job]:
    return {each.id: each for each in map(_JOB.parse, tx.look_up_all(BY_ID, job_ids))}


def get(tx: Transaction, job_id: str) -> Job | None:
    return next(map(_JOB.parse, tx.look_up(BY_ID, job_id).values()), None)


def by_key(tx: Transaction, idempotency_key: str) -> Job | None:
    query = select(job_keys.c.job_id).where(job_keys.c.digest == digest(idempotency_key))
    return get(tx, job_id) if (job_id := tx.run(query).scalar()) else None


def count_keys(tx: Transaction, job_id: str) -> int:
    count: int = tx.run(select(func.count()).where(job_keys.c.job_id == job_id)).scalar_one()
    return count


def add_key(tx: Transaction, job_id: str, idempotency_key: str) -> None:
    row = {"digest": digest(idempotency_key), "idempotency_key": idempotency_key, "job_id": job_id}
    tx.run(insert(job_keys), **row)


def running(tx: Transaction) -> list[Job]:
    """The running jobs, oldest first."""
    return _JOB.load(tx, _OLDEST_FIRST)


def failures_since(tx: Transaction, moment: float) -> list[Job]:
    """The jobs that have failed since then, the latest first."""
    return _JOB.load(tx, _failed_since(moment).order_by(table.c.updated_at.desc()))


def running_ids(tx: Transaction) -> frozenset[str]:
    return frozenset(tx.fetch(RUNNING_IDS).scalars())


def count_running(tx: Transaction, group: str) -> tuple[int, int]:
    """How many jobs are running in all, and in that group."""
    counts: dict[str, int] = dict(tx.fetch(RUNNING_BY_GROUP))
    return sum(counts.values()), counts.get(group, 0)


def page(tx: Transaction, query: Query) -> list[Job]:
    """A page of jobs, newest first."""
    found = _BODIES.order_by(*_NEWEST_FIRST).limit(query.limit)
    if query.state:
        found = found.where(table.c.state == query.state)
    if query.volume_id:
        found = found.where(_is_on(query.volume_id))
    if query.before:
        if (last := get(tx, query.before)) is None:
            return []
        found = found.where(tuple_(table.c.created_at, table.c.id) < (last.created_at, last.id))
    return _JOB.load(tx, found)


def just_taken(tx: Transaction, volume_id: str, since: float) -> set[str]:
    """The snapshots that jobs on the volume have seen completed since then."""
    recent = page(tx, Query(_RECENT, JobState.DONE.value, volume_id))
    return {id for each in recent if each.updated_at >= since for id in each.snapshot_ids}


def failed_since(tx: Transaction, kind: JobKind, volume_id: str, moment: float) -> bool:
    """Whether a job of this kind has failed on the volume, no earlier than that."""
    failed = _JOB.load(tx, _failed_since(moment).where(_is_on(volume_id)))
    return any(each.kind is kind for each in failed)


def holding(tx: Transaction, volume_ids: Collection[str]) -> dict[str, Job]:
    """The job that has each of these volumes to itself, where one has."""
    tx.load([HOLDER.of(*volume_ids)])
    job_ids = {id: job_id for id in volume_ids for job_id in tx.look_up(HOLDER, id).values()}
    tx.load([BY_ID.of(*job_ids.values())])
    return {id: job for id, job_id in job_ids.items() if (job := get(tx, job_id))}


def busy_among(tx: Transaction, volumes: Collection[ObservedVolume]) -> dict[str, Problem]:
    """Those that a job needs left alone, even a new one whose id that job has yet to learn."""
    holders = holding(tx, [each.id for each in volumes])
    if tagged := {each.id: each.tags[JOB_TAG] for each in volumes if JOB_TAG in each.tags}:
        at_work = running_ids(tx)
        makers = {id: get(tx, job_id) for id, job_id in tagged.items() if job_id in at_work}
        holders |= {id: job for id, job in makers.items() if job}
    return {id: busy_problem(id, e.id, e.kind) for id, e in holders.items() if e.bars_attaching}


def bar_on(tx: Transaction, volume_id: str) -> Problem | None:
    """Why the volume may not be attached: a job needs it free, or it has been replaced."""
    if (job := holding(tx, [volume_id]).get(volume_id)) and job.bars_attaching:
        return busy_problem(volume_id, job.id, job.kind)
    known = known_volumes.get(tx, volume_id)
    return None if known.replaced_at is None else replaced_problem(known)


def reserving(tx: Transaction) -> list[Job]:
    """The jobs that hold places in a class, for volumes whose ids are not known yet."""
    return _JOB.load(tx, _RESERVING)


def held_ids(tx: Transaction) -> set[str]:
    """The volumes that some job needs left detached."""
    rows = tx.fetch(HELD)
    return {volume_id for volume_id, body in rows if _JOB.parse(body).bars_attaching}


def new_volumes(tx: Transaction, since: float) -> list[tuple[float, NewVolume]]:
    """Those that jobs are making, or have made since then, each with when it surely existed."""
    at_work = running(tx)
    coming = [
        (
            math.inf,
            NewVolume(job.id, each.volume_id, each.spec.zone, each.spec.tags, finished=False),
        )
        for job in at_work
        for each in job.creations
    ]
    running_ids = {each.id for each in at_work}
    return coming + [
        (made.at, NewVolume(made.job_id, each.volume_id, made.zone, made.tags, finished=True))
        for each in known_volumes.made_since(tx, since)
        if (made := each.made) and made.job_id not in running_ids and not each.replaced_by
    ]


def add(tx: Transaction, job: Job) -> Job:
    """Store a new job, and record who asked for what."""
    job = replace(job, created_at=tx.now, fresh_after=tx.now, waiting_for="reading from EC2")
    tx.events += [
        event_on_job(job, Kind.JOB_REQUESTED, job.in_words(), volume_id)
        for volume_id in job.volume_ids or [None]
    ]
    return save(tx, job, None)


def save(tx: Transaction, job: Job, before: Job | None) -> Job:
    """Store the job and the volumes that it holds, and wake all who wait on what has changed."""
    job = replace(job, updated_at=tx.now)
    _JOB.upsert(tx, table, [_row(job)])
    if before is None or _holds(job) != _holds(before):
        tx.upsert(job_volumes, _holds(job))
    known_snapshots.follow(tx, job, before)
    tx.announce(job_topic(job.id))
    if before and (job.release or job.kind is JobKind.SNAPSHOT):
        _tell_others(tx, job, before)
    if before and before.running and not job.running:
        tx.announce(freed_topic(job.group))
        tx.announce(*([claim_topic(job.claim.instance_id, job.claim.name)] if job.claim else []))
    return job


def prune(tx: Transaction, before: float, limit: int) -> int:
    ended = select(table.c.id).where(~_RUNNING, table.c.updated_at < before).limit(limit)
    if ids := list(tx.run(ended).scalars()):
        tx.run(delete(job_volumes).where(job_volumes.c.job_id.in_(ids)))
        tx.run(delete(job_keys).where(job_keys.c.job_id.in_(ids)))
        tx.run(delete(table).where(table.c.id.in_(ids)))
    return len(ids)


def _tell_others(tx: Transaction, job: Job, before: Job) -> None:
    """Tell the agents and the waiting claims what the job has changed for them."""
    if job.agent_requests != before.agent_requests:
        tx.announce(*map(requests_topic, job.agent_requests | before.agent_requests))
    if (job.bars_attaching, job.holds_volumes) != (before.bars_attaching, before.holds_volumes):
        tx.announce(freed_topic(job.group))
    kept_for = job.kept_for
    if kept_for != before.kept_for or (kept_for and job.running != before.running):
        ended_at = None if job.running else tx.now
        datasets.reserve(tx, job.volume_ids, Reservation(kept_for, ended_at) if kept_for else None)


def _holds(job: Job) -> list[dict[str, Any]]:
    """The job's rows of `job_volumes`. `held_volume` is set while it has that one to itself."""
    ids = job.all_volume_ids + job.earlier_copy_ids
    held = (job.new_volume_ids if job.ended_by else ids) if job.holds_volumes else ()
    return [
        {"job_id": job.id, "volume_id": e, "held_volume": e if e in held else None} for e in ids
    ]


def _row(job: Job) -> dict[str, Any]:
    return {
        "id": job.id,
        "state": job.state.value,
        "created_at": job.created_at,
        "updated_at": job.updated_at,
        "group_name": job.group,
        "reserves_places": job.reserves_places,
        "body": job,
    }


def _failed_since(moment: float) -> Select[Any]:
    return _BODIES.where(table.c.state == JobState.FAILED.value, table.c.updated_at >= moment)


def _is_on(volume_id: str) -> ColumnElement[bool]:
    return table.c.id.in_(select(job_volumes.c.job_id).where(job_volumes.c.volume_id == volume_id))
