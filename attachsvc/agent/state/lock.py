"""One agent for each state folder. The kernel drops the lock when its holder dies."""

import fcntl
import os
import struct

from attachsvc.agent.folders import Folders
from attachsvc.agent.state.record_files import unusable_state_folder
from attachsvc.core.errors import SetupError

# Unlike flock, this kind of lock can be asked about without taking it.
_FLOCK = struct.Struct("hhqqi4x")
_WHOLE_FILE = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
_UNLOCK = _FLOCK.pack(fcntl.F_UNLCK, os.SEEK_SET, 0, 0, 0)


def take_lock(folders: Folders) -> int:
    try:
        folders.state.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folders.lock_file, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise unusable_state_folder(error) from None
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _WHOLE_FILE)
    except OSError:
        os.close(descriptor)
        raise SetupError(
            f"another agent is running on {folders.state}; `attachsvc agent status` shows its work"
        ) from None
    return descriptor


def release_lock(descriptor: int) -> None:
    """Closing alone would leave it held by a child that is just starting, and has a copy."""
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _UNLOCK)
    os.close(descriptor)


def is_running(folders: Folders) -> bool | None:
    """None if it cannot be told, as for a user who may not look."""
    try:
        with folders.lock_file.open("rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _WHOLE_FILE)
    except FileNotFoundError:
        return False
    except OSError:
        return None
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)
