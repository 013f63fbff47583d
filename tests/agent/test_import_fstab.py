"""`agent import-fstab`, on a sysfs of plain files. test_fstab_guide.py has it read real disks."""

import os
import tomllib

import pytest
from typer.testing import CliRunner

from attachsvc.agent.fstab import devices
from attachsvc.agent.host.mount_table import parse_mount_table
from attachsvc.cli.commands.agent import app

ROOT, DATA, PARTED, COPY = (f"vol-0{digit * 16}" for digit in "1234")
BY_ID = "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_"
DISKS = {
    "nvme0n1": ROOT,
    "nvme1n1": DATA,
    "nvme2n1": PARTED,
    "nvme3n1": COPY,
    "nvme4n1": "AWS0123456789ABCDEF",
}
TAGS = {
    "nvme0n1p1": {"TYPE": "xfs", "UUID": "0001"},
    "nvme0n1p2": {"TYPE": "ext4", "UUID": "0002"},
    "nvme1n1": {"TYPE": "ext4", "UUID": "ab-cd", "LABEL": "my_data", "LABEL_ENC": "my\\x20data"},
    "nvme2n1p1": {"TYPE": "xfs", "UUID": "twin", "PART_ENTRY_UUID": "ef-01"},
    "nvme2n1p2": {"TYPE": "ext3", "UUID": "0003"},
    "nvme3n1": {"TYPE": "xfs", "UUID": "twin"},
    "nvme4n1": {"TYPE": "ext4", "UUID": "0004"},
}
MOUNTS = b"""1 0 259:1 / / rw - xfs /dev/root rw
2 1 259:30 / /srv/copy rw - xfs /dev/nvme3n1 rw
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    for place, (name, volume) in enumerate(DISKS.items()):
        model = (
            "Amazon Elastic Block Store" if "-" in volume else "Amazon EC2 NVMe Instance Storage"
        )
        files = {"dev": f"259:{place * 10}", "size": "8", "device/model": model}
        files["device/serial"] = volume.replace("-", "")
        for part in (each for each in TAGS if each.startswith(f"{name}p")):
            files |= {f"{part}/partition": part[-1], f"{part}/size": "4"}
            files[f"{part}/dev"] = f"259:{place * 10 + int(part[-1])}"
        for file, text in files.items():
            (path := tmp_path / "sysfs/block" / name / file).parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_text(text)
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/sdf").symlink_to("nvme1n1")
    monkeypatch.setattr(devices, "tags_of", lambda node: TAGS.get(os.path.basename(node), {}))
    monkeypatch.setattr(devices, "read_mount_table", lambda: parse_mount_table(MOUNTS))

    def run(text, *more):
        (tmp_path / "fstab").write_bytes(os.fsencode(text))
        flags = [f"--{name}={tmp_path / name}" for name in ("workloads", "state", "sysfs", "dev")]
        words = ["import-fstab", str(tmp_path / "fstab"), *flags, *more]
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert (tmp_path / "fstab").read_bytes() == os.fsencode(text)
        return done

    return run


def mounts(done):
    return tomllib.loads(done.stdout).get("mount", [])


@pytest.mark.parametrize(
    ("source", "volume", "partition"),
    [
        ("UUID=ab-cd", DATA, None),
        ('UUID="AB-CD"', DATA, None),
        ("LABEL=my\\040data", DATA, None),
        ("/dev/disk/by-label/my\\x20data", DATA, None),
        ("/dev/disk/by-uuid/ab-cd", DATA, None),
        ("/dev/nvme1n1", DATA, None),
        ("/dev/sdf", DATA, None),
        (BY_ID + DATA.replace("-", "") + "_1", DATA, None),
        (BY_ID + PARTED.replace("-", "") + "-part2", PARTED, 2),
        ("PARTUUID=ef-01", PARTED, 1),
        ("/dev/nvme2n1p1", PARTED, 1),
    ],
)
def test_each_way_to_name_a_disk(run, source, volume, partition):
    [mount] = mounts(run(f"{source} /srv/data auto defaults 0 0\n"))

    assert (mount["volume"], mount.get("partition")) == (volume, partition)


@pytest.mark.parametrize(
    "text",
    [
        "UUID=ab-cd /srv/my\\040data ext4 noatime,nofail 0 2",
        "\ufeff# caf\udce9\r\n\r\n  UUID=ab-cd\t/srv/my\\040data/\text4  noatime,nofail 0 2 \r\n",
        "#UUID=ab-cd /old ext4\nUUID=ab-cd //srv/my\\040data ext4 noatime,nofail 1 2 # the data\n",
    ],
)
def test_a_line_means_the_same_however_it_was_typed(run, text):
    keys = {"filesystem": "ext4", "fsck": True, "options": "noatime,nofail"}

    assert mounts(run(text)) == [{"volume": DATA, "path": "/srv/my data"} | keys]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("UUID=0001 / xfs defaults 0 0", "the root filesystem"),
        ("UUID=0002 /home ext4", "on the root volume"),
        ("UUID=0004 /scratch ext4", "instance store"),
        ("/dev/nvme1n1 none swap sw 0 0", "it is swap"),
        ("server:/export /srv/nfs nfs4 defaults 0 0", "its type is"),
        ("UUID=gone /srv/a ext4 nofail", "no attached EBS volume"),
        ("/dev/mapper/vg-data /srv/a ext4", "no attached EBS volume"),
        ("UUID=twin /srv/a xfs", f"{PARTED} and {COPY} each match"),
        ("/dev/nvme1n1 /srv/copy xfs", "nvme3n1 is mounted there"),
        ("/dev/nvme2n1 /srv/a auto", "found nothing"),
        ("UUID=ab-cd /srv/a ext4 noauto", "noauto"),
        ("UUID=ab-cd /srv/a ext4 x-systemd.automount", "on demand"),
        ("UUID=ab-cd /srv/a ext4 loop", "not an option of a filesystem"),
        ("UUID=ab-cd /usr ext4", "before the agent starts"),
        ("UUID=ab-cd /srv/a\\012b ext4", "control character"),
        ("UUID=ab-cd /srv/my data ext4 defaults 0 0", "\\040"),
        ("UUID=ab-cd /srv/a ext4\nUUID=0003 /srv/a ext3", "has the same path"),
        ("PARTUUID=ef-01 /srv/a xfs\nUUID=0003 /srv/b ext3", "several partitions"),
        ("/srv/other /srv/a none bind", "none of the imported volumes"),
    ],
)
def test_what_is_left_out_has_its_reason(run, text, reason):
    done = run(text)

    assert mounts(done) == [] and "Left out line 1" in done.stderr and reason in done.stderr


def test_what_is_mounted_tells_a_volume_from_its_copy(run):
    assert mounts(run("UUID=twin /srv/copy xfs"))[0]["volume"] == COPY


def test_a_bind_from_a_volume_becomes_a_subpath(run):
    _, bind = mounts(run("/srv/a/pg/log /srv/log none bind,ro 0 0\nUUID=ab-cd /srv/a ext4\n"))

    assert bind == {"volume": DATA, "path": "/srv/log", "subpath": "pg/log", "options": "ro"}


def test_a_bind_whose_source_is_missing_is_imported_with_a_warning(run, tmp_path, monkeypatch):
    (tmp_path / "a/present").mkdir(parents=True)
    table = MOUNTS + f"3 1 259:10 / {tmp_path}/a rw - ext4 /dev/nvme1n1 rw\n".encode()
    monkeypatch.setattr(devices, "read_mount_table", lambda: parse_mount_table(table))
    binds = (f"{tmp_path}/a/{name} /srv/{name} none bind\n" for name in ("present", "absent"))

    done = run(f"UUID=ab-cd {tmp_path}/a ext4\n" + "".join(binds))

    assert [each.get("subpath") for each in mounts(done)] == [None, "present", "absent"]
    assert "create_subpath" not in done.stdout and done.stderr.count("create_subpath") == 1
    assert "a/absent does not exist" in done.stderr


def test_a_bind_keeps_the_flags_that_it_gets_from_its_source(run):
    volume = "UUID=ab-cd /srv/a ext4 nosuid,noatime,discard\n"

    _, bind = mounts(run(volume + "/srv/a/www /srv/www none defaults,bind"))

    assert bind["options"] == "defaults,noatime,nosuid"


def test_a_bind_from_another_filesystem_inside_the_volume_is_not_taken_for_a_subpath(run):
    done = run("UUID=ab-cd /srv/a ext4\nnas:/x /srv/a/nas nfs\n/srv/a/nas/www /srv/www none bind")

    assert "/srv/www: it binds a directory that is on none of the imported" in done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "tmpfs /srv/a/cache tmpfs",
        "/srv/a/swapfile none swap sw",
        "/srv/a/log /var/log none bind",
    ],
)
def test_a_volume_stays_in_fstab_if_a_line_that_stays_needs_it(run, line):
    done = run(f"UUID=ab-cd /srv/a ext4\nUUID=0003 /srv/b ext3\n{line}")

    assert [each["path"] for each in mounts(done)] == ["/srv/b"]
    assert "line 3 stays in the fstab, and needs /srv/a" in done.stderr


@pytest.mark.slow
def test_writing_replaces_no_file_and_can_be_repeated(run, tmp_path):
    (folder := tmp_path / "workloads").mkdir()
    (folder / "srv-a.toml").write_text("# mine")
    printed = mounts(run("UUID=ab-cd /srv/a ext4"))
    assert os.listdir(folder) == ["srv-a.toml"]

    run("UUID=ab-cd /srv/a ext4", "--write")

    assert "srv-a-2 has that path already" in run("UUID=ab-cd /srv/a ext4", "--write").stderr
    assert sorted(os.listdir(folder)) == ["srv-a-2.toml", "srv-a.toml"]
    assert (folder / "srv-a.toml").read_text() == "# mine"
    assert tomllib.loads((folder / "srv-a-2.toml").read_text())["mount"] == printed
