"""A scratch database that hands the statements which come again and again straight to sqlite3."""

import contextlib
import json
import re
import sqlite3
import tempfile
from collections import namedtuple
from weakref import WeakKeyDictionary

from sqlalchemy import Double, Integer, String
from sqlalchemy.dialects import sqlite

from attachsvc.service.store.sql.database import Database

_DIALECT = sqlite.dialect(paramstyle="named")
_LIST = re.compile(r"__\[POSTCOMPILE_(\w+)\]")


@contextlib.contextmanager
def quick_database():
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/state.db"
        with contextlib.closing(Database(url)) as empty:
            empty.prepare()
        with contextlib.closing(_QuickDatabase(url)) as database:
            yield database


class _QuickDatabase(Database):
    """One connection serves all, since a simulated transaction never waits halfway."""

    def __init__(self, url):
        super().__init__(url)
        self._connection = _Connection(self.engine.connect())

    @contextlib.contextmanager
    def begin(self, *, write):
        with self._connection.raw as raw:  # which commits, or rolls back
            raw.execute("BEGIN")
            yield self._connection

    def close(self):
        self._connection.close()
        super().close()


class _Connection:
    """SQLAlchemy runs a statement the first time, and whenever its values need converting."""

    def __init__(self, full):
        self._full, self.dialect, self.raw = full, full.dialect, full.connection.driver_connection
        self._seen = WeakKeyDictionary()
        for pragma in ("journal_mode = MEMORY", "synchronous = OFF", "locking_mode = EXCLUSIVE"):
            self.raw.execute(f"PRAGMA {pragma}")

    def __getattr__(self, name):
        return getattr(self._full, name)

    def execute(self, statement, parameters=None):
        by_names = self._seen.get(statement)
        if by_names is None:
            self._seen[statement] = {}
            return self._full.execute(statement, parameters)
        rows = parameters if isinstance(parameters, list) else [parameters or {}]
        if (names := tuple(rows[0])) not in by_names:
            by_names[names] = _Compiled(statement, names)
        if by_names[names].plain:
            with contextlib.suppress(sqlite3.Error):  # then SQLAlchemy raises it in its own terms
                return by_names[names].run(self.raw, rows)
        return self._full.execute(statement, parameters)


class _Compiled:
    def __init__(self, statement, names):
        compiled = statement.compile(dialect=_DIALECT, column_keys=list(names))
        columns = list(statement.exported_columns)
        self.plain = all(isinstance(each.type, String | Integer | Double) for each in columns)
        self._row = namedtuple("Row", [each.key or "_" for each in columns], rename=True)
        self._sql = _LIST.sub(r"SELECT value FROM json_each(:\1)", str(compiled))
        self._lists, self._constants = _LIST.findall(str(compiled)), compiled.params

    def run(self, raw, rows):
        for row in rows:
            values = self._constants | row
            for name in self._lists:
                values[name] = json.dumps(values[name])
            cursor = raw.execute(self._sql, values)
        result = _Result(map(self._row._make, cursor))
        result.rowcount = cursor.rowcount
        return result


class _Result(list):
    """As much of SQLAlchemy's result as the store uses."""

    def all(self):
        return self

    def first(self):
        return self[0] if self else None

    def one(self):
        [row] = self
        return row

    def scalar(self):
        return self[0][0] if self else None

    def scalar_one(self):
        return self.one()[0]

    def scalars(self):
        return _Result([row[0] for row in self])

    def mappings(self):
        return _Result([row._asdict() for row in self])
