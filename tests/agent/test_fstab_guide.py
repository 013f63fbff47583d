"""The commands of docs/guides/move-from-fstab.md, in order, beside a real agent."""

import re
import shlex
import subprocess

import pytest

from attachsvc import Code, Error
from tests.agent.manual import ROOT
from tests.support.environment import ATTACHSVC, eventually, sealed_environment
from tests.support.host import sh

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/guides/move-from-fstab.md").read_text()


def test_a_volume_moves_to_the_agent_and_back_and_is_never_unmounted(
    machines, host, service, client, ec2
):
    volume, path = machines.add_volume({"canary": "alive"}), host.path("srv/data")
    fstab, config, environment = host.root / "fstab", host.root / "agent.toml", sealed_environment()
    client.attach(volume, host.instance)
    sh("e2label", host.node(volume), "my data")
    path.mkdir(parents=True)
    sh("mount", "-o", "noatime", host.node(volume), path)
    fstab.write_text(original := f"LABEL=my\\040data {path} ext4 noatime,nofail 0 2\n")
    config.write_text(f'url = "{service.url}"\n')
    instance = f"--instance-id={host.instance}"

    def follow(heading):
        section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
        for line in "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)).splitlines():
            files = [each.stem for each in host.folders.workloads.iterdir()]
            assert all(name.endswith("srv-data") for name in files)
            moved = {
                "/etc/attachsvc/workloads.d": host.folders.workloads,
                "/etc/attachsvc/agent.toml": f"{config} {instance} --fstab={fstab}",
                "/etc/fstab": fstab,
                "/srv/data": path,
                "srv-data": "".join(files),
            }
            words = shlex.split(re.sub("|".join(moved), lambda it, to=moved: str(to[it[0]]), line))
            if words[0] == "attachsvc":
                command = [ATTACHSVC, *words[1:], *host.flags]
                subprocess.run(command, env=environment, check=True, timeout=100)
            elif words[0] != "systemctl":
                sh(*words)

    def is_protected():
        with pytest.raises(Error) as refusal:
            client.detach(volume, host.instance)
        return refusal.value.code == Code.VOLUME_MOUNTED

    run = [ATTACHSVC, "agent", "run", f"--config={config}", instance, *host.flags]
    with (path / "canary").open() as in_use, subprocess.Popen(run, env=environment) as agent:
        try:
            eventually(lambda: client.get_report(host.instance).revision)
            follow("Before you start")
            assert is_protected() and client.get_report(host.instance).mounted == []

            follow("Move to the agent")
            assert fstab.read_text() == f"#{original}"
            assert client.get_report(host.instance).mounted == [volume]

            follow("Go back")
            assert is_protected() and client.get_report(host.instance).mounted == []
        finally:
            agent.terminate()
        assert in_use.read() == "alive"

    assert agent.returncode == 0 and fstab.read_text() == original
    assert host.mounts() == [path] and ec2.holders(volume) == [host.instance]
