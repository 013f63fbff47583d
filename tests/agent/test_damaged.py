"""skip_damaged gives up a volume for the volume's own faults, and for no others."""

import os

import pytest

from attachsvc.agent.host import commands
from attachsvc.common.errors import Code, Error
from attachsvc.service.control.requests.damage import MOST_PER_INSTANCE
from tests.support.host import reasons, sh


def overwrite(image, at, data):
    with image.open("r+b") as file:
        os.pwrite(file.fileno(), data, at)


def lose_superblock(image):
    overwrite(image, 0, bytes(4096))


def lose_root(image):
    sh("debugfs", "-w", "-R", "clri <2>", image)


def lose_journal(image):
    sh("debugfs", "-w", "-R", "clri <8>", image)


def spoil_xfs(image):
    overwrite(image, 200, b"\xff" * 8)  # the superblock's checksum no longer fits


@pytest.fixture
def pool(machines, host):
    """Makes volumes, in the order in which claims take them, and a workload that wants one."""

    def pool(count, filesystem="ext4", **keys):
        tags = {"pool": host.instance}
        made = [
            machines.add_volume({"canary": "alive"}, filesystem=filesystem, tags=tags)
            for _ in range(count)
        ]
        return sorted(made), host.want(
            "cache", tags=tags, pool=True, **{"skip_damaged": True} | keys
        )

    return pool


@pytest.mark.parametrize(
    ("spoil", "keys"),
    [
        (lose_root, {}),
        pytest.param(lose_superblock, {}, marks=pytest.mark.slow),
        pytest.param(lose_superblock, {"format": "if-blank"}, marks=pytest.mark.slow),
        pytest.param(lose_journal, {}, marks=pytest.mark.slow),
        pytest.param(spoil_xfs, {"filesystem": "xfs"}, marks=pytest.mark.slow),
    ],
)
def test_a_damaged_volume_makes_way(machines, host, converge, client, ec2, pool, spoil, keys):
    (bad, good), path = pool(2, **keys)
    spoil(machines.image(bad))
    before = machines.digest(bad)

    converge()

    assert (path / "canary").read_text() == "alive"
    assert (ec2.holders(bad), ec2.holders(good)) == ([], [host.instance])
    assert client.volume(bad).set_aside.damaged
    (event,) = client.events(volume=bad, kind="set_aside")
    assert event.instance_id == host.instance
    if spoil is lose_superblock:  # a mount that fails may have written
        assert machines.digest(bad) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{"options": ["no-such-option"]}, {"owner": "no-such-user"}, {"partition": 1}]
)
def test_a_mistake_in_the_file_sets_nothing_aside(host, converge, client, ec2, pool, keys):
    (first, _), _ = pool(2, **keys)

    converge(expect=False)

    assert ec2.holders(first) == [host.instance] and client.volume(first).set_aside is None


@pytest.mark.slow
def test_a_missing_tool_sets_nothing_aside(converge, client, pool, monkeypatch):
    (first, _), _ = pool(2, fsck=True)
    find = commands.find_tool
    monkeypatch.setattr(commands, "find_tool", lambda it: None if it == "e2fsck" else find(it))

    assert "e2fsck is not installed" in reasons(converge(expect=False))
    assert client.volume(first).set_aside is None


@pytest.mark.slow
def test_without_the_key_a_damaged_volume_is_kept(machines, host, converge, client, ec2, pool):
    (bad, _), _ = pool(2, skip_damaged=False)
    lose_root(machines.image(bad))

    converge(expect=False)

    assert ec2.holders(bad) == [host.instance] and client.volume(bad).set_aside is None


@pytest.mark.slow
def test_one_instance_cannot_set_a_whole_pool_aside(machines, converge, client, pool):
    volumes, _ = pool(MOST_PER_INSTANCE + 2)
    for volume in volumes:
        lose_superblock(machines.image(volume))

    status = converge(expect=False, until="the fault may be its own")

    aside = [volume for volume in volumes if client.volume(volume).set_aside]
    assert len(aside) == MOST_PER_INSTANCE and all(each in reasons(status) for each in aside)


def test_only_the_volume_that_a_pools_claim_holds_is_set_aside(client, ec2):
    instance = ec2.add_instance()
    held, other = (ec2.add_volume(tags={"role": f"{instance}-{n}"}) for n in range(2))
    client.claim("db", instance, {"role": f"{instance}-0"}, unique=True)

    for volume, code in ((held, Code.CLAIM_MISMATCH), (other, Code.ATTACHMENT_NOT_FOUND)):
        with pytest.raises(Error) as refusal:
            client.report_damage("db", instance, volume, "it is\nbroken")
        assert refusal.value.code == code and client.volume(volume).set_aside is None
