"""The agent is killed after each thing that it does, and started again."""

import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("filesystem", "request_"), [("ext4", "attach"), ("xfs", "claim")])
def test_killed_at_each_step_of_format_mount_and_release(
    machines, host, service, client, ec2, converge, filesystem, request_
):
    tags = {"role": host.instance}
    volume = machines.add_volume(filesystem=filesystem, tags=tags)
    source = {"volume": volume} if request_ == "attach" else {"tags": tags}
    path = host.want("db", **source, format="if-blank", filesystem=filesystem, subpath="data")
    command = [sys.executable, "-m", "tests.agent.crashing", service.url, host.instance]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def deaths_until_converged():
        deaths = []
        while True:
            print(file=agents.stdin, flush=True)
            last = agents.stdout.readline().strip()
            assert last and not last.startswith("gave up") and len(deaths) < 80, (deaths, last)
            mounts = host.mounts()
            assert len(mounts) == len(set(mounts)), last
            assert not mounts or client.get_report(host.instance).mounted == [volume], last
            if last == "converged":
                return {death.split()[0] for death in deaths}
            deaths.append(last)

    root = Path(__file__).parents[2]
    with subprocess.Popen([*command, *astuple(host.folders)[:5]], cwd=root, **pipes) as agents:
        assert deaths_until_converged() >= {request_, "grant_format", "mount", "move_mount", "make"}
        (path / "canary").write_text("alive")

        host.drop("db")
        assert deaths_until_converged() >= {"umount", "report", "detach", "rmdir", "remove_durably"}

    assert (host.mounts(), ec2.holders(volume)) == ([], [])
    assert [each.name for each in host.folders.records.iterdir()] == ["sealed.json"]
    host.want("db", **source, format="if-blank", subpath="data")
    converge()
    assert (path / "canary").read_text() == "alive"
