"""The event table."""

from dataclasses import dataclass, fields
from datetime import UTC, datetime

from sqlalchemy import delete, func, insert, select

from attachsvc import wire
from attachsvc.core.events import Event
from attachsvc.store.schema import events as table
from attachsvc.store.topics import EVENTS
from attachsvc.store.transaction import Transaction

FIELDS = tuple(each.name for each in fields(Event))
_INSERT = insert(table)


@dataclass(frozen=True, slots=True)
class Query:
    limit: int
    volume_id: str | None = None
    instance_id: str | None = None
    since: float | None = None
    cursor: int | None = None
    newest_first: bool = False


def flush(tx: Transaction) -> None:
    if tx.events:
        rows = [{name: getattr(each, name) for name in FIELDS} for each in tx.events]
        tx.connection.execute(_INSERT, [row | {"at": tx.now} for row in rows])
        tx.announce(EVENTS)


def page(tx: Transaction, query: Query) -> list[wire.Event]:
    conditions = [
        table.c[name] == value
        for name in ("volume_id", "instance_id")
        if (value := getattr(query, name))
    ]
    if query.since is not None:
        conditions.append(table.c.at >= query.since)
    if (cursor := query.cursor) is not None:
        conditions.append(table.c.id < cursor if query.newest_first else table.c.id > cursor)
    order = table.c.id.desc() if query.newest_first else table.c.id
    rows = tx.run(select(table).where(*conditions).order_by(order).limit(query.limit)).mappings()
    return [
        wire.Event.model_validate({**row, "at": datetime.fromtimestamp(row["at"], UTC)})
        for row in rows
    ]


def prune(tx: Transaction, before: float, keep: int, limit: int) -> int:
    last = tx.run(select(func.max(table.c.id))).scalar() or 0
    oldest = select(table.c.id, table.c.at).order_by(table.c.id).limit(limit)
    ended = [row.id for row in tx.run(oldest) if row.at < before or row.id <= last - keep]
    if ended:
        tx.run(delete(table).where(table.c.id.in_(ended)))
    return len(ended)
