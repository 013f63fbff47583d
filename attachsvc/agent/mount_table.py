"""What is mounted, in the kernel's own words. Reading it touches no filesystem, so cannot hang."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Entry:
    id: int
    parent: int
    number: str  # the disk's major:minor
    root: str  # the directory of the filesystem that shows here; ends in //deleted once removed
    path: str
    flags: frozenset[str]  # of this mount
    filesystem: str
    options: frozenset[str]  # of the filesystem, the same for all of its mounts


class MountTable:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = tuple(entries)
        ids = {entry.id for entry in self.entries}
        self._children: dict[int | None, dict[str, Entry]] = defaultdict(dict)
        self._by_path: dict[str, list[Entry]] = defaultdict(list)
        for entry in self.entries:
            rooted = entry.parent in ids and entry.parent != entry.id
            self._children[entry.parent if rooted else None][entry.path] = entry
            self._by_path[entry.path].append(entry)

    def all_at(self, path: str) -> list[Entry]:
        """The mounts at a path, hidden ones included, lowest first."""
        return self._by_path.get(path, [])

    def visible_at(self, path: str) -> Entry | None:
        """The mount that a process finds at this very path, if any."""
        if path not in self._by_path:
            return None
        parts, current = path.split("/"), None
        for depth in range(1, len(parts) + 1):
            prefix = "/".join(parts[:depth]) or "/"
            while above := self._children.get(current.id if current else None, {}).get(prefix):
                current = above
        return current if current and current.path == path else None

    def below(self, path: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.path.startswith(path + "/")]


def read_mount_table(process: str = "self") -> MountTable:
    return parse_mount_table(Path("/proc", process, "mountinfo").read_bytes())


def parse_mount_table(text: bytes) -> MountTable:
    return MountTable(_entry(line) for line in text.split(b"\n") if line)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _entry(line: bytes) -> Entry:
    fields = [_unescape(field) for field in line.split(b" ")]
    filesystem, _source, options = fields[fields.index("-", 6) + 1 :][:3]
    return Entry(
        id=int(fields[0]),
        parent=int(fields[1]),
        number=fields[2],
        root=fields[3],
        path=fields[4],
        flags=frozenset(fields[5].split(",")),
        filesystem=filesystem,
        options=frozenset(options.split(",")),
    )


def _unescape(field: bytes) -> str:
    if b"\\" in field:
        field = re.sub(rb"\\([0-3][0-7]{2})", lambda match: bytes([int(match[1], 8)]), field)
    return os.fsdecode(field)
