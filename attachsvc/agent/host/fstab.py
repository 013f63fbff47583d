"""The lines of an fstab, as mount(8) reads them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from attachsvc.agent.host.hanging import answers
from attachsvc.agent.host.mount_table import unescape
from attachsvc.agent.model.disks import FILESYSTEMS
from attachsvc.common.errors import SetupError

_LARGEST = 2**20


@dataclass(frozen=True, slots=True)
class FstabLine:
    number: int
    source: str
    path: str = ""
    filesystem: str = ""
    options: str = "defaults"
    checked: bool = False  # by fsck, at boot
    fault: str | None = None  # why it cannot be read

    def has_option(self, name: str) -> bool:
        return name in self.options.split(",")

    @property
    def may_be_a_volume(self) -> bool:
        """Whether it is a bind, or its type is one that the agent mounts."""
        known = {*FILESYSTEMS, "auto"}.intersection(self.filesystem.split(","))
        return bool(known) or self.has_option("bind")


def read_fstab(file: Path) -> list[FstabLine]:
    try:
        with file.open("rb") as opened:
            data = opened.read(_LARGEST + 1)
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None
    if len(data) > _LARGEST:
        raise SetupError(f"{file} is larger than 1 MiB")
    if b"\0" in data:
        raise SetupError(f"{file} holds NUL bytes, as UTF-16 does; save it as UTF-8")
    lines = enumerate(data.removeprefix(b"\xef\xbb\xbf").splitlines(), start=1)
    return [_parse(number, fields) for number, line in lines if (fields := _fields(line))]


def paths_in_fstab(file: Path) -> frozenset[str]:
    """Where it may mount a volume, as the kernel spells that. Raises SetupError."""
    lines = read_fstab(file) if os.path.lexists(file) else []
    paths = {line.path for line in lines if line.may_be_a_volume}
    return frozenset({*paths, *answers(os.path.realpath, paths).values()})


def _fields(line: bytes) -> list[str]:
    return [unescape(each) for each in re.split(rb"(?:^|\s)#", line, maxsplit=1)[0].split()]


def _parse(number: int, fields: list[str]) -> FstabLine:
    if not 3 <= len(fields) <= 6 or not all(re.fullmatch("[0-9]+", each) for each in fields[4:]):
        fault = (
            "expected a device, a path, a type, options and two numbers; "
            "a space inside one is written \\040"
        )
        return FstabLine(number, fields[0], fault=fault)
    source, path, filesystem, options, _, order = fields + ["defaults", "0", "0"][len(fields) - 3 :]
    path = os.path.normpath(re.sub("^/+", "/", path))
    return FstabLine(number, source, path, filesystem.lower(), options, bool(order.strip("0")))
