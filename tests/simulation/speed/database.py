"""A scratch database that spares the simulation the pool of connections, the locks and the disk."""

import contextlib
import tempfile

from attachsvc.service.store.sql.database import Database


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
        self._connection = self.engine.connect()
        for pragma in ("journal_mode = MEMORY", "synchronous = OFF", "locking_mode = EXCLUSIVE"):
            self._connection.exec_driver_sql(f"PRAGMA {pragma}")

    @contextlib.contextmanager
    def connect(self):
        try:
            yield self._connection
        finally:
            self._connection.connection.rollback()

    def close(self):
        self._connection.close()
        super().close()
