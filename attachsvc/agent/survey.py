"""Gathering the world, and rebuilding from it the records that are missing."""

import os
from dataclasses import replace

from attachsvc.agent.disks import scan_disks
from attachsvc.agent.drain import is_drained
from attachsvc.agent.folders import Folders
from attachsvc.agent.ledger import FOUND, VOLUME_NAME, Ledger
from attachsvc.agent.mount_table import Entry, is_within, read_mount_table
from attachsvc.agent.records import UNKNOWN_WORKLOAD, VolumeRecord
from attachsvc.agent.workloads import Wishes
from attachsvc.agent.world import World, view_of


def survey(folders: Folders, ledger: Ledger, wishes: Wishes, *, xen: bool) -> World:
    # In this order, every disk that the table shows is in the scan, unless it is really gone.
    table = read_mount_table()
    disks = scan_disks(folders.sysfs)
    with ledger.lock:
        world = World(folders, wishes, table, disks, ledger.now, is_drained(folders), xen)
        for entry in table.below(str(folders.volumes)):
            volume = os.path.basename(entry.path)
            record = ledger.now.volumes.get(volume)
            if not VOLUME_NAME.fullmatch(volume) or (record and record.in_use and record.number):
                continue
            if view_of(world, volume).staging == entry:
                ledger.recover(volume, _rebuilt(world, record or FOUND, entry))
        return replace(world, known=ledger.now)


def _rebuilt(world: World, record: VolumeRecord, staging: Entry) -> VolumeRecord:
    """Nothing says who made the disk's other mounts, so they all count as our binds."""
    paths = {
        entry.path: UNKNOWN_WORKLOAD
        for entry in world.table.entries
        if entry.number == staging.number
        and not is_within(entry.path, str(world.folders.state))
        and not is_within(str(world.folders.state), entry.path)
    }
    name = next((disk.name for disk in world.disks.whole if disk.number == staging.number), None)
    return replace(
        record,
        paths=paths | record.paths,
        in_use=True,
        touched=True,
        has_data=True,
        number=staging.number,
        device=record.device or name,
    )
