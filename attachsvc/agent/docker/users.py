"""Finding the containers that use a mount, by reading only the kernel's mount tables."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from attachsvc.agent.folders import Folders
from attachsvc.agent.host.mount_table import parse_mount_table
from attachsvc.agent.model.mounts import MountEntry, is_within


def find_users(
    folders: Folders, binds: Mapping[str, MountEntry], own_mounts: Collection[MountEntry]
) -> dict[str, str]:
    """For the keys of those binds that are mounted somewhere else too, one such place.

    `own_mounts` are the agent's, which are no use of a volume. Their paths alone do not identify
    them, since a container may have its volume at /data while a workload has another there.
    """
    # A container that is given the host's / has copies of the agent's mounts, under any prefix.
    copies = tuple(
        f"/{folders.state.name}/{it.name}/" for it in (folders.volumes, folders.docker_mounts)
    )
    own = {(each.path, each.number) for each in own_mounts}
    users: dict[str, str] = {}
    for pid, entry in _mounts_of({bind.number for bind in binds.values()}) if binds else ():
        if (entry.path, entry.number) in own or any(each in entry.path for each in copies):
            continue
        for key, bind in binds.items():
            if entry.number == bind.number and is_within(entry.root, bind.root):
                users.setdefault(key, f"the mount at {entry.path} of process {pid}")
    return users


def _mounts_of(numbers: Collection[str]) -> Iterator[tuple[str, MountEntry]]:
    """In every mount namespace. A table is long, so only the lines that matter are parsed."""
    seen, fields = set(), {each.encode() for each in numbers}
    for pid in sorted(filter(str.isdecimal, os.listdir("/proc")), key=int):
        with contextlib.suppress(OSError):  # it has exited
            if (namespace := os.readlink(f"/proc/{pid}/ns/mnt")) in seen:
                continue
            lines = Path("/proc", pid, "mountinfo").read_bytes().split(b"\n")[:-1]
            seen.add(namespace)
            ours = b"\n".join(line for line in lines if line.split(b" ", 3)[2] in fields)
            yield from ((pid, entry) for entry in parse_mount_table(ours).entries)
