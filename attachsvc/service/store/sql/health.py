"""Whether the database can be written. It may answer every read while it cannot."""

import contextlib
import os
import re
import secrets
from pathlib import Path

from pydantic_core import PydanticSerializationError
from sqlalchemy.exc import DBAPIError

from attachsvc.service.store.operation import meta
from attachsvc.service.store.transaction import Transaction

# For a lone surrogate in a column or in a body, and for an integer beyond 64 bits.
UNSTORABLE = (UnicodeEncodeError, PydanticSerializationError, OverflowError)
# More than most transactions need, so that a trial does not pass where they would fail.
_TRIAL_BYTES = 64 * 1024
_KEY = "trial"
_POSTGRES_READ_ONLY = "25006"
# How PostgreSQL's codes begin for a lost connection, a lack of disk or memory, a shutdown, an I/O
# error and a missing privilege.
_POSTGRES_UNWELL = ("08", "53", "57P", "58", "42501", _POSTGRES_READ_ONLY)
_SQLITE_UNWELL = re.compile(
    "SQLITE_(BUSY|CANTOPEN|CORRUPT|FULL|IOERR|NOMEM|NOTADB|PERM|PROTOCOL|READONLY)"
)


def disk_problem(path: Path) -> str | None:
    """What would keep SQLite from writing at `path`, found without writing."""
    with contextlib.suppress(OSError):
        disk = os.statvfs(path)
        if disk.f_flag & os.ST_RDONLY:
            return "its filesystem is read-only"
        free_blocks = disk.f_bavail if os.geteuid() else disk.f_bfree
        if disk.f_blocks and free_blocks * disk.f_frsize < _TRIAL_BYTES:
            return "its disk is full"
    return None


def bars_all_work(error: DBAPIError) -> bool:
    """Whether the database itself is unwell. Any other error is about one transaction's work."""
    on_sqlite = bool(_SQLITE_UNWELL.match(getattr(error.orig, "sqlite_errorname", "")))
    on_postgres = (getattr(error.orig, "sqlstate", None) or "").startswith(_POSTGRES_UNWELL)
    return error.connection_invalidated or on_sqlite or on_postgres


def is_read_only(error: DBAPIError) -> bool:
    on_sqlite = getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_READONLY")
    return on_sqlite or getattr(error.orig, "sqlstate", None) == _POSTGRES_READ_ONLY


def write_trial(tx: Transaction, key: str = _KEY) -> None:
    meta.put(tx, key, secrets.token_urlsafe(_TRIAL_BYTES))  # random, so it cannot be compressed


def write_and_undo_trial(tx: Transaction) -> None:
    with tx.connection.begin_nested() as trial:
        write_trial(tx, key=f"trial by process {os.getpid()}")
        tx.session.send()
        trial.rollback()


def clear_trial(tx: Transaction) -> None:
    meta.put(tx, _KEY, None)
