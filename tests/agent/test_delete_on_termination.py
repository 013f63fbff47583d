"""A volume that would be deleted with its instance is pointed out, and gets no lasting data."""

import time

import pytest

from attachsvc.agent.status import read_status
from attachsvc.cli.commands.agent.display import show_status
from tests.support.host import reasons, run_until, sh


def test_the_status_warns_until_the_setting_is_cleared(
    machines, host, ec2, client, converge, capsys
):
    volume = machines.add_volume({})
    host.want("db", volume)
    converge()

    for value in (True, False):
        ec2.set_delete_on_termination(volume, host.instance, value)
        client.mapping(host.instance, fresh=True)
        converge()
        capsys.readouterr()
        show_status(read_status(host.folders))

        assert (f"terminating this instance deletes {volume}" in capsys.readouterr().out) is value


@pytest.fixture
def from_template(machines, host, ec2):
    def add(files):
        volume = machines.add_volume(files, tags={"role": host.instance})
        ec2.attach_by_hand(volume, host.instance)
        ec2.set_delete_on_termination(volume, host.instance, True)
        return volume

    return add


@pytest.mark.parametrize("files", [None, {}], ids=["blank", "formatted"])
@pytest.mark.parametrize("by", ["volume", "tags"])
def test_takeover_neither_formats_nor_mounts_it_until_the_setting_is_cleared(
    machines, host, ec2, client, converge, away, from_template, files, by
):
    volume, skipped = from_template(files), 0
    before, device = machines.digest(volume), ec2.attachment(volume, host.instance).device
    source = {by: volume if by == "volume" else {"role": host.instance}}
    path = host.want("db", **source, takeover=True, format="if-blank")
    converge(expect=False)
    converge(through=away, expect=False, until="no answer")

    with host.agent(client, clock=lambda: time.monotonic() + skipped) as agent:
        [line] = agent.converge(30).mounts
        assert line.state == "failed" and f"--instance-id {host.instance}" in line.reason
        assert f'"DeviceName":"{device}"' in reasons(read_status(host.folders))
        assert host.mounts() == [] and machines.digest(volume) == before

        ec2.set_delete_on_termination(volume, host.instance, False)
        skipped += 15
        run_until(agent, lambda: path in host.mounts())


def test_a_pools_cache_is_mounted_all_the_same(host, converge, from_template):
    from_template({})
    path = host.want("cache", tags={"role": host.instance}, pool=True, takeover=True)

    converge()

    assert path in host.mounts()


@pytest.mark.parametrize("by", ["the agent", "fstab"])
def test_a_volume_that_this_host_has_mounted_before_is_mounted_again(
    host, converge, from_template, by
):
    volume = from_template({"canary": "alive"})
    path = host.want("db", volume)
    if by == "fstab":
        path.mkdir(parents=True)
        sh("mount", host.node(volume), path)
    else:
        converge()
    host.want("db", volume, takeover=True)
    converge()

    host.reboot()
    converge()

    assert (path / "canary").read_text() == "alive"
    assert read_status(host.folders).delete_on_termination == (volume,)
