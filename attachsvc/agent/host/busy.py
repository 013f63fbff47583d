"""Naming what keeps a mount or a disk busy.

Only /proc is read. A stat of each open file, as fuser does, would hang on any other hung mount.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from attachsvc.agent.host.mount_table import read_mount_table
from attachsvc.agent.host.processes import describe_process, mounts_in_other_namespaces, process_ids
from attachsvc.agent.model.disks import Disk
from attachsvc.agent.model.mounts import MountEntry, is_within

_MOST_NAMED = 8


def users_of_mount(entry: MountEntry) -> str:
    inner = [f"the mount at {each.path}" for each in read_mount_table().below(entry.path)]
    return _listed([*inner, *_processes(lambda pid: _has_open_within(pid, entry.path))])


def processes_using(entry: MountEntry) -> str | None:
    """Name the processes that use a mount, if any do.

    It is for a mount with others inside it, of which the kernel says only that it is busy.
    """

    def uses_it(pid: str) -> bool:
        # A container may have something else at that path.
        return _has_open_within(pid, entry.path) and any(
            each.number == entry.number for each in read_mount_table(pid).all_at(entry.path)
        )

    users = list(_processes(uses_it))
    return _listed(users) if users else None


def users_of_disk(disk: Disk, sysfs: Path) -> str:
    folder = sysfs / "block" / disk.name

    def has_it_open(pid: str) -> bool:
        return any(os.path.basename(path) == disk.name for path in _open_paths(pid))

    here = (entry for entry in read_mount_table().entries if entry.number in disk.numbers)
    elsewhere = dict.fromkeys(pid for pid, _ in mounts_in_other_namespaces(disk.numbers))
    return _listed(
        [
            *(f"the mount at {entry.path}" for entry in here),
            *(f"the device {each.name}" for each in folder.glob("holders/*")),
            *(f"a mount in the namespace of {describe_process(pid)}" for pid in elsewhere),
            *_processes(has_it_open),
        ]
    )


def _processes(holds: Callable[[str], bool]) -> Iterator[str]:
    for pid in process_ids():
        with contextlib.suppress(OSError):  # it has exited
            if holds(pid):
                yield describe_process(pid)


def _has_open_within(pid: str, folder: str) -> bool:
    return any(is_within(path, folder) for path in (*_open_paths(pid), *_mapped_paths(pid)))


def _open_paths(pid: str) -> Iterator[str]:
    for link in ("cwd", "root", *(f"fd/{each}" for each in os.listdir(f"/proc/{pid}/fd"))):
        with contextlib.suppress(OSError):
            yield os.readlink(f"/proc/{pid}/{link}")


def _mapped_paths(pid: str) -> Iterator[str]:
    for line in Path("/proc", pid, "maps").read_bytes().splitlines():
        yield os.fsdecode(line.split(maxsplit=5)[-1])


def _listed(users: list[str]) -> str:
    more = f" and {len(users) - _MOST_NAMED} more" if len(users) > _MOST_NAMED else ""
    return ", ".join(users[:_MOST_NAMED]) + more or "something that /proc does not show"
