"""Finding a volume's disk by its identity. Kernel names change, and udev's links go stale."""

import contextlib
import errno
import fcntl
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from attachsvc.agent.folders import Folders
from attachsvc.agent.host.commands import HostError
from attachsvc.agent.host.directories import closing
from attachsvc.agent.model.disks import EBS_MODEL, XEN_PREFIXES, Disk, Disks, Partition

_SECTOR = 512  # sysfs counts in these, whatever the disk's own sectors are
_SERIAL = re.compile(r"vol-?([0-9a-f]{17}|[0-9a-f]{8})")


def scan_disks(sysfs: Path, nvme_model: str = EBS_MODEL) -> Disks:
    """The disks that sysfs shows.

    Raises OSError rather than leave out a disk, which would then count as pulled away.
    """
    found = (_read_disk(sysfs, name, nvme_model) for name in sorted(os.listdir(sysfs / "block")))
    whole = tuple(disk for disk in found if disk)
    numbers = {number for disk in whole for number in disk.numbers}
    with contextlib.suppress(FileNotFoundError):
        numbers.update(os.listdir(sysfs / "dev/block"))
    return Disks(whole, frozenset(numbers))


def volumes_present(sysfs: Path) -> set[str]:
    """The volumes whose id is the serial of a disk here, whatever its model."""
    matches = (_SERIAL.fullmatch(disk.serial) for disk in scan_disks(sysfs).whole if disk.size)
    return {f"vol-{match[1]}" for match in matches if match}


@contextlib.contextmanager
def held(folders: Folders, disk: Disk) -> Iterator[int]:
    """The disk, open, locked and checked to be the same. While open it keeps its number."""
    with closing(_open(folders, disk, os.O_RDONLY)) as descriptor:
        # udev honours this lock, and a tool that outlived an earlier agent still holds it.
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        check_identity(folders, disk)
        yield descriptor


@contextlib.contextmanager
def held_part(folders: Folders, disk: Disk, part: Disk | Partition) -> Iterator[int]:
    """As `held`, but it gives the descriptor of `part`: the disk itself or a partition of it."""
    with held(folders, disk) as whole:
        if part == disk:
            yield whole
            return
        with closing(_open(folders, part, os.O_RDONLY)) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield descriptor


def check_identity(folders: Folders, disk: Disk) -> None:
    found = _read_disk(folders.sysfs, disk.name, EBS_MODEL)
    if found is None or replace(found, volume=disk.volume) != disk:
        raise HostError(f"{disk.name} changed or went away just now", transient=True)


def is_free(folders: Folders, disk: Disk) -> bool:
    with held(folders, disk):
        return is_unused(folders, disk)


def is_unused(folders: Folders, part: Disk | Partition) -> bool:
    """Whether nothing holds the disk or the partition.

    An exclusive open fails while the disk or a partition is mounted in any namespace.
    """
    try:
        os.close(_open(folders, part, os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True


def number_of(status: os.stat_result) -> str:
    """A device node's number, as sysfs and the mount table spell it."""
    return f"{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}"


def kernel_name(number: str) -> str:
    """What the running kernel calls the device in its log and in /sys/fs. Empty if it is gone."""
    try:
        return os.path.basename(os.readlink(f"/sys/dev/block/{number}"))
    except OSError:
        return ""


def node_of(folders: Folders, disk: Disk | Partition) -> str:
    return str(folders.dev / disk.name)


def _open(folders: Folders, disk: Disk | Partition, flags: int) -> int:
    node = node_of(folders, disk)
    try:
        descriptor = os.open(node, flags | os.O_NONBLOCK)
    except FileNotFoundError:
        raise HostError(f"{node} does not exist yet", transient=True) from None
    status = os.fstat(descriptor)
    if not stat.S_ISBLK(status.st_mode) or number_of(status) != disk.number:
        os.close(descriptor)
        raise HostError(f"{node} is not the block device {disk.number}", transient=True)
    return descriptor


def _read_disk(sysfs: Path, name: str, nvme_model: str) -> Disk | None:
    folder = f"{sysfs}/block/{name}"
    number, sectors = _attribute(folder, "dev"), _attribute(folder, "size")
    if not number or not sectors.isdecimal():  # just removed, or a hidden path of NVMe multipath
        return None
    serial = _attribute(folder, "device/serial")
    match = _SERIAL.fullmatch(serial)
    volume = (
        f"vol-{match[1]}" if match and _attribute(folder, "device/model") == nvme_model else None
    )
    may_be_a_volume = match or name.startswith(XEN_PREFIXES)
    partitions = tuple(_read_partitions(folder)) if may_be_a_volume else ()
    return Disk(name, number, int(sectors) * _SECTOR, serial, volume, partitions)


def _read_partitions(folder: str) -> Iterator[Partition]:
    with contextlib.suppress(FileNotFoundError):
        for name in sorted(each for each in os.listdir(folder) if each[-1].isdecimal()):
            index, number, sectors = (
                _attribute(f"{folder}/{name}", each) for each in ("partition", "dev", "size")
            )
            if index.isdecimal() and number and sectors.isdecimal():
                yield Partition(name, number, int(sectors) * _SECTOR, int(index))


def _attribute(folder: str, name: str) -> str:
    try:
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            return file.read(256).decode(errors="replace").strip(" \n\0")
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENODEV, errno.ENOTDIR):
            return ""
        raise
