"""Finding the containers that use a mount, by reading only the kernel's mount tables."""

from collections.abc import Collection, Mapping

from attachsvc.agent.folders import Folders
from attachsvc.agent.host.processes import mounts_in_other_namespaces
from attachsvc.agent.model.mounts import DOCKER_MOUNTS, VOLUMES, MountEntry, MountTable, is_within


def find_users(
    folders: Folders, table: MountTable, binds: Mapping[str, MountEntry], own_paths: Collection[str]
) -> dict[str, str]:
    """For the keys of those binds that are mounted somewhere else too, one such place.

    The agent's mounts at `own_paths` are no use of a volume. Their paths alone do not identify
    them, since a container may have its volume at /data while a workload has another there.
    """
    own = {(entry.path, entry.number) for entry in table.entries if entry.path in own_paths}
    own_folders = [
        f"/{folder.name}/{name}/"
        for folder in folders.mount_folders
        for name in (VOLUMES, DOCKER_MOUNTS)
    ]

    def is_in_own_folder(path: str) -> bool:
        """Whether the path is one of the agent's own, or a copy of one.

        A container that is given the host's / has copies of these mounts, under any prefix.
        """
        return any(folder in path for folder in own_folders)

    numbers = {bind.number for bind in binds.values()}
    places = [(entry, "") for entry in table.entries if not is_in_own_folder(entry.path)]
    for pid, entry in mounts_in_other_namespaces(numbers, is_in_own_folder):
        places.append((entry, f" of process {pid}"))
    users: dict[str, str] = {}
    for entry, whose in places:
        if (entry.path, entry.number) in own:
            continue
        for key, bind in binds.items():
            if entry.number == bind.number and is_within(entry.root, bind.root):
                users.setdefault(key, f"the mount at {entry.path}{whose}")
    return users
