"""Mounts that must change nothing, and filesystems that are full in ways that bytes do not show."""

import errno
import itertools
import os
import shutil
import struct
from pathlib import Path

import pytest

from attachsvc.agent.state.drain import set_drained
from tests.agent.test_reporting import Listener
from tests.support.host import MIB, make_image, reasons, sh


def crashed_copy(machines, host, filesystem):
    """A volume as a snapshot of a live one is: with a journal to replay, and an orphaned file."""
    volume = machines.add_volume()
    live = make_image(host.root / "live.img", {"canary": "alive"}, filesystem=filesystem)
    (folder := host.root / "live").mkdir()
    sh("mount", "-o", "loop", live, folder)
    try:
        with (folder / "orphan").open("w") as orphan:
            orphan.write("x" * 9000)
            orphan.flush()
            (folder / "orphan").unlink()
            sh("fsfreeze", "-f", folder)
            sh("fsfreeze", "-u", folder)
            (folder / "in the journal").touch()
            sh("sync", "-f", folder)
            sh("cp", "--sparse=always", live, machines.image(volume))
    finally:
        sh("umount", folder)
    return volume


@pytest.mark.parametrize("filesystem", ["ext4", "xfs"])
@pytest.mark.parametrize("option", ["ro,norecovery", "noload"])
def test_a_rescue_mount_changes_not_a_byte(machines, host, converge, filesystem, option):
    volume = crashed_copy(machines, host, filesystem)
    before = machines.digest(volume)
    path = host.want("db", volume, options=[option], owner="nobody", mode="0700", fsck=True)

    converge()

    assert (path / "canary").read_text() == "alive"
    with pytest.raises(OSError, match=os.strerror(errno.EROFS)):
        Path(host.staging(volume), "new").touch()
    assert sh("blockdev", "--getro", host.node(volume)) == "0"
    host.drop("db")
    converge()
    assert machines.digest(volume) == before


def test_recorded_errors_do_not_make_a_rescue_mount_pass_for_dead(machines, host, converge):
    volume = machines.add_volume({"canary": "alive"})
    sh("debugfs", "-w", "-R", "ssv error_count 3", machines.image(volume))
    before, path = machines.digest(volume), host.want("db", volume, options=["noload"])

    converge()

    assert (path / "canary").read_text() == "alive" and machines.digest(volume) == before


def test_a_rescue_mount_neither_formats_nor_grows(machines, host, converge):
    blank, small = machines.add_volume(), machines.add_volume({"canary": "alive"})
    os.truncate(machines.image(small), 64 * MIB)
    before = [machines.digest(each) for each in (blank, small)]
    host.want("small", small, options=["norecovery"])
    converge()

    host.want("blank", blank, options=["norecovery"], format="if-blank")
    converge(expect=False, until="left as it is")

    assert [machines.digest(each) for each in (blank, small)] == before


def test_a_writer_is_told_why_its_volume_is_read_only_until_it_is_not(machines, host, converge):
    volume = machines.add_volume({"canary": "alive"})
    host.want("rescue", volume, options=["norecovery"])
    path = host.want("db", volume)
    converge(expect=False, until="another mount of it has norecovery")
    host.drop("rescue")
    converge(expect=False, until="stays read-only until it is released")

    for drained in (True, False):
        set_drained(host.folders, drained)
        converge()

    (path / "new").touch()


def test_a_filesystem_that_is_out_of_inodes_is_reported_full(machines, host, converge, client):
    path = host.want("db", machines.add_volume({}))
    converge()
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        for number in itertools.count():
            os.mknod(path / str(number))

    converge()

    [mount] = client.mounts(instance=host.instance)
    assert shutil.disk_usage(path).free > mount.size_bytes / 2
    assert mount.used_percent == 100 and "inodes" in mount.reason


@pytest.mark.parametrize(("disk_mib", "growable"), [(16, True), (128, False)])
def test_a_partition_that_leaves_space_unused_says_so(
    machines, host, converge, client, disk_mib, growable
):
    volume = machines.add_volume(size=disk_mib * MIB)
    inside = make_image(host.root / "inside", {}, size=14 * MIB).read_bytes()
    with machines.image(volume).open("r+b") as image:
        table = struct.pack("<4xB3xII", 0x83, 2048, 14 * 2048)
        os.pwrite(image.fileno(), table.ljust(64, b"\0") + b"\x55\xaa", 446)
        os.pwrite(image.fileno(), inside, MIB)
    client.attach(volume, host.instance)
    host.add_partition(volume, 1, MIB, 14 * MIB)
    host.want("db", volume, partition=1)
    listener = Listener(client)

    status = converge(through=listener)

    assert ("leave 114 MiB" in reasons(status)) != growable
    assert [each.growable for each in listener.last["mounts"]] == [growable]
