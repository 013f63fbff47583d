"""What is mounted, in the kernel's own words. Reading it touches no filesystem, so cannot hang."""

import functools
import os
import re
from pathlib import Path

from attachsvc.agent.model.mounts import MountEntry, MountTable


def read_mount_table(process: str = "self") -> MountTable:
    return parse_mount_table(Path("/proc", process, "mountinfo").read_bytes())


@functools.lru_cache(maxsize=1)  # from one pass to the next it is mostly the same
def parse_mount_table(text: bytes) -> MountTable:
    return MountTable(parse_entry(line) for line in text.split(b"\n") if line)


def parse_entry(line: bytes) -> MountEntry:
    fields = [unescape(field) for field in line.split(b" ")]
    filesystem, _source, options = fields[fields.index("-", 6) + 1 :][:3]
    return MountEntry(
        id=int(fields[0]),
        parent=int(fields[1]),
        number=fields[2],
        root=fields[3],
        path=fields[4],
        flags=frozenset(fields[5].split(",")),
        filesystem=filesystem,
        options=frozenset(options.split(",")),
    )


def unescape(field: bytes) -> str:
    if b"\\" in field:
        field = re.sub(rb"\\([0-3][0-7]{2})", lambda match: bytes([int(match[1], 8)]), field)
    return os.fsdecode(field)
