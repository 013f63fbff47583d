"""What is remembered of volumes for good, so that none that held data is ever formatted."""

from collections.abc import Callable, Collection, Iterable
from functools import partial

from sqlalchemy import bindparam, select

from attachsvc.core.attachment.record import Pair, Record
from attachsvc.core.volume import history
from attachsvc.core.volume.history import VolumeHistory
from attachsvc.store import lifecycles
from attachsvc.store.bodies import VOLUME_HISTORY
from attachsvc.store.schema import volumes as table
from attachsvc.store.transaction import Transaction

Fact = tuple[str, Callable[[VolumeHistory], VolumeHistory]]  # a volume, and how its history changes

_THESE = table.c.volume_id.in_(bindparam("ids", expanding=True))
_MANY = select(table.c.volume_id, table.c.body).where(_THESE)


def get_many(tx: Transaction, volume_ids: Collection[str]) -> list[VolumeHistory]:
    stored = {row.volume_id: row.body for row in tx.run(_MANY, ids=list(volume_ids))}
    tx.bodies |= {(table.name, each): stored.get(each) for each in volume_ids}
    return [
        VOLUME_HISTORY.parse(stored[each]) if each in stored else VolumeHistory(each)
        for each in dict.fromkeys(volume_ids)
    ]


def save(tx: Transaction, histories: list[VolumeHistory]) -> None:
    rows = [{"volume_id": each.volume_id, "body": each} for each in histories]
    VOLUME_HISTORY.upsert(tx, table, rows)


def note_attachments(tx: Transaction, records: Collection[Record]) -> None:
    # Only an attach with `restore` can be of a volume that has been replaced.
    looking = [e.volume_id for e in records if e.attach and e.attach.restore and e.holds_volume]
    lifecycles.note_attached_again(tx, looking)
    reached = filter(history.has_reached_instance, records)
    _note(tx, [(each.volume_id, partial(history.attached, record=each)) for each in reached])


def note_attached_by_others(tx: Transaction, pairs: Collection[Pair]) -> None:
    lifecycles.note_attached_again(tx, [each.volume_id for each in pairs])
    attached = history.attached_by_others
    _note(tx, [(each.volume_id, partial(attached, instance_id=each.instance_id)) for each in pairs])


def after_report(
    tx: Transaction, reported: Iterable[Record], filesystems: Iterable[str]
) -> list[VolumeHistory]:
    """The histories that a report changes. They are yet to be saved."""
    facts: list[Fact] = [
        (each.volume_id, partial(history.reported, record=each)) for each in reported
    ]
    return _changed(tx, facts + [(volume_id, history.with_filesystem) for volume_id in filesystems])


def _note(tx: Transaction, facts: list[Fact]) -> None:
    save(tx, _changed(tx, facts))


def _changed(tx: Transaction, facts: list[Fact]) -> list[VolumeHistory]:
    if not facts:
        return []
    before = {each.volume_id: each for each in get_many(tx, [id for id, _ in facts])}
    after = dict(before)
    for volume_id, learn in facts:
        after[volume_id] = learn(after[volume_id])
    return [each for each in after.values() if each != before[each.volume_id]]
