"""The packaged agent on a kernel of its own, with NVMe disks. Each test goes on from the last."""

import contextlib
import json
import os
import time

import pytest

from tests.support import debian
from tests.support.guest import Cloud, isolate
from tests.support.host import MIB
from tests.vm.machine import Machine

pytestmark = pytest.mark.timeout(1800)

FILESYSTEMS = {"data": "ext4", "logs": "xfs"}
PRINT_STATUS = """while read -r line || [ "$line" ]; do printf '%s\\n' "$line"
done < /var/lib/attachsvc/status.json"""
WORKLOAD = """[[mount]]
tags = {{ role = "{name}" }}
path = "/srv/{name}"
filesystem = "{filesystem}"
format = "if-blank"
"""


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    image = debian.image_for("vm")
    isolate()
    with contextlib.ExitStack() as stack:
        guest = Machine(Cloud(stack, tmp_path_factory.mktemp("vm")), stack, image)
        guest.volumes = {name: guest.add_volume(name) for name in FILESYSTEMS}
        guest.boot()
        yield guest
        assert guest.ec2.violations == []


def wait_for_line(guest, name, *, mounted):
    """Reads what the running agent wrote, as each of its commands takes ten seconds here."""
    deadline = time.monotonic() + 600
    while True:
        code, text = guest.attempt(PRINT_STATUS)
        for line in json.loads(text)["mounts"] if code == 0 else ():
            if line["workload"] == name and (line["state"] == "mounted") == mounted:
                return line
        assert time.monotonic() < deadline, guest.run("journalctl -n 30") + text
        time.sleep(3)


def assert_sound(guest, *workloads):
    """Mounted, with its own data, and writable."""
    for name in workloads or FILESYSTEMS:
        wait_for_line(guest, name, mounted=True)
        guest.wait_for(f"test -e /srv/{name}/canary", within=400)  # the line may be from last boot
        assert guest.run(f"cd /srv/{name}; date > now; sync now; cat canary") == name


def disk_names(guest):
    return {name: guest.run(f"findmnt -no SOURCE /srv/{name}") for name in FILESYSTEMS}


@contextlib.contextmanager
def in_use(guest, name):
    guest.run(f"systemd-run --unit=user-of-{name} --working-directory=/srv/{name} sleep infinity")
    try:
        yield
    finally:
        guest.run(f"systemctl stop user-of-{name}")


def assert_not_ready(guest, name):
    line = wait_for_line(guest, name, mounted=False)
    print(line)
    assert line["reason"]


def test_hot_plugged_disks_are_formatted_and_mounted(guest):
    for name, filesystem in FILESYSTEMS.items():
        workload = WORKLOAD.format(name=name, filesystem=filesystem)
        guest.write(f"/etc/attachsvc/workloads.d/{name}.toml", workload)

    for name, filesystem in FILESYSTEMS.items():
        wait_for_line(guest, name, mounted=True)
        assert guest.run(f"findmnt -no FSTYPE /srv/{name}") == filesystem
        guest.run(f"cd /srv/{name}; echo {name} > canary; sync canary .")
    assert all(name.startswith("/dev/nvme") for name in disk_names(guest).values())
    print(guest.run("uname -r"))


@pytest.mark.parametrize("name", FILESYSTEMS)
def test_a_filesystem_that_io_errors_killed_is_mounted_again_once_it_is_free(guest, name):
    volume = guest.volumes[name]

    with in_use(guest, name):
        guest.fail_io(volume, True)
        guest.attempt(f"cd /srv/{name}; for n in 1 2 3; do touch $n; sync $n .; sync; done")
        guest.fail_io(volume, False)
        guest.run(f"! touch /srv/{name}/after")
        assert_not_ready(guest, name)
        assert guest.attempt(f"attachsvc agent wait {name} --timeout 0.1")[0] == 1
        assert_sound(guest, *FILESYSTEMS.keys() - {name})

    assert_sound(guest, name)


@pytest.mark.parametrize("name", FILESYSTEMS)
def test_a_disk_that_is_pulled_while_in_use_is_asked_for_again(guest, name):
    volume = guest.volumes[name]

    with in_use(guest, name):
        guest.ec2.detach_by_hand(volume)
        assert_not_ready(guest, name)

    assert_sound(guest)
    assert guest.ec2.holders(volume) == [guest.instance]


def test_a_reboot_with_other_disk_names_mounts_each_volume_at_its_own_path(guest):
    before = disk_names(guest)
    guest.shut_down()
    guest.attached = [guest.volumes[name] for name in sorted(before, key=before.get, reverse=True)]
    for volume in guest.attached:  # for the next test: QEMU cannot resize a disk that is plugged
        os.truncate(guest.image(volume), 1024 * MIB)

    guest.boot()

    assert_sound(guest)
    after = disk_names(guest)
    print(before, after)
    assert after["data"] != before["data"] and after["logs"] != before["logs"]
    assert "recovery" not in guest.run("dmesg | grep -E '(XFS|EXT4-fs) .nvme[1-9]'").lower()


def test_the_filesystems_have_grown_with_their_disks(guest):
    for name in FILESYSTEMS:
        guest.wait_for(f"[ $(df -m --output=size /srv/{name} | tail -n 1) -gt 900 ]")


def test_what_was_synced_survives_a_power_cut(guest):
    for name in FILESYSTEMS:
        guest.run(f"seq 100000 > /srv/{name}/synced; sync /srv/{name}/synced /srv/{name}")
        guest.run(f"seq 100000 > /srv/{name}/unsynced")
    guest.cut_power()

    guest.boot()

    assert_sound(guest)
    for name in FILESYSTEMS:
        guest.run(f"seq 100000 | cmp - /srv/{name}/synced")
    guest.run("dmesg | grep 'XFS .nvme.*recovery'; dmesg | grep 'EXT4-fs .nvme[1-9].*recovery'")


def test_a_drain_gives_every_disk_back(guest):
    guest.run("attachsvc agent drain --wait")

    assert [guest.ec2.holders(volume) for volume in guest.volumes.values()] == [[], []]
    guest.run("! grep 'nvme[1-9]' /proc/mounts")
