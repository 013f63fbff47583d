"""Opening, listing and creating directories of a volume, without ever leaving that volume."""

import contextlib
import itertools
import os
from collections.abc import Iterable

from attachsvc.agent.host import syscalls
from attachsvc.agent.host.commands import HostError
from attachsvc.agent.host.directories import closing, fault_of, mount_root
from attachsvc.agent.model.mounts import MountEntry
from attachsvc.common.errors import quoted

_WITHIN_THE_VOLUME = (
    syscalls.RESOLVE_BENEATH | syscalls.RESOLVE_NO_XDEV | syscalls.RESOLVE_NO_SYMLINKS
)
_MOST_LISTED = 4000  # of one directory; more than the subpaths that a host can ask for


class MissingSubpathError(HostError):
    pass


def open_subpath(root: int, subpath: str, *, create: bool = False) -> int:
    def opened(path: str) -> int:
        return syscalls.openat2(path, os.O_PATH | os.O_DIRECTORY, _WITHIN_THE_VOLUME, root)

    reached = "."
    try:
        for part in filter(None, subpath.split("/")):
            with closing(opened(reached)) as parent, contextlib.suppress(FileExistsError):
                if create:
                    os.mkdir(part, 0o755, dir_fd=parent)
            reached = os.path.normpath(f"{reached}/{part}")
        return opened(reached)
    except OSError as error:
        kind = MissingSubpathError if isinstance(error, FileNotFoundError) else HostError
        raise kind(f"subpath: {quoted(reached)} in the volume {fault_of(error)}") from None


def create_subpath(staging: MountEntry, subpath: str) -> None:
    with mount_root(staging) as root:
        os.close(open_subpath(root, subpath, create=True))


def list_directories(staging: MountEntry, subpaths: Iterable[str]) -> dict[str, list[str]]:
    """The names in each of those directories of the volume that exist."""
    found = {}
    with mount_root(staging) as root:
        for subpath in subpaths:
            with (
                contextlib.suppress(MissingSubpathError),
                closing(open_subpath(root, subpath)) as directory,
                os.scandir(f"/proc/self/fd/{directory}") as entries,
            ):
                found[subpath] = [each.name for each in itertools.islice(entries, _MOST_LISTED)]
    return found
