"""Disks, and what is on them."""

from dataclasses import dataclass

EBS_MODEL = "Amazon Elastic Block Store"
FILESYSTEMS = ("ext4", "xfs")


@dataclass(frozen=True, slots=True)
class Disk:
    name: str
    number: str  # major:minor
    size: int
    serial: str  # empty on Xen
    volume: str | None  # known only for an EBS disk on Nitro


@dataclass(frozen=True, slots=True)
class Disks:
    whole: tuple[Disk, ...] = ()
    numbers: frozenset[str] = frozenset()  # of every block device, partitions included


@dataclass(frozen=True, slots=True)
class Contents:
    signatures: tuple[str, ...] = ()  # all that blkid and wipefs recognize, but for the false ones
    filesystem: str | None = None  # set only if it is whole, alone and of a kind that we mount
    uuid: str | None = None
    half_made: bool = False  # mkfs.xfs was interrupted; mkfs.ext4 writes its signature last
    zeroes: bool = False  # in the first and the last MiB
    false_signatures: tuple[str, ...] = ()  # what blkid and wipefs take noise for
