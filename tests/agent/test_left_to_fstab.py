"""Removing a workload's file leaves an adopted mount alone for as long as fstab names it."""

import pytest
from structlog.testing import capture_logs

from attachsvc import Code, Error
from attachsvc.agent.host.mount_table import read_mount_table
from attachsvc.agent.state.drain import set_drained
from tests.support.host import sh


@pytest.fixture
def imported(machines, host, ec2, converge):
    volume, path = machines.add_volume({"canary": "alive"}), host.path("my data")
    ec2.attach_by_hand(volume, host.instance)
    path.mkdir(parents=True)
    sh("mount", host.node(volume), path)
    (host.root / "link").symlink_to(path.parent)
    host.folders.fstab.write_text(f"LABEL=db {host.root}/link/my\\040data/ ext4 nofail 0 2\n")
    host.want("db", volume, path=str(path))
    converge()
    return volume, path


@pytest.mark.parametrize(
    "before", ["nothing", "state lost", "state lost, agent ran", "boot", "boot, agent ran"]
)
def test_it_stays_mounted_attached_and_protected(host, converge, client, ec2, imported, before):
    volume, path = imported
    if "state lost" in before:
        sh("rm", "-rf", host.folders.state)
    if "boot" in before:  # the agent had it for one boot, and fstab has it again in the next
        host.reboot()
        converge()
        host.reboot()
        sh("mount", host.node(volume), path)
    if "agent ran" in before:
        converge()
    entry = read_mount_table().visible_at(str(path))

    host.drop("db")

    with capture_logs() as logs:
        assert converge().mounts == ()
    assert {"left attached", "released"} & {each["event"] for each in logs} == {"left attached"}
    assert host.mounts() == [path] and read_mount_table().visible_at(str(path)) == entry
    assert ec2.holders(volume) == [host.instance]
    with pytest.raises(Error) as refusal:
        client.detach(volume, host.instance)
    assert refusal.value.code == Code.VOLUME_MOUNTED


@pytest.mark.parametrize("why", ["commented out", "no fstab", "the agent's own mount", "drained"])
def test_otherwise_it_is_released(host, converge, ec2, imported, why):
    fstab = host.folders.fstab
    {
        "commented out": lambda: fstab.write_text(f"#{fstab.read_text()}"),
        "no fstab": fstab.unlink,
        "the agent's own mount": lambda: (host.reboot(), converge()),
        "drained": lambda: set_drained(host.folders, True),
    }[why]()
    host.drop("db")

    converge()

    assert (host.mounts(), ec2.holders(imported[0])) == ([], [])


def test_it_is_kept_while_the_fstab_cannot_be_read(host, converge, imported):
    host.folders.fstab.write_text("LABEL=db", "utf-16")
    host.drop("db")

    [line] = converge(expect=False).mounts

    assert line.state == "kept" and "save it as UTF-8" in line.reason
    assert imported[1] in host.mounts()
