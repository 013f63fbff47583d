"""Everything that a plan depends on, as values, and one volume's share of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from attachsvc.agent.disks import Disk, Disks
from attachsvc.agent.folders import Folders
from attachsvc.agent.ledger import Knowledge, Notes
from attachsvc.agent.mount_table import Entry, MountTable
from attachsvc.agent.records import UNKNOWN_WORKLOAD, VolumeRecord
from attachsvc.agent.workload_file import FILESYSTEMS, Mount
from attachsvc.agent.workloads import Mistake, Wishes
from attachsvc.core.letters import letter_of


@dataclass(frozen=True, slots=True)
class Failure:
    cause: str
    passing: bool


@dataclass(frozen=True, slots=True)
class World:
    folders: Folders
    wishes: Wishes
    table: MountTable
    disks: Disks
    known: Knowledge
    drained: bool = False
    xen: bool = False
    failures: Mapping[str, Failure] = field(default_factory=dict)  # by the step's key
    out_of_patience: bool = True  # False in the first moments, while the service may yet answer
    now: float = 0

    @property
    def wanted(self) -> tuple[Mount, ...]:
        return () if self.drained else self.wishes.mounts

    def volume_of(self, mount: Mount) -> str | None:
        return self.known.claims.get(mount.claim.name) if mount.claim else mount.volume

    def doubt_about(self, workload: str, *names: str) -> Mistake | None:
        """A faulty file that may be asking for this workload's volume or path, given as `names`."""
        for mistake in self.wishes.mistakes:
            if workload == UNKNOWN_WORKLOAD or mistake.workload in (None, workload):
                return mistake
            if mistake.garbled and mistake.workload not in self.known.seals.values():
                return mistake  # under a name that owns nothing, it may be any workload, renamed
            if any(name.lower() in mistake.text.lower() for name in names):
                return mistake
        return None


@dataclass(frozen=True, slots=True)
class View:
    volume: str
    record: VolumeRecord
    notes: Notes
    mounts: tuple[Mount, ...]  # those that want it
    disks: tuple[Disk, ...]  # those that claim to be it
    staging: Entry | None
    binds: dict[str, Entry]  # at the paths that are wanted or recorded
    dead: tuple[Entry, ...]  # those of `binds` and `staging` whose disk was pulled away
    suspects: tuple[Disk, ...]  # `disks`, and the one last mounted if no serial tells what it is

    @property
    def attached(self) -> bool:
        """The service has said so since the agent started."""
        attachment = self.notes.attachment
        return attachment is not None and attachment.finished and attachment.state == "attached"


def view_of(world: World, volume: str, mounts: tuple[Mount, ...] = ()) -> View:
    record = world.known.volumes.get(volume, VolumeRecord())
    disks = tuple(d for d in world.disks.whole if d.size and _is_disk_of(world, d, volume, record))
    staging, staging_alive = _staging(world, volume, record)
    alive = {disk.number for disk in disks}
    gone = {record.number} - world.disks.numbers
    if staging:
        (alive if staging_alive else gone).add(staging.number)
    binds = {
        path: entry
        for path in (*record.paths, *(mount.path for mount in mounts))
        for entry in world.table.all_at(path)
        if entry.number in alive or entry.number in gone
    }
    dead = tuple(each for each in (*binds.values(), staging) if each and each.number not in alive)
    notes = world.known.notes.get(volume, Notes())
    nameless = (d for d in world.disks.whole if d.number == record.number and not d.serial)
    suspects = (*disks, *(disk for disk in nameless if disk not in disks))
    return View(volume, record, notes, mounts, disks, staging, binds, dead, suspects)


def _is_disk_of(world: World, disk: Disk, volume: str, record: VolumeRecord) -> bool:
    if disk.serial or not world.xen or not record.device:
        return disk.volume == volume
    return disk.name.startswith(("xvd", "sd")) and letter_of(disk.name) == letter_of(record.device)


def _staging(world: World, volume: str, record: VolumeRecord) -> tuple[Entry | None, bool]:
    """Our mount of the volume, and whether its disk is still there. Any other mount is foreign."""
    for entry in reversed(world.table.all_at(world.folders.staging(volume))):
        if entry.root != "/" or entry.filesystem not in FILESYSTEMS:
            continue
        if entry.number not in world.disks.numbers:
            return entry, False
        disk = next((each for each in world.disks.whole if each.number == entry.number), None)
        if disk is None:
            continue
        nameless = world.xen and not disk.serial and disk.name.startswith(("xvd", "sd"))
        if disk.volume == volume or record.number == entry.number or nameless:
            return entry, disk.size > 0 and disk.volume in (volume, None)
    return None, False
