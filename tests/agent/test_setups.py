"""Owners, partitions, older ext filesystems and nested paths."""

import os
import pwd
import struct

import pytest

from attachsvc.agent.host.mount_table import read_mount_table
from attachsvc.agent.state.drain import set_drained
from attachsvc.agent.status import read_status
from tests.support.host import MIB, make_image, reasons, sh


def permissions(path):
    found = path.stat()
    return found.st_uid, found.st_gid, found.st_mode & 0o7777


def test_the_owner_and_mode_are_those_of_the_shown_directory_alone(machines, host, converge):
    volume, nobody = machines.add_volume({"data/canary": "alive"}), pwd.getpwnam("nobody")
    path = host.want("db", volume, subpath="data", owner="nobody", mode="0700")
    converge()
    assert permissions(path) == (nobody.pw_uid, nobody.pw_gid, 0o700)

    with (path / "canary").open():
        host.want("db", volume, subpath="data", owner="999:998", mode="2750")
        converge()

    assert permissions(path) == (999, 998, 0o2750)
    assert permissions(path / "canary")[0] == permissions(host.staging(volume))[0] == 0


@pytest.mark.slow
def test_a_path_does_not_appear_without_its_owner(machines, host, converge):
    path = host.want("db", machines.add_volume({}), owner="no-such-user")

    converge(expect=False, until="has no user 'no-such-user'")

    assert path not in host.mounts()


@pytest.mark.slow
@pytest.mark.parametrize("filesystem", ["ext2", "ext3"])
def test_the_older_ext_filesystems_are_mounted(machines, host, converge, filesystem):
    path = host.want("db", machines.add_volume({"canary": "alive"}, filesystem=filesystem))

    converge()

    assert (path / "canary").read_text() == "alive"


@pytest.mark.slow
def test_a_partition_is_mounted_and_released_but_never_formatted(
    machines, host, converge, client, ec2
):
    volume = machines.add_volume()
    inside = make_image(host.root / "inside", {"canary": "alive"}, size=4 * MIB).read_bytes()
    with machines.image(volume).open("r+b") as image:
        table = b"".join(struct.pack("<4xB3xII", 0x83, at, 8192) for at in (2048, 10240))
        os.pwrite(image.fileno(), table.ljust(64, b"\0") + b"\x55\xaa", 446)
        os.pwrite(image.fileno(), inside, MIB)
    client.attach(volume, host.instance)
    host.add_partition(volume, 1, MIB, 4 * MIB)
    host.add_partition(volume, 2, 5 * MIB, 4 * MIB)
    for keys, refusal in (
        ({}, "to mount a partition, set partition"),
        ({"partition": 3}, "no partition 3; it has 1, 2"),
        ({"partition": 2}, "holds nothing, and a partition is never formatted"),
    ):
        host.want("db", volume, **keys)
        converge(expect=False, until=refusal)

    path = host.want("db", volume, partition=1, fsck=True)
    converge()
    assert (path / "canary").read_text() == "alive" and read_status(host.folders).as_asked
    host.want("db", volume, partition=2)
    converge(expect=False, until="partition 1 is mounted")

    host.drop("db")
    converge()
    assert (host.mounts(), ec2.holders(volume)) == ([], [])


@pytest.fixture
def nested(machines, host):
    """A data volume, and a log volume two directories down in it."""
    data = host.want("data", machines.add_volume({"canary": "data"}, filesystem="xfs"))
    log = host.want("log", machines.add_volume({"canary": "log"}), path=str(data / "pg/wal"))
    return data, log


def canaries(paths):
    return [(path / "canary").read_text() for path in paths]


@pytest.mark.slow
def test_nested_paths_come_outer_first_and_go_inner_first(host, converge, ec2, nested):
    data, _ = nested
    for upset in (lambda: None, host.reboot, lambda: sh("xfs_io", "-xc", "shutdown", data)):
        upset()
        converge()
        assert canaries(nested) == ["data", "log"]

    set_drained(host.folders, True)
    converge()
    assert (host.mounts(), ec2.data_volumes(host.instance), os.listdir(data)) == ([], {}, [])

    set_drained(host.folders, False)
    host.drop("log")
    converge()
    (data / "pg/wal/not sealed").touch()


@pytest.mark.slow
@pytest.mark.parametrize("fault", [{}, {"misspelt": True}])
def test_the_outer_path_is_not_ready_without_the_inner(machines, host, converge, nested, fault):
    data, log = nested
    host.want("log", machines.add_volume(), path=str(log), **fault)

    converge(expect=False)

    outer, _ = read_status(host.folders).mounts
    assert data in host.mounts() and outer.state == "failed" and "inside it" in outer.reason


@pytest.mark.slow
def test_an_outer_path_can_come_and_go_around_an_inner_one(host, converge, nested):
    data, log = nested
    outer = host.file("data").read_text()
    host.drop("data")
    converge()

    host.file("data").write_text(outer)
    converge()
    assert canaries(nested) == ["data", "log"]

    host.drop("data")
    converge()
    assert data not in host.mounts() and canaries([log]) == ["log"]


RELEASES_OF_THE_OUTER = {
    "outer removed": lambda host: host.drop("data"),
    "both removed": lambda host: (host.drop("data"), host.drop("log")),
    "drained": lambda host: set_drained(host.folders, True),
    "other subpath": lambda host: host.file("data").write_text(
        host.file("data").read_text() + 'subpath = "other"\ncreate_subpath = true'
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES_OF_THE_OUTER)
def test_the_inner_path_stays_while_a_process_uses_the_outer(host, converge, nested, release):
    data, _ = nested
    converge()
    before = read_mount_table().visible_at(str(data))

    with (data / "canary").open():
        RELEASES_OF_THE_OUTER[release](host)
        converge(expect=False, until=f"{data} is in use by")
        assert canaries(nested) == ["data", "log"]

    converge()
    assert before not in read_mount_table().entries


@pytest.mark.slow
@pytest.mark.parametrize("release", ["outer removed", "both removed", "drained"])
def test_the_inner_directory_stays_sealed_until_the_outer_path_has_gone(
    host, converge, nested, release
):
    data, log = nested
    converge()
    outer = host.file("data").read_text()
    (data / "other").mkdir()
    sh("mount", "-t", "tmpfs", "no process", data / "other")

    RELEASES_OF_THE_OUTER[release](host)
    converge(expect=False, until=f"{data} is in use by the mount at")
    with pytest.raises(PermissionError):
        (log / "segment").touch()

    sh("umount", data / "other")
    converge()
    host.file("data").write_text(outer.replace(str(data), str(host.path("elsewhere"))))
    set_drained(host.folders, False)
    converge()
    (host.path("elsewhere") / "pg/wal/not sealed").touch()


@pytest.mark.slow
def test_a_link_on_the_outer_volume_does_not_lead_the_inner_one_away(host, converge, nested):
    (data, _), elsewhere = nested, host.root / "elsewhere"
    inner = host.file("log").read_text()
    host.drop("log")
    converge()
    elsewhere.mkdir()
    (data / "pg").symlink_to(elsewhere)

    host.file("log").write_text(inner)

    assert "is a symbolic link" in reasons(converge(expect=False))
    assert os.listdir(elsewhere) == []
