"""One transaction, and what it has to announce once it is committed."""

from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, CursorResult, Executable, Table
from sqlalchemy.dialects import postgresql, sqlite

from attachsvc.common.events import Event
from attachsvc.service.store.topics import Topic

_upserts: dict[tuple[str, str], Executable] = {}


@dataclass(slots=True)
class Transaction:
    connection: Connection
    now: float  # in service time
    wall_offset: float = 0  # see clock.py
    topics: dict[Topic, None] = field(default_factory=dict)  # a set, in a repeatable order
    events: list[Event] = field(default_factory=list)
    # The bodies that it has read or written, by table and key, so that none is selected twice.
    # None is a row that does not exist. Whoever reads from this must clear it on a delete.
    bodies: dict[tuple[str, ...], str | None] = field(default_factory=dict)

    @property
    def on_postgres(self) -> bool:
        return self.connection.dialect.name == "postgresql"

    def run(self, statement: Executable, **parameters: Any) -> CursorResult[*tuple[Any, ...]]:
        return self.connection.execute(statement, parameters)

    def announce(self, *topics: Topic) -> None:
        self.topics.update(dict.fromkeys(topics))

    def upsert(self, table: Table, rows: list[dict[str, Any]]) -> None:
        if not rows:
            return
        key = (self.connection.dialect.name, table.name)
        if key not in _upserts:
            insert = postgresql.insert(table) if self.on_postgres else sqlite.insert(table)
            values = {
                each.name: insert.excluded[each.name] for each in table.c if not each.primary_key
            }
            _upserts[key] = insert.on_conflict_do_update(
                index_elements=list(table.primary_key), set_=values
            )
        self.connection.execute(_upserts[key], rows)
