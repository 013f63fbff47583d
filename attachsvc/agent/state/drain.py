"""A drain is a file in the state folder, so that it lasts across restarts and reboots."""

import contextlib
import os

from attachsvc.agent.folders import Folders
from attachsvc.agent.state.record_files import sync_folder, unusable_state_folder, write_atomically


def is_drained(folders: Folders) -> bool:
    return os.path.exists(folders.drain_marker)


def set_drained(folders: Folders, drained: bool) -> None:
    markers = folders.spare_marker, folders.drain_marker
    old, new = markers if drained else reversed(markers)
    try:
        if old.exists():
            old.replace(new)
            sync_folder(folders.state)
        elif drained:
            write_atomically(new, "")
    except OSError as error:
        raise unusable_state_folder(error) from None


def keep_spare_marker(folders: Folders) -> None:
    if not is_drained(folders):
        with contextlib.suppress(OSError):
            folders.spare_marker.touch()
