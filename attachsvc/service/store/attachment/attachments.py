"""The records of attachments, and the stored state that the planner works on."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Executable, bindparam, delete, func, or_, select, tuple_

from attachsvc.common.tags import GROUP_TAG
from attachsvc.service.core.attachment.instance import Instance
from attachsvc.service.core.attachment.record import Pair, Phase, Record
from attachsvc.service.core.attachment.steps import Change, StoredState
from attachsvc.service.core.chunks import chunks
from attachsvc.service.store.attachment import instances
from attachsvc.service.store.claim import claims
from attachsvc.service.store.dataset import histories
from attachsvc.service.store.job import jobs
from attachsvc.service.store.operation import meta
from attachsvc.service.store.schema import attachments as table
from attachsvc.service.store.sql import bodies
from attachsvc.service.store.topics import (
    answer_topic,
    attachment_topic,
    claim_topic,
    freed_topic,
    instance_topic,
    volume_topic,
)
from attachsvc.service.store.transaction import Transaction

_BODIES = select(table.c.body)
_HERE, _THIS = table.c.instance_id == bindparam("i"), table.c.volume_id == bindparam("v")
_ONE = _BODIES.where(_HERE, _THIS)
_AROUND = _BODIES.where(or_(_HERE, _THIS))
_OF_INSTANCES = _BODIES.where(table.c.instance_id.in_(bindparam("ids", expanding=True)))
_OF_VOLUMES = _BODIES.where(table.c.volume_id.in_(bindparam("ids", expanding=True)))
_ACTIVE = select(table.c.instance_id, table.c.volume_id).where(table.c.active)
_COUNT_ACTIVE = select(func.count()).where(table.c.active)
_RECENT, _VOLUME_IDS = table.c.updated_at > bindparam("since"), select(table.c.volume_id)
_UNSETTLED = _VOLUME_IDS.where(table.c.state.in_(("attaching", "uncertain"))).union(
    _VOLUME_IDS.where(table.c.state == "attached", _RECENT)
)
_LET_GO = _VOLUME_IDS.where(
    or_(table.c.state == "detaching", (table.c.state == "detached") & _RECENT)
)
_UNFINISHED = table.c.active & table.c.unfinished_since.is_not(None)


def get(tx: Transaction, pair: Pair) -> Record:
    """A pair that was never mentioned has an empty record."""
    if (key := (table.name, *pair)) not in tx.bodies:
        tx.bodies[key] = tx.run(_ONE, i=pair.instance_id, v=pair.volume_id).scalar()
    return bodies.RECORD.parse(body) if (body := tx.bodies[key]) else Record(*pair)


def stored_state(tx: Transaction, pair: Pair) -> StoredState:
    around = _load(tx, _AROUND, i=pair.instance_id, v=pair.volume_id)
    tx.bodies.setdefault((table.name, *pair), None)
    record = get(tx, pair)
    may_call = record.attach is not None and (record.leaving or not record.landed)
    return StoredState(
        record=record,
        instance=instances.get(tx, pair.instance_id),
        neighbours=tuple(each for each in around if each.volume_id != pair.volume_id),
        siblings=tuple(each for each in around if each.instance_id != pair.instance_id),
        paused=meta.pause(tx) is not None,
        bar=jobs.bar_on(tx, pair.volume_id) if may_call else None,
        running_jobs=jobs.running_ids(tx) if may_call else frozenset(),
        claimed_by_taker_at=_claimed_by_taker_at(tx, record),
    )


def of_instance(tx: Transaction, instance_id: str) -> list[Record]:
    return _load(tx, _OF_INSTANCES, ids=[instance_id])


def with_instances(
    tx: Transaction, instance_ids: Collection[str]
) -> dict[str, tuple[Instance, list[Record]]]:
    found: dict[str, tuple[Instance, list[Record]]] = {
        each.id: (each, []) for each in instances.get_many(tx, instance_ids)
    }
    for record in _load(tx, _OF_INSTANCES, ids=list(instance_ids)):
        found[record.instance_id][1].append(record)
    return found


def of_volumes(tx: Transaction, volume_ids: Collection[str]) -> list[Record]:
    batches = chunks(list(volume_ids), 1000)
    return [record for ids in batches for record in _load(tx, _OF_VOLUMES, ids=ids)]


def by_volume(tx: Transaction, volume_ids: Collection[str]) -> dict[str, list[Record]]:
    found: dict[str, list[Record]] = {each: [] for each in volume_ids}
    for record in of_volumes(tx, volume_ids):
        found[record.volume_id].append(record)
    return found


def apply(tx: Transaction, change: Change, instance: Instance | None = None) -> None:
    """Store a planner's change.

    `instance` is the stored state's, and needed if the change is to its letters.
    """
    # What lets go of a reservation is written before what takes it.
    records = sorted(change.records, key=lambda each: each.holds_volume)
    for each in records:
        _tell_those_who_wait(tx, get(tx, each.pair), each)
    bodies.RECORD.upsert(tx, table, [_row(replace(each, updated_at=tx.now)) for each in records])
    tx.events += change.events
    for each in records:
        tx.announce(
            instance_topic(each.instance_id),
            volume_topic(each.volume_id),
            attachment_topic(each.pair),
        )
    if change.letters:
        assert instance is not None
        instances.save(tx, [replace(instance, letters=change.letters)])
    if change.foreign:
        histories.note_attached_by_others(tx, [each.pair for each in records])
    histories.note_attachments(tx, records)


def active(tx: Transaction) -> list[Pair]:
    return [
        Pair(row.instance_id, row.volume_id)
        for row in tx.run(_ACTIVE.order_by(table.c.unfinished_since))
    ]


def changed_since(tx: Transaction, since: float) -> list[Record]:
    return _load(tx, _BODIES.where(table.c.updated_at >= since))


def unsettled_since(tx: Transaction, read_at: float) -> set[str]:
    """The volumes that are being attached, or that a read from then may wrongly show as free."""
    return set(tx.run(_UNSETTLED, since=read_at).scalars())


def let_go_since(tx: Transaction, since: float) -> list[str]:
    """The volumes that the service is detaching, or has detached since then."""
    return sorted(set(tx.run(_LET_GO, since=since).scalars()))


def count_active(tx: Transaction) -> int:
    return int(tx.run(_COUNT_ACTIVE).scalar_one())


def count_by_state(tx: Transaction) -> dict[str, int]:
    counts = select(table.c.state, func.count().label("records")).group_by(table.c.state)
    return {row.state: row.records for row in tx.run(counts)}


def oldest_unfinished(tx: Transaction) -> float | None:
    since: float | None = tx.run(
        select(func.min(table.c.unfinished_since)).where(_UNFINISHED)
    ).scalar()
    return since


def unfinished(tx: Transaction, limit: int) -> list[Record]:
    order = (table.c.state != "uncertain", table.c.unfinished_since)
    return _in_order(tx, _BODIES.where(_UNFINISHED).order_by(*order).limit(limit))


def page(tx: Transaction, state: str | None, after: Pair | None, limit: int) -> list[Record]:
    key = (table.c.instance_id, table.c.volume_id)
    query = _BODIES.order_by(*key).limit(limit)
    query = query.where(table.c.state == state) if state else query
    return _in_order(tx, query.where(tuple_(*key) > after) if after else query)


def prune(tx: Transaction, before: float, limit: int) -> int:
    """Drop the records of pairs that have long been apart. A revocation is kept."""
    key = (table.c.instance_id, table.c.volume_id)
    done = ~table.c.listed & ~table.c.active & ~table.c.revoked & (table.c.updated_at < before)
    ended = select(*key).where(table.c.state.in_(("detached", "failed")), done).limit(limit)
    tx.bodies.clear()
    return tx.run(delete(table).where(tuple_(*key).in_(ended))).rowcount


def forget_instance(tx: Transaction, instance_id: str) -> None:
    tx.bodies.clear()
    tx.run(delete(table).where(_HERE), i=instance_id)
    instances.remove(tx, instance_id)


def _tell_those_who_wait(tx: Transaction, before: Record, after: Record) -> None:
    """The callers of a request that ends, the record's claim, and the claims in the queue."""
    ended = [e for e in (before.attach, before.detach) if e and not after.is_working_on(e.number)]
    if ended:
        tx.announce(answer_topic(after.pair))
    if (label := before.live_claim) and after.live_claim != label:
        claims.wake(tx, after.instance_id, label.name)
    elif label and before.attach in ended:  # a claim that waits for that attach is due already
        tx.announce(claim_topic(after.instance_id, label.name))
    if _hold(after) < _hold(before) or (before.leaving and not after.leaving):
        observed = instances.get(tx, after.instance_id).observed
        tx.announce(freed_topic(observed.tags.get(GROUP_TAG, "") if observed else ""))


def _hold(record: Record) -> int:
    """How firmly its instance has the volume. Each step down may let a waiting claim go on."""
    if record.desired == "attached":
        return 3
    return (2 if record.phase is not Phase.DETACHING else 1) if record.occupies_slot else 0


def _claimed_by_taker_at(tx: Transaction, record: Record) -> float | None:
    taker = record.detach.taker if record.detach else None
    freeing = (e for e in (claims.of_instance(tx, taker) if taker else ()) if e.terms.takeover)
    return min((each.since for each in freeing if record.volume_id in each.freeing), default=None)


def _load(tx: Transaction, query: Executable, **parameters: Any) -> list[Record]:
    return sorted(_in_order(tx, query, **parameters), key=lambda each: each.pair)


def _in_order(tx: Transaction, query: Executable, **parameters: Any) -> list[Record]:
    texts: Sequence[str] = tx.run(query, **parameters).scalars().all()
    records = [bodies.RECORD.parse(body) for body in texts]
    tx.bodies |= {(table.name, *each.pair): body for each, body in zip(records, texts, strict=True)}
    return records


def _row(record: Record) -> dict[str, Any]:
    exclusive = record.in_unique_indexes and record.holds_volume and not record.shared
    starts = [each.at for each in (record.attach, record.detach) if each]
    since = min(starts, default=record.timed_from or record.updated_at)
    return {
        "instance_id": record.instance_id,
        "volume_id": record.volume_id,
        "state": record.state,
        "listed": record.occupies_slot,
        "active": record.active,
        "revoked": record.revoked,
        "reserved_letter": record.letter if record.in_unique_indexes else None,
        "reserved_volume": record.volume_id if exclusive else None,
        "unfinished_since": since if record.unfinished else None,
        "updated_at": record.updated_at,
        "body": record,
    }
