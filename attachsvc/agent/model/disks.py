"""Disks, and what is on them."""

from dataclasses import dataclass

EBS_MODEL = "Amazon Elastic Block Store"
EXT_FAMILY = ("ext2", "ext3", "ext4")
FILESYSTEMS = (*EXT_FAMILY, "xfs")
XEN_PREFIXES = ("xvd", "sd")  # of the names that a kernel may give to Xen's disks

_PARTITIONING_SLACK = 64 * 2**20  # bytes that a table and its alignment may leave over


@dataclass(frozen=True, slots=True)
class Partition:
    name: str
    number: str  # major:minor
    size: int
    index: int  # in the partition table, from 1


@dataclass(frozen=True, slots=True)
class Disk:
    name: str
    number: str  # major:minor
    size: int
    serial: str  # empty on Xen
    volume: str | None  # known only for an EBS disk on Nitro
    partitions: tuple[Partition, ...] = ()

    @property
    def numbers(self) -> set[str]:
        return {self.number, *(each.number for each in self.partitions)}

    @property
    def parts(self) -> "tuple[Disk | Partition, ...]":
        """The whole disk, and each of its partitions."""
        return (self, *self.partitions)

    @property
    def unpartitioned(self) -> int:
        """The bytes that are in none of its partitions."""
        return self.size - sum(each.size for each in self.partitions)

    def wastes_space(self, number: str) -> bool:
        """Whether that device is one of its partitions, and there is room left for it to grow."""
        is_partition = any(each.number == number for each in self.partitions)
        return is_partition and self.unpartitioned > _PARTITIONING_SLACK

    def part(self, index: int | None) -> "Disk | Partition | None":
        """That partition, or without an index the whole disk."""
        if index is None:
            return self
        return next((each for each in self.partitions if each.index == index), None)


@dataclass(frozen=True, slots=True)
class Disks:
    whole: tuple[Disk, ...] = ()
    numbers: frozenset[str] = frozenset()  # of every block device, partitions included

    @property
    def on_xen(self) -> bool:
        return any(disk.name.startswith("xvd") for disk in self.whole)


@dataclass(frozen=True, slots=True)
class Contents:
    signatures: tuple[str, ...] = ()  # all that blkid and wipefs recognize, but for the false ones
    filesystem: str | None = None  # set only if it is whole, alone and of a kind that we mount
    uuid: str | None = None
    half_made: bool = False  # mkfs.xfs was interrupted; mkfs.ext4 writes its signature last
    zeroes: bool = False  # in the first and the last MiB
    false_signatures: tuple[str, ...] = ()  # what blkid and wipefs take noise for
    has_errors: bool = False  # an ext superblock records errors that fsck has not mended


@dataclass(frozen=True, slots=True)
class Health:
    """How well a mounted filesystem works."""

    dead: str | None = None  # what is wrong, if only mounting it again can bring it back
    has_errors: bool = False
    known: bool = True  # False if it did not answer in time, and so may be dead
