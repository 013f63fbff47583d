"""`agent forget` leaves a workload mounted and attached, whatever comes after it."""

import pytest
from typer.testing import CliRunner

from attachsvc.agent.status import read_status
from attachsvc.cli.commands.agent import app
from tests.support.host import run_until, sh


@pytest.fixture
def forget(host):
    def forget(name):
        done = CliRunner().invoke(app, ["forget", name, "--timeout=0", *host.flags])
        return str(done.exception or done.output)

    return forget


@pytest.mark.parametrize("claimed", [False, True])
def test_it_stays_across_restarts_and_the_removal_of_its_file(
    machines, host, client, ec2, converge, away, forget, claimed
):
    tags = {"role": host.instance}
    volume = machines.add_volume({"canary": "alive"}, tags=tags)
    path = host.want("db", tags=tags) if claimed else host.want("db", volume)
    converge()

    assert "when it next runs" in forget("db.toml")
    converge(through=away, expect=False, until="forgotten; telling the service")
    assert converge().mounts == () and read_status(host.folders).forgotten == ("db",)
    host.drop("db")
    converge()

    assert host.mounts() == [path] and (path / "canary").read_text() == "alive"
    assert ec2.holders(volume) == [host.instance] and client.get_report(host.instance).mounted == []
    assert read_status(host.folders).forgotten == ()


@pytest.mark.slow
def test_a_file_removed_at_once_beside_a_running_agent_releases_nothing(
    machines, host, client, ec2, forget
):
    path = host.want("db", volume := machines.add_volume({}))
    with host.agent(client) as agent:
        assert agent.converge(30).as_asked

        assert "not forgotten after 0 s" in forget("db")
        host.drop("db")
        run_until(agent, lambda: not read_status(host.folders).forgotten and agent.is_at_rest)

    assert host.mounts() == [path] and ec2.holders(volume) == [host.instance]


@pytest.mark.slow
def test_another_workload_of_the_volume_leaves_without_detaching_it(
    machines, host, ec2, converge, forget
):
    volume = machines.add_volume({})
    path, _ = host.want("db", volume), host.want("backup", volume)
    converge()
    forget("db")
    converge()

    host.drop("backup")
    converge()

    assert host.mounts() == [path] and ec2.holders(volume) == [host.instance]


@pytest.mark.slow
def test_a_file_that_is_written_again_is_managed_again(machines, host, ec2, converge, forget):
    host.want("db", volume := machines.add_volume({}))
    converge()
    forget("db")
    converge()

    sh("touch", host.file("db"))
    assert [line.state for line in converge().mounts] == ["mounted"]
    host.drop("db")
    converge()

    assert host.mounts() == [] and ec2.holders(volume) == []


def test_a_name_that_is_not_a_workload_is_refused(converge, forget):
    assert "no agent has ever run" in forget("db")
    converge()
    assert "has no workload" in forget("../db")


def test_a_new_name_that_the_agent_has_not_seen_is_refused(machines, host, converge, forget):
    """The agent would take the old name for removed, and release the volume."""
    path = host.want("db", machines.add_volume({}))
    converge()
    host.file("db").rename(host.file("pg"))

    assert "let the agent run" in forget("pg")
    converge()
    assert "when it next runs" in forget("pg")
    converge()

    assert host.mounts() == [path]
