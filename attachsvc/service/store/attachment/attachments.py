"""The records of attachments, and the stored state that the planner works on."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import bindparam, delete, func, or_, select, true, tuple_

from attachsvc.common.events import Kind
from attachsvc.common.tags import GROUP_TAG
from attachsvc.service.core.attachment.events import state_after
from attachsvc.service.core.attachment.instance import Instance
from attachsvc.service.core.attachment.record import Pair, Phase, Record
from attachsvc.service.core.attachment.steps import Change, StoredState
from attachsvc.service.store.attachment import instances
from attachsvc.service.store.claim import claims
from attachsvc.service.store.dataset import histories, known_volumes
from attachsvc.service.store.job import jobs
from attachsvc.service.store.operation import meta, watching
from attachsvc.service.store.schema import attachments as table
from attachsvc.service.store.sql import bodies
from attachsvc.service.store.sql.session import Lookup, Need, Query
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
_HERE = table.c.instance_id == bindparam("i")
BY_INSTANCE = Lookup(table.c.instance_id, table.c.body)
BY_VOLUME = Lookup(table.c.volume_id, table.c.body)
_ACTIVE = (
    select(table.c.instance_id, table.c.volume_id)
    .where(table.c.active == true())  # spelt so for the index
    .order_by(table.c.unfinished_since)
)
COUNT_ACTIVE = Query(select(func.count()).where(table.c.active == true()))
_RECENT, _VOLUME_IDS = table.c.updated_at > bindparam("since"), select(table.c.volume_id)
_KEYED_VOLUME_IDS = _VOLUME_IDS.add_columns(*(each.label(None) for each in table.primary_key))
UNSETTLED = Query(
    _KEYED_VOLUME_IDS.where(
        or_(
            table.c.state == "attaching",
            table.c.state == "uncertain",
            (table.c.state == "attached") & _RECENT,
        )
    )
)
_LET_GO = _VOLUME_IDS.where(
    or_(table.c.state == "detaching", (table.c.state == "detached") & _RECENT)
)
_UNFINISHED = table.c.active & table.c.unfinished_since.is_not(None)


def get(tx: Transaction, pair: Pair) -> Record:
    """The pair's record, which is an empty one if the pair was never mentioned."""
    body = tx.look_up(BY_INSTANCE, pair.instance_id).get(pair)
    return bodies.RECORD.parse(body) if body else Record(*pair)


def instance_needs(*instance_ids: str) -> list[Need]:
    """The needs of `with_instances`, and of `get` for any pair on these instances."""
    return [instances.BY_ID.of(*instance_ids), BY_INSTANCE.of(*instance_ids)]


def needs(pair: Pair) -> list[Need]:
    """The needs of `stored_state`, and of applying a change to the pair."""
    return [
        *instance_needs(pair.instance_id),
        BY_VOLUME.of(pair.volume_id),
        known_volumes.BY_ID.of(pair.volume_id),
        jobs.HOLDER.of(pair.volume_id),
        jobs.RUNNING_IDS,
        meta.PAUSE_NEED,
        watching.NEED,
    ]


def stored_state(tx: Transaction, pair: Pair) -> StoredState:
    tx.load(needs(pair))
    record = get(tx, pair)
    may_call = record.attach is not None and (record.leaving or not record.landed)
    return StoredState(
        record=record,
        instance=instances.get(tx, pair.instance_id),
        neighbours=_others(tx.look_up(BY_INSTANCE, pair.instance_id), pair),
        siblings=_others(tx.look_up(BY_VOLUME, pair.volume_id), pair),
        paused=meta.pause(tx) is not None,
        bar=jobs.bar_on(tx, pair.volume_id) if may_call else None,
        running_jobs=jobs.running_ids(tx) if may_call else frozenset(),
        claimed_by_taker_at=_claimed_by_taker_at(tx, record),
        watched_from=watching.watched_from(tx),
    )


def of_instance(tx: Transaction, instance_id: str) -> list[Record]:
    return _sorted(tx.look_up(BY_INSTANCE, instance_id).values())


def with_instances(
    tx: Transaction, instance_ids: Collection[str]
) -> dict[str, tuple[Instance, list[Record]]]:
    tx.load(instance_needs(*instance_ids))
    return {each: (instances.get(tx, each), of_instance(tx, each)) for each in instance_ids}


def of_volumes(tx: Transaction, volume_ids: Collection[str]) -> list[Record]:
    return _sorted(tx.look_up_all(BY_VOLUME, volume_ids))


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
        tx.states_before.setdefault(each.pair, state_for_event(tx, each.pair, Kind.STATE_CHANGED))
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


def state_for_event(tx: Transaction, pair: Pair, kind: Kind) -> str | None:
    record = get(tx, pair)
    foreign = [] if record.occupies_slot else instances.get(tx, pair.instance_id).foreign([record])
    return state_after(kind, record, foreign)


def active(tx: Transaction) -> list[Pair]:
    return [Pair(*row) for row in tx.run(_ACTIVE)]


def changed_since(tx: Transaction, since: float) -> list[Record]:
    return _sorted(tx.run(_BODIES.where(table.c.updated_at >= since)).scalars())


def unsettled_since(tx: Transaction, read_at: float) -> set[str]:
    """The volumes that are being attached, or that a read from then may wrongly show as free."""

    def is_unsettled(row: Mapping[str, Any]) -> bool:
        recent = row["state"] == "attached" and row["updated_at"] > read_at
        return recent or row["state"] in ("attaching", "uncertain")

    return set(tx.fetch_where(UNSETTLED.given(since=read_at), table, is_unsettled))


def let_go_since(tx: Transaction, since: float) -> list[str]:
    """The volumes that the service is detaching, or has detached since then."""
    return sorted(set(tx.run(_LET_GO, since=since).scalars()))


def count_active(tx: Transaction) -> int:
    return int(tx.fetch(COUNT_ACTIVE).scalar_one())


def count_active_at_most(tx: Transaction) -> int:
    """`count_active`, perhaps a few too high, without a round trip after each write."""
    return tx.count_at_most(COUNT_ACTIVE, table, lambda row: row["active"])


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
    return bodies.RECORD.load(tx, _BODIES.where(_UNFINISHED).order_by(*order).limit(limit))


def stuck(tx: Transaction, before: float) -> list[tuple[Record, float]]:
    """Those that are uncertain or were asked for before then, each with the time of that."""
    since = table.c.unfinished_since
    is_stuck = (table.c.state == "uncertain") | (since < before)
    rows = tx.run(select(table.c.body, since).where(_UNFINISHED, is_stuck).order_by(since))
    return [(bodies.RECORD.parse(body), at) for body, at in rows]


def page(tx: Transaction, state: str | None, after: Pair | None, limit: int) -> list[Record]:
    key = (table.c.instance_id, table.c.volume_id)
    query = _BODIES.order_by(*key).limit(limit)
    query = query.where(table.c.state == state) if state else query
    return bodies.RECORD.load(tx, query.where(tuple_(*key) > after) if after else query)


def prune(tx: Transaction, before: float, limit: int) -> int:
    """Drop the records of pairs that have long been apart. A revocation is kept."""
    key = (table.c.instance_id, table.c.volume_id)
    done = ~table.c.listed & ~table.c.active & ~table.c.revoked & (table.c.updated_at < before)
    ended = select(*key).where(table.c.state.in_(("detached", "failed")), done).limit(limit)
    return tx.run(delete(table).where(tuple_(*key).in_(ended))).rowcount


def forget_instance(tx: Transaction, instance_id: str) -> None:
    tx.run(delete(table).where(_HERE), i=instance_id)
    instances.remove(tx, instance_id)


def _tell_those_who_wait(tx: Transaction, before: Record, after: Record) -> None:
    """Wake whom the change concerns: an ended request's callers, its claim, and the queue."""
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
    """When the claim was made whose takeover this record's detach is for, if there is one."""
    taker = record.detach.taker if record.detach else None
    freeing = (e for e in (claims.of_instance(tx, taker) if taker else ()) if e.terms.takeover)
    return min((each.since for each in freeing if record.volume_id in each.freeing), default=None)


def _others(found: Mapping[Any, str], pair: Pair) -> tuple[Record, ...]:
    return tuple(_sorted(body for key, body in found.items() if key != pair))


def _sorted(texts: Iterable[str]) -> list[Record]:
    return sorted(map(bodies.RECORD.parse, texts), key=lambda each: each.pair)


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
