"""The notes by which a state folder and a runtime folder know of each other.

The state folder notes its runtime folder, so that commands without the agent's settings find the
mounts, and so that the mounts can follow a change of `runtime_dir`. The runtime folder notes its
state folder, since an agent with other records would take the mounts for forgotten ones.
"""

import contextlib
import json
import os
from pathlib import Path

from attachsvc.agent.folders import Folders
from attachsvc.agent.host.commands import cause_of
from attachsvc.agent.host.mount_table import read_mount_table
from attachsvc.agent.model.mounts import is_within
from attachsvc.agent.state.record_files import write_atomically
from attachsvc.common.errors import SetupError

_RUNTIME_FOLDERS, _STATE_FOLDER = "runtime-folders.json", "state-folder.json"


def noted_runtimes(state: Path) -> tuple[Path, ...]:
    """The runtime folder of the last agent, and then earlier ones in which it found mounts."""
    return _read(state / _RUNTIME_FOLDERS)


def note_folders(folders: Folders) -> None:
    """Write both notes, unless they are right already. Raises OSError."""
    table = read_mount_table()
    earlier = (each for each in folders.earlier_runtimes if table.below(str(each)))
    _write(folders.runtime / _STATE_FOLDER, (folders.state,))
    _write(folders.state / _RUNTIME_FOLDERS, tuple(dict.fromkeys((folders.runtime, *earlier))))


def runtime_problem(folders: Folders) -> str | None:
    """Why this agent must not use its runtime folder, if it must not."""
    runtime, state = str(folders.runtime), str(folders.state)
    if is_within(runtime, state) or is_within(state, runtime):
        return (
            f"runtime_dir {runtime} overlaps the state folder {state}; "
            "choose one apart from it, so that deleting the state deletes nothing on a volume"
        )
    for owner in _read(folders.runtime / _STATE_FOLDER):
        if owner != folders.state and os.path.exists(owner) and read_mount_table().below(runtime):
            return (
                f"runtime_dir {runtime} holds the mounts of the agent whose state folder is "
                f"{owner}; check --state, or give this agent a runtime_dir of its own"
            )
    return None


def unusable_runtime_folder(error: OSError) -> SetupError:
    return SetupError(f"cannot use runtime_dir: {cause_of(error)}")


def _read(note: Path) -> tuple[Path, ...]:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        return tuple(map(Path, json.loads(note.read_bytes())["folders"]))
    return ()


def _write(note: Path, folders: tuple[Path, ...]) -> None:
    if _read(note) != folders:
        write_atomically(note, json.dumps({"folders": list(map(str, folders))}) + "\n")
