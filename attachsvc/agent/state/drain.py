"""A drain is a file in the state folder, so that it lasts across restarts and reboots."""

import os

from attachsvc.agent.folders import Folders
from attachsvc.agent.host.commands import cause_of
from attachsvc.agent.state.record_files import remove_durably, write_atomically
from attachsvc.core.errors import SetupError


def is_drained(folders: Folders) -> bool:
    return os.path.exists(folders.drain_marker)


def set_drained(folders: Folders, drained: bool) -> None:
    try:
        if drained:
            write_atomically(folders.drain_marker, "")
        else:
            remove_durably(folders.drain_marker)
    except OSError as error:
        raise SetupError(f"cannot use the state folder: {cause_of(error)}") from None
