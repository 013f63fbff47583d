"""What blkid finds in noise bars no blank volume for good, and never costs data."""

import json
import os
import random
import struct

import pytest

from attachsvc.agent.host.directories import closing
from tests.support.host import MIB, make_image, reasons, sh

NOISE = random.Random(2).randbytes(2 * MIB)


def write(image, offset, data):
    with image.open("r+b") as file:
        file.seek(offset, 0 if offset >= 0 else 2)
        file.write(data)


def atari(image):
    write(image, 0x1C2, struct.pack(">IB3sII", 20_000, 1, b"xYz", 2, 10_000))
    write(image, 0x1F6, struct.pack(">II", 1, 1))  # its list of bad sectors


SIGNATURES = {
    "atari": atari,
    "ext4": lambda image: (write(image, 1080, b"\x53\xef"), write(image, 1120, b"\x42\x42")),
}


def noisy(machines, signature, **volume):
    volume = machines.add_volume(**volume)
    image = machines.image(volume)
    write(image, 0, NOISE[:MIB])
    write(image, -MIB, NOISE[MIB:])
    SIGNATURES[signature](image)
    if signature == "ext4":
        write(image, 1024 + 352, b"\1")  # or blkid calls it ext4dev
    return volume


def seen_by_wipefs(machines, volume):
    return sh("wipefs", "-n", "--noheadings", "-O", "TYPE", machines.image(volume)).split()


@pytest.mark.parametrize(
    ("signature", "filesystem"), [("atari", "xfs"), ("atari", "ext4"), ("ext4", "ext4")]
)
def test_a_known_blank_volume_is_formatted_whatever_its_noise_resembles(
    machines, host, converge, signature, filesystem
):
    volume = noisy(machines, signature, encrypted=True, new=True, filesystem=filesystem)
    assert seen_by_wipefs(machines, volume) == [signature]
    path = host.want("db", volume, format="if-blank", filesystem=filesystem)

    converge()

    (path / "canary").write_text("alive")
    assert seen_by_wipefs(machines, volume) == [filesystem]


@pytest.mark.parametrize("encrypted", [True, False])
@pytest.mark.slow
def test_any_other_waits_for_an_admins_word(machines, host, converge, client, encrypted):
    volume = noisy(machines, "atari", encrypted=encrypted)
    assert seen_by_wipefs(machines, volume) == ["atari"]
    before = machines.digest(volume)
    host.want("db", volume, format="if-blank")
    converge(expect=False, until="allow-format")
    assert machines.digest(volume) == before

    client.grant_format(volume, host.instance, approve=True)

    converge()


def test_an_admin_lifts_what_an_agent_of_0_1_0_reported(machines, host, converge, client):
    volume = noisy(machines, "atari", encrypted=True, new=True)
    host.want("db", volume)
    converge(expect=False, until="would allow")
    client.report(host.instance, [volume], filesystems=[volume])
    [record] = host.folders.state.rglob(f"{volume}.json")
    released = json.loads(record.read_text()) | {"has_data": True, "data_reported": True}
    record.write_text(json.dumps(released))
    host.want("db", volume, format="if-blank")
    converge(expect=False, until="may have been noise")

    client.grant_format(volume, host.instance, approve=True)

    converge()


def test_a_real_signature_in_noise_is_never_formatted(machines, host, converge, client):
    volume = noisy(machines, "atari", encrypted=True, new=True)
    write(machines.image(volume), 0, b"LUKS\xba\xbe\0\1aes")
    client.grant_format(volume, host.instance, approve=True)
    before = machines.digest(volume)
    host.want("db", volume, format="if-blank")

    converge(expect=False, until="it holds crypto_LUKS")

    assert machines.digest(volume) == before


def test_a_filesystem_beside_a_false_signature_is_mounted(machines, host, converge):
    volume = machines.add_volume(encrypted=True, new=True)
    make_image(machines.image(volume), {"canary": "alive"})
    atari(machines.image(volume))
    assert sorted(seen_by_wipefs(machines, volume)) == ["atari", "ext4"]
    path = host.want("db", volume, format="if-blank")

    converge()

    assert (path / "canary").read_text() == "alive"


def test_noise_that_a_program_holds_is_left_as_it_is(machines, host, converge, client):
    """As plain dm-crypt does. Unlike mkfs, wipefs would not refuse such a disk."""
    volume = noisy(machines, "atari", encrypted=True, new=True)
    before = machines.digest(volume)
    client.attach(volume, host.instance)
    host.want("db", volume, format="if-blank")

    with closing(os.open(host.node(volume), os.O_RDONLY | os.O_EXCL)):
        status = converge(expect=False, until="in use by")

    assert f"(pid {os.getpid()})" in reasons(status) and machines.digest(volume) == before
