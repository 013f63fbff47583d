"""What is remembered of volumes for good, so that none that held data is ever formatted."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from sqlalchemy import bindparam, select

from attachsvc.core.volume.formatting import VolumeHistory
from attachsvc.store.bodies import VOLUME_HISTORY
from attachsvc.store.schema import volumes as table
from attachsvc.store.transaction import Transaction

_MANY = select(table.c.body).where(table.c.volume_id.in_(bindparam("ids", expanding=True)))


def get_many(tx: Transaction, volume_ids: Collection[str]) -> list[VolumeHistory]:
    stored = map(VOLUME_HISTORY.parse, tx.run(_MANY, ids=list(volume_ids)).scalars().all())
    by_id = {each.volume_id: each for each in stored}
    return [by_id.get(each) or VolumeHistory(each) for each in dict.fromkeys(volume_ids)]


def save(tx: Transaction, histories: list[VolumeHistory]) -> None:
    rows = [{"volume_id": each.volume_id, "body": each} for each in histories]
    VOLUME_HISTORY.upsert(tx, table, rows)


def note(tx: Transaction, volume_ids: Collection[str], **facts: Any) -> None:
    if volume_ids:
        before = get_many(tx, volume_ids)
        save(tx, [noted for each in before if (noted := replace(each, **facts)) != each])
