"""Databases as earlier releases left them, from the dumps in tests/fixtures."""

import contextlib
import sqlite3
from pathlib import Path

from alembic import command
from sqlalchemy import MetaData, delete, insert

from attachsvc.service.store.sql.database import Database, _alembic

FIXTURES = Path(__file__).parents[1] / "fixtures"


def read_dump(name):
    return (FIXTURES / f"{name}.sql").read_text(encoding="utf-8")


@contextlib.contextmanager
def opened(dump):
    """The dump in a database of SQLite's, which no migration has touched."""
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(dump)
        connection.row_factory = sqlite3.Row
        yield connection


def load(dump, url):
    """Give an empty database of either kind the format and the rows of the dump."""
    with (
        opened(dump) as source,
        contextlib.closing(Database(url)) as database,
        database.begin(write=True) as connection,
    ):
        [[revision]] = source.execute("SELECT version_num FROM alembic_version")
        command.upgrade(_alembic(connection), revision)
        (schema := MetaData()).reflect(connection)
        for name, table in schema.tables.items():
            connection.execute(delete(table))
            if rows := [dict(row) for row in source.execute(f"SELECT * FROM {name}")]:
                connection.execute(insert(table), rows)
        if database.shared:
            connection.exec_driver_sql(
                "SELECT setval(pg_get_serial_sequence('events', 'id'), max(id)) FROM events"
            )


@contextlib.contextmanager
def upgraded(dump, url):
    load(dump, url)
    with contextlib.closing(Database(url)) as database:
        database.prepare()
        yield database
