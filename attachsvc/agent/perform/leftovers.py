"""Finding what is in the volumes folder without a record.

The only thing ever removed is an empty directory, by rmdir, which cannot delete data. Nothing
here recurses, and nothing looks inside a mount.
"""

import contextlib
import os
from collections.abc import Collection
from dataclasses import dataclass

from attachsvc.agent.folders import Folders
from attachsvc.agent.model.mounts import VOLUMES, MountTable
from attachsvc.agent.state.ledger import VOLUME_NAME
from attachsvc.common.errors import quoted

_MOST_LISTED = 1000


@dataclass(frozen=True, slots=True)
class Leftover:
    path: str
    reason: str | None  # why it is kept; None for an empty directory of a volume


def find_leftovers(folders: Folders, table: MountTable, known: Collection[str]) -> list[Leftover]:
    paths: list[str] = []
    for folder in (each / VOLUMES for each in folders.mount_folders):
        with contextlib.suppress(FileNotFoundError):
            paths += (f"{folder}/{name}" for name in sorted(set(os.listdir(folder)) - set(known)))
    return [Leftover(path, _reason_to_keep(path, table)) for path in paths[:_MOST_LISTED]]


def remove_if_empty(leftover: Leftover) -> Leftover:
    if leftover.reason is None:
        try:
            os.rmdir(leftover.path)
        except FileNotFoundError:
            pass
        except OSError as error:
            return Leftover(leftover.path, f"it cannot be removed: {error.strerror}")
    return leftover


def _reason_to_keep(path: str, table: MountTable) -> str | None:
    if mounts := [*table.all_at(path), *table.below(path)]:
        return f"the agent did not make the mount at {mounts[0].path}"
    if not VOLUME_NAME.fullmatch(os.path.basename(path)) or os.path.islink(path):
        return "the agent did not make it"
    try:
        with os.scandir(path) as names:
            first = next(names, None)
    except OSError as error:
        return f"it cannot be listed: {error.strerror}"
    return first and f"it holds files, such as {quoted(first.name)}"
