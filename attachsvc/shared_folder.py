"""Keeps the service's folder apart from the agent's, below which earlier agents mount volumes.

The unit of release 0.1.0 gave the service /var/lib/attachsvc, which is the agent's too. When
systemd finds a StateDirectory with another owner it chowns all that is below, through mounts.
Here such a host is recognized, and its database is protected while it moves to its own folder.
"""

import contextlib
import os
import re
from pathlib import Path

from attachsvc.core.errors import SetupError

AGENT_FOLDER = Path("/var/lib/attachsvc")
SERVICE_FOLDER = Path("/var/lib/attachsvc-server")
SERVICE_UNIT = Path("/etc/systemd/system/attachsvc.service")
# Where the manual puts the database, and where it is by default if the folder is the user's home.
_DATABASES = ("state.db", ".local/state/attachsvc/state.db")
_HOW = 'see "A folder of its own" in docs/guides/upgrade.md'


def warning_for_agent(state: Path) -> str | None:
    """What to say if the service uses the agent's state folder too."""
    if state == Path(os.path.realpath(AGENT_FOLDER)) and _unit_claims_agent_folder():
        return _warning(state, f"{SERVICE_UNIT} has it as its StateDirectory")
    for database in (state / name for name in _DATABASES):
        if os.path.exists(database):
            return _warning(state, f"its database is {database}")
    return None


def warning_for_service(database: Path | None) -> str | None:
    """What to say if an agent has run in the service's folder. `database` is None on PostgreSQL."""
    for folder in Path(os.path.realpath(database)).parents if database else ():
        if _agent_has_run_in(folder):
            return _warning(folder, f"its database is {database}")
    if _agent_has_run_in(AGENT_FOLDER):
        return warning_for_agent(Path(os.path.realpath(AGENT_FOLDER)))
    return None


def refuse_if_left_behind(database: Path) -> None:
    """Raises if there is no such file, but the other of the two folders has a database."""
    if os.path.exists(database):
        return
    for here, there in ((SERVICE_FOLDER, AGENT_FOLDER), (AGENT_FOLDER, SERVICE_FOLDER)):
        if not database.absolute().is_relative_to(here):
            continue
        for name in (database.absolute().relative_to(here), *_DATABASES):
            if os.path.exists(there / name):
                raise SetupError(
                    f"there is no database at {database}, but there is one at {there / name}; "
                    f"a new one would be empty, so move it or correct the setting: {_HOW}"
                )


def _warning(folder: Path, sign: str) -> str:
    return (
        f"the service shares the agent's folder {folder} ({sign}), so systemd can chown the "
        "agent's records, and every file on a volume that an agent up to 0.2.0 mounts there; "
        f"give the service its own: {_HOW}"
    )


def _agent_has_run_in(folder: Path) -> bool:
    return os.path.exists(folder / "lock") and any(
        os.path.exists(folder / name) for name in ("records", "volumes", "status.json")
    )


def _unit_claims_agent_folder() -> bool:
    with contextlib.suppress(OSError):
        unit = SERVICE_UNIT.read_text(errors="replace")
        return bool(re.search(r"^\s*StateDirectory\s*=\s*attachsvc\s*$", unit, re.MULTILINE))
    return False
