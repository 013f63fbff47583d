"""Mounts, as the kernel lists them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

ATIME_FLAGS = frozenset({"noatime", "relatime", "strictatime"})
# These belong to one mount. Any other option belongs to the filesystem, and so to all of them.
MOUNT_FLAGS = ATIME_FLAGS | {"nosuid", "nodev", "noexec", "nodiratime"}
# With either, a filesystem's journal is not replayed. The kernel shows both as the first.
RESCUE_OPTIONS = ("norecovery", "noload")
# The agent's own mounts are in these two folders of its runtime folder.
VOLUMES, DOCKER_MOUNTS = "volumes", "docker-mounts"


@dataclass(frozen=True, slots=True)
class MountEntry:
    id: int
    parent: int
    number: str  # the disk's major:minor
    root: str  # the directory of the filesystem that shows here; ends in //deleted once removed
    path: str
    flags: frozenset[str]  # of this mount
    filesystem: str
    options: frozenset[str]  # of the filesystem, the same for all of its mounts


def is_rescue(options: Iterable[str]) -> bool:
    """Whether a filesystem's options ask for it as it lies on the disk, with not a byte changed."""
    return any(each in RESCUE_OPTIONS for each in options)


def flags_of(entry: MountEntry) -> frozenset[str]:
    """The mount's own flags, spelt as those of a wanted mount are."""
    flags = entry.flags & (MOUNT_FLAGS | {"ro"})
    return flags if flags & ATIME_FLAGS else flags | {"strictatime"}


class MountTable:
    def __init__(self, entries: Iterable[MountEntry]) -> None:
        self.entries = tuple(entries)
        ids = {entry.id for entry in self.entries}
        self._children: dict[int | None, dict[str, MountEntry]] = defaultdict(dict)
        self._by_path: dict[str, list[MountEntry]] = defaultdict(list)
        for entry in self.entries:
            rooted = entry.parent in ids and entry.parent != entry.id
            self._children[entry.parent if rooted else None][entry.path] = entry
            self._by_path[entry.path].append(entry)

    def all_at(self, path: str) -> list[MountEntry]:
        """The mounts at a path, hidden ones included, lowest first."""
        return self._by_path.get(path, [])

    def visible_at(self, path: str) -> MountEntry | None:
        """The mount that a process finds at this very path, if any."""
        if path not in self._by_path:
            return None
        parts, current = path.split("/"), None
        for depth in range(1, len(parts) + 1):
            prefix = "/".join(parts[:depth]) or "/"
            while above := self._children.get(current.id if current else None, {}).get(prefix):
                current = above
        return current if current and current.path == path else None

    def below(self, path: str) -> list[MountEntry]:
        return [entry for entry in self.entries if entry.path.startswith(path + "/")]


def folders_above(path: str) -> list[str]:
    """Outermost first, without the root."""
    return [path[:at] for at, character in enumerate(path) if at and character == "/"]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
