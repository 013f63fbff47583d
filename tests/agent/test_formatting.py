"""Only a blank disk is formatted. Every other is left byte for byte as it was."""

import os
import random
import struct
import uuid
import zlib

import pytest

from attachsvc import Code, Error
from attachsvc.agent.plan.blankness import uuid_for
from tests.support.host import MIB, Spy, make_image, reasons, sh

SIZE = 16 * MIB
NOISE = random.Random(1).randbytes(MIB)


def write(image, offset, data):
    with image.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def mbr(image, kind=0x83, first=2048):
    write(image, 446, struct.pack("<B3xB3xII", 0, kind, first, SIZE // 512 - first))
    write(image, 510, b"\x55\xaa")


def gpt(image):
    mbr(image, kind=0xEE, first=1)
    last = SIZE // 512 - 1
    linux = uuid.UUID("0fc63daf-8483-4772-8e79-3d69d8477de4").bytes_le
    entries = (linux + NOISE[:16] + struct.pack("<QQ", 2048, last - 33)).ljust(128 * 128, b"\0")
    for here, other, table in ((1, last, 2), (last, 1, last - 32)):
        fields = (here, other, 34, last - 33, NOISE[16:32], table, 128, 128, zlib.crc32(entries))
        header = struct.pack("<8sII8xQQQQ16sQIII", b"EFI PART", 0x10000, 92, *fields)
        write(image, here * 512, header)
        write(image, here * 512 + 16, struct.pack("<I", zlib.crc32(header)))
        write(image, table * 512, entries)


def gpt_backup_only(image):
    gpt(image)
    write(image, 0, bytes(MIB))


def lvm(image):
    body = struct.pack("<I8s32s", 32, b"LVM2 001", b"a" * 32).ljust(492, b"\0")
    checksum = zlib.crc32(body, 0xF597A6CF ^ 0xFFFFFFFF) ^ 0xFFFFFFFF
    write(image, 512, struct.pack("<8sQI", b"LABELONE", 1, checksum) + body)


def raid_member(image):
    """Metadata 0.90, which lies at the disk's end."""
    write(image, SIZE - 65536, struct.pack("<9I", 0xA92B4EFC, 0, 90, 0, 0, 1, 0, 1, 8192))


def damaged(image, filesystem):
    make_image(image, {"canary": "alive"}, filesystem=filesystem)
    write(image, 0, bytes(4096))


def ext4_under_a_partition_table(image):
    make_image(image, {"canary": "alive"})
    mbr(image)


def unfinished_xfs(image):
    make_image(image, {}, filesystem="xfs")
    write(image, 126, b"\1")


NOT_BLANK = {
    "swap": (lambda image: sh("mkswap", image), "it holds swap"),
    "ext3": (lambda image: make_image(image, {}, filesystem="ext3"), "it holds ext3"),
    "xfs": (lambda image: make_image(image, {}, filesystem="xfs"), "it holds xfs, not ext4"),
    "luks": (lambda image: write(image, 0, b"LUKS\xba\xbe\0\1aes"), "it holds crypto_LUKS"),
    "lvm": (lvm, "it holds LVM2_member"),
    "raid": (raid_member, "it holds linux_raid_member"),
    "mbr": (mbr, "it holds dos"),
    "gpt": (gpt, "gpt"),
    "gpt-backup-only": (gpt_backup_only, "is not formatted because it"),
    "ext4-under-mbr": (ext4_under_a_partition_table, "it holds dos and ext4"),
    "damaged-ext4": (lambda image: damaged(image, "ext4"), "not zeroes"),
    "damaged-xfs": (lambda image: damaged(image, "xfs"), "not zeroes"),
    "unfinished-xfs": (unfinished_xfs, "it holds an unfinished xfs"),
    "noise": (lambda image: write(image, 0, NOISE), "not zeroes"),
    "one-byte-early": (lambda image: write(image, MIB - 1, b"\1"), "not zeroes"),
    "one-byte-late": (lambda image: write(image, SIZE - MIB, b"\1"), "not zeroes"),
    "tiny": (lambda image: os.truncate(image, MIB // 2), "cannot read the first and last MiB"),
}


@pytest.mark.slow
def test_every_kind_of_disk_that_is_not_blank_is_left_as_it_was(machines, host, converge):
    volumes = {name: machines.add_volume() for name in NOT_BLANK}
    for name, volume in volumes.items():
        NOT_BLANK[name][0](machines.image(volume))
        host.want(name, volume, format="if-blank", filesystem="ext4")
    before = {name: machines.digest(volume) for name, volume in volumes.items()}

    status = converge(expect=False)

    assert {name: machines.digest(volume) for name, volume in volumes.items()} == before
    assert len(status.mounts) == len(NOT_BLANK) and host.mounts() == []
    for line in status.mounts:
        assert line.state == "failed" and NOT_BLANK[line.workload][1] in line.reason, line


@pytest.mark.parametrize(
    ("volume", "keys", "reason"),
    [
        ({}, {}, 'format = "if-blank" would allow'),
        ({"snapshot": True}, {"format": "if-blank"}, "snapshot"),
        ({"encrypted": True}, {"format": "if-blank"}, "allow-format"),
    ],
)
def test_zeroes_are_not_enough(machines, host, converge, volume, keys, reason):
    volume = machines.add_volume(**volume)
    before = machines.digest(volume)
    host.want("db", volume, **keys)

    converge(expect=False, until=reason)

    assert machines.digest(volume) == before


def test_an_old_encrypted_volume_of_noise_is_formatted_on_an_admins_word(
    machines, host, converge, client
):
    volume = machines.add_volume(encrypted=True)
    write(machines.image(volume), 0, NOISE)
    path = host.want("db", volume, format="if-blank")
    converge(expect=False, until="allow-format")

    client.grant_format(volume, host.instance, approve=True)

    converge()
    assert os.listdir(path) == ["lost+found"]


@pytest.mark.slow
def test_a_volume_that_once_had_a_filesystem_is_not_formatted_even_elsewhere(
    machines, host, converge
):
    volume, other = machines.add_volume(), machines.add_host()
    host.want("db", volume, format="if-blank")
    converge()
    host.drop("db")
    converge()
    make_image(machines.image(volume))
    before = machines.digest(volume)

    other.want("db", volume, format="if-blank")

    converge(on=other, expect=False, until="seen with a filesystem")
    assert machines.digest(volume) == before


def test_a_disk_that_cannot_be_read_is_not_blank(machines, host, converge, client):
    volume = machines.add_volume()
    client.attach(volume, host.instance)
    os.truncate(machines.image(volume), 4 * MIB + 100)
    before = machines.digest(volume)
    host.want("db", volume, format="if-blank")

    converge(expect=False, until="cannot read")

    assert machines.digest(volume) == before


def test_a_failed_mount_is_no_reason_to_format_or_repair(machines, host, converge):
    volume = machines.add_volume({"canary": "alive"})
    write(machines.image(volume), 2048, NOISE[:8192])  # the group descriptors
    before = machines.digest(volume)
    host.want("db", volume, format="if-blank")

    converge(expect=False, until="the kernel refused: EXT4-fs")

    assert machines.digest(volume) == before


def test_data_written_while_the_grant_was_on_its_way_is_kept(machines, host, converge, client):
    volume, spy = machines.add_volume(), Spy(client)
    spy.after["grant_format"] = lambda *_: write(host.node(volume), 100, b"raw data")
    host.want("db", volume, format="if-blank")

    status = converge(through=spy, expect=False)

    assert "not zeroes" in reasons(status)
    assert machines.image(volume).read_bytes().strip(b"\0") == b"raw data"


def test_a_grant_whose_reply_is_lost_is_not_burnt(machines, host, converge, client):
    volume, spy = machines.add_volume(), Spy(client)

    def lose_the_reply(*_):
        del spy.after["grant_format"]
        raise Error(Code.UNAVAILABLE, "no answer")

    spy.after["grant_format"] = lose_the_reply
    host.want("db", volume, format="if-blank")

    converge(through=spy)

    made = sh("blkid", "-p", "-o", "value", "-s", "UUID", host.node(volume))
    assert (made, spy.count("grant_format")) == (str(uuid_for(volume)), 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("filesystem", "undo"),
    [("ext4", "bs=1024 seek=1 count=1 if=/dev/zero"), ("xfs", "bs=1 seek=126 count=1 if=$0")],
)
def test_our_own_interrupted_format_is_redone(
    machines, host, converge, monkeypatch, filesystem, undo
):
    """The script leaves what each mkfs leaves when it is killed just before its last write."""
    tool = host.root / f"mkfs.{filesystem}"
    tool.write_text(
        f'#!/bin/sh\nfor node; do :; done\nPATH=/usr/sbin:/sbin:/usr/bin:/bin\n{tool.name} "$@"\n'
        f'dd {undo} of="$node" conv=notrunc,fsync status=none\nkill -9 $$\n'
    )
    tool.chmod(0o755)
    path = host.want(
        "db", machines.add_volume(filesystem=filesystem), format="if-blank", filesystem=filesystem
    )
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{host.root}:{os.environ['PATH']}")
        converge(expect=False, until="exited with -9")

    converge()

    (path / "canary").write_text("alive")


def test_a_refusal_by_mkfs_is_passed_on_without_its_usage_text(machines, host, converge):
    host.want("db", machines.add_volume(size=8 * MIB), format="if-blank", filesystem="xfs")

    status = converge(expect=False, until="mkfs.xfs exited with 1")

    assert "Usage" not in reasons(status)
