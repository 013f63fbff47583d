"""What the service has done to volumes and snapshots, and which volume each unique claim had."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from sqlalchemy import bindparam, delete, func, select, update

from attachsvc.core.chunks import chunks
from attachsvc.core.volume.lifecycle import Lifecycle
from attachsvc.core.volume.tags import REPLACES_TAG
from attachsvc.store.bodies import Body
from attachsvc.store.keys import digest
from attachsvc.store.schema import claimed_volumes, made_snapshots
from attachsvc.store.schema import lifecycles as table
from attachsvc.store.topics import volume_topic
from attachsvc.store.transaction import Transaction

LIFECYCLE = Body(Lifecycle)
_BODIES = select(table.c.body)
_MANY = _BODIES.where(table.c.volume_id.in_(bindparam("ids", expanding=True)))
_MADE_SINCE = _BODIES.where(table.c.made_at >= bindparam("since"), ~table.c.gone)
_IDS_MADE_SINCE = select(table.c.volume_id).where(
    table.c.class_name == bindparam("name"), table.c.made_at >= bindparam("since"), ~table.c.gone
)
_HAD = select(claimed_volumes.c.volume_id).where(claimed_volumes.c.digest == bindparam("key"))


def get(tx: Transaction, volume_id: str) -> Lifecycle:
    return get_each(tx, [volume_id])[0]


def get_each(tx: Transaction, volume_ids: Collection[str]) -> list[Lifecycle]:
    """With an empty one for a volume of which nothing is stored."""
    known = get_many(tx, volume_ids)
    return [known.get(each) or Lifecycle(each) for each in volume_ids]


def get_many(tx: Transaction, volume_ids: Collection[str]) -> dict[str, Lifecycle]:
    """Only those of which something is stored."""
    batches = chunks(list(volume_ids), 1000)
    found = (each for ids in batches for each in _parsed(tx.run(_MANY, ids=ids).scalars()))
    return {each.volume_id: each for each in found}


def live_copy_of(tx: Transaction, volume_id: str) -> str:
    """The volume itself, or the last in the line of those that replaced it."""
    seen = {volume_id}
    while (later := get(tx, volume_id).replaced_by) and later not in seen:
        seen.add(volume_id := later)
    return volume_id


def line_of(tx: Transaction, volume_id: str, most: int) -> list[str]:
    """The volume, the one that it was made to replace, and so on back."""
    line = [volume_id]
    while len(line) < most and (made := get(tx, line[-1]).made) and REPLACES_TAG in made.tags:
        line.append(made.tags[REPLACES_TAG])
    return line


def made_since(tx: Transaction, since: float) -> list[Lifecycle]:
    return _parsed(tx.run(_MADE_SINCE, since=since).scalars())


def ids_made_in_class(tx: Transaction, class_name: str, since: float) -> frozenset[str]:
    return frozenset(tx.run(_IDS_MADE_SINCE, name=class_name, since=since).scalars())


def old_copies(tx: Transaction) -> list[Lifecycle]:
    """The replaced ones of which the volume, or the snapshot that moved it, may still exist."""
    query = _BODIES.where(table.c.replaced_at.is_not(None), ~table.c.gone | table.c.has_snapshot)
    return _parsed(tx.run(query.order_by(table.c.replaced_at)).scalars())


def moved_through(tx: Transaction, snapshot_ids: Collection[str]) -> dict[str, Lifecycle]:
    """The old copies whose move took one of these snapshots."""
    return {e.volume_id: e for e in old_copies(tx) if e.move_snapshot_id in snapshot_ids}


def growth_blocked(tx: Transaction) -> list[Lifecycle]:
    query = _BODIES.where(table.c.growth_blocked, ~table.c.gone, table.c.replaced_at.is_(None))
    return _parsed(tx.run(query.order_by(table.c.volume_id)).scalars())


def save(tx: Transaction, lifecycles: Collection[Lifecycle]) -> None:
    """The claims that had a volume go on to its replacement, and forget one that is gone."""
    LIFECYCLE.upsert(tx, table, [_row(each) for each in lifecycles])
    for each in lifecycles:
        if each.replaced_by:
            had_it = claimed_volumes.c.volume_id == each.volume_id
            tx.run(update(claimed_volumes).where(had_it).values(volume_id=each.replaced_by))
        elif each.gone_at:
            _drop_claims_on(tx, each.volume_id)
        tx.announce(volume_topic(each.volume_id))


def note_set(tx: Transaction, volume_ids: Collection[str], key: str) -> None:
    before = get_each(tx, volume_ids)
    save(tx, [replace(each, set_key=key) for each in before if each.set_key != key])


def note_attached_again(tx: Transaction, volume_ids: Collection[str]) -> None:
    """These are attached, which matters for those of them that have been replaced."""
    old = (each for each in get_many(tx, volume_ids).values() if each.replaced_by)
    save(tx, [replace(each, attached_again=True) for each in old if not each.attached_again])


def count_gone(tx: Transaction, volume_ids: Collection[str]) -> int:
    these = table.c.volume_id.in_(bindparam("ids", expanding=True))
    query = select(func.count()).where(table.c.gone, these)
    return sum(tx.run(query, ids=ids).scalar_one() for ids in chunks(list(volume_ids), 1000))


def volume_had_by(tx: Transaction, claim_key: str) -> str | None:
    return tx.run(_HAD, key=digest(claim_key)).scalar()


def remember_claim(tx: Transaction, claim_key: str, volume_id: str) -> None:
    if (before := volume_had_by(tx, claim_key)) and before != volume_id:
        _note_unclaimed(tx, before)
    row = {"digest": digest(claim_key), "claim_key": claim_key, "volume_id": volume_id}
    tx.upsert(claimed_volumes, [row])


def forget_claims_on(tx: Transaction, volume_id: str) -> bool:
    """Whether any claim remembered it."""
    if was_remembered := _drop_claims_on(tx, volume_id):
        _note_unclaimed(tx, volume_id)
    return was_remembered


def remembered_among(tx: Transaction, volume_ids: Collection[str]) -> frozenset[str]:
    column = claimed_volumes.c.volume_id
    return frozenset(tx.run(select(column).where(column.in_(volume_ids))).scalars())


def note_snapshots(tx: Transaction, job_id: str, snapshot_ids: Iterable[str]) -> None:
    tx.upsert(made_snapshots, [{"snapshot_id": each, "job_id": job_id} for each in snapshot_ids])


def own_snapshots_among(tx: Transaction, snapshot_ids: Collection[str]) -> frozenset[str]:
    column = made_snapshots.c.snapshot_id
    return frozenset(tx.run(select(column).where(column.in_(snapshot_ids))).scalars())


def _drop_claims_on(tx: Transaction, volume_id: str) -> bool:
    had_it = claimed_volumes.c.volume_id == volume_id
    return tx.run(delete(claimed_volumes).where(had_it)).rowcount > 0


def _note_unclaimed(tx: Transaction, volume_id: str) -> None:
    """A volume that has held a unique claim's data never passes for a cache again."""
    save(tx, [replace(get(tx, volume_id), was_claimed_as_unique=True)])


def _parsed(bodies: Iterable[str]) -> list[Lifecycle]:
    return [LIFECYCLE.parse(body) for body in list(bodies)]


def _row(lifecycle: Lifecycle) -> dict[str, Any]:
    made = lifecycle.made
    return {
        "volume_id": lifecycle.volume_id,
        "class_name": made and made.class_name,
        "made_at": made and made.at,
        "replaced_at": lifecycle.replaced_at,
        "gone": lifecycle.gone_at is not None,
        "has_snapshot": lifecycle.move_snapshot_id is not None,
        "growth_blocked": lifecycle.growth_block is not None,
        "body": lifecycle,
    }
