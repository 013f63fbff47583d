"""`agent doctor`, and the check of the host with which `agent run` starts."""

import json

import pytest
from typer.testing import CliRunner

from attachsvc.agent.host import requirements, syscalls
from attachsvc.cli.commands.agent import app


@pytest.fixture
def invoke(host, service, monkeypatch):
    monkeypatch.setattr("attachsvc.common.logs.configure_logging", lambda _: None)

    def invoke(*words, url=service.url):
        flags = [f"--url={url}", f"--instance-id={host.instance}", *host.flags]
        return CliRunner().invoke(app, [*words, *flags])

    return invoke


@pytest.fixture
def doctor(invoke, host):
    """The findings that are not ok, as lines."""

    def doctor(**options):
        done = invoke("doctor", "--json", f"--fstab={host.root / 'fstab'}", **options)
        found = json.loads(done.stdout)
        assert done.exit_code == (0 if found["ok"] else 1)
        return "\n".join(" ".join(it.values()) for it in found["findings"] if it["verdict"] != "ok")

    return doctor


def without(monkeypatch, missing):
    if missing == "mount_setattr":
        monkeypatch.setitem(syscalls._NUMBERS, missing, 9999)  # no kernel has that call
    else:
        monkeypatch.setattr(requirements, "find_tool", lambda tool: tool != missing)


@pytest.mark.parametrize(
    ("missing", "advice"), [("mount_setattr", "Linux 5.12"), ("wipefs", "install util-linux")]
)
def test_an_unfit_host_claims_nothing(
    machines, host, ec2, invoke, doctor, monkeypatch, missing, advice
):
    host.want("db", volume := machines.add_volume(), format="if-blank")
    without(monkeypatch, missing)

    assert advice in str(invoke("run", "--once").exception)
    assert advice in doctor() and ec2.holders(volume) == []


def test_a_fit_host_has_no_failure_and_nothing_is_changed(machines, host, ec2, doctor):
    host.want("db", volume := machines.add_volume({}))

    assert " failed " not in doctor()
    assert ec2.holders(volume) == [] and not host.folders.state.exists()


def test_each_fault_is_named(machines, host, doctor, away, monkeypatch):
    path = host.want("db", machines.add_volume(), format="if-blank", filesystem="xfs")
    host.file("typo").write_text("[[mount]]\npaht = 1\n")
    (host.root / "fstab").write_text(f"LABEL=db {path} xfs defaults 0 0\n")
    without(monkeypatch, "mkfs.xfs")

    found = doctor(url=str(away._url))

    assert "tools warning db cannot be formatted without mkfs.xfs; install xfsprogs" in found
    assert "did you mean path?" in found and "fstab warning line 1" in found
    assert "service failed" in found


def test_without_settings_it_names_the_units_file(host, invoke, monkeypatch):
    monkeypatch.setattr("attachsvc.agent.doctor.examine", lambda *_: [])

    bare = CliRunner().invoke(app, ["doctor", *host.flags])

    assert "--config /etc/attachsvc/agent.toml" in bare.stderr
    assert "--config" not in invoke("doctor").stderr
