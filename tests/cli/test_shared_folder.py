"""Hosts where the service still has the agent's folder, or is halfway to one of its own."""

import re
from pathlib import Path

import pytest

from attachsvc import shared_folder
from attachsvc.shared_folder import warning_for_agent, warning_for_service
from tests.support.environment import free_port

ROOT = Path(__file__).parents[2]
UNIT = (ROOT / "deploy/systemd/attachsvc.service").read_text()
OLD_UNIT = "[Service]\nUser=attachsvc\nStateDirectory=attachsvc\n"
IN_HOME = ".local/state/attachsvc/state.db"


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    for name in ("AGENT_FOLDER", "SERVICE_FOLDER", "SERVICE_UNIT"):
        monkeypatch.setattr(shared_folder, name, tmp_path / getattr(shared_folder, name).name)


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


@pytest.fixture
def agents(tmp_path):
    touch(tmp_path / "attachsvc/status.json")
    return touch(tmp_path / "attachsvc/lock").parent


def database_findings(run, path, check):
    done = run("doctor", "--json", "--port", free_port(), "--database", f"sqlite:///{path}")
    found = (each for each in done.json["findings"] if each["check"] == check)
    return " ".join(f"{each['verdict']}: {each['detail']}" for each in found)


@pytest.mark.parametrize("name", ["state.db", IN_HOME])
def test_both_notice_a_database_in_the_agents_folder(agents, name):
    database = touch(agents / name)

    assert str(database) in warning_for_agent(agents)
    assert str(database) in warning_for_service(database)


def test_both_notice_the_old_unit_before_it_has_started_and_on_postgresql(agents):
    shared_folder.SERVICE_UNIT.write_text(OLD_UNIT)

    assert "StateDirectory" in warning_for_agent(agents)
    assert "StateDirectory" in warning_for_service(None)


def test_separate_folders_and_a_host_with_no_agent_get_no_warning(agents, tmp_path):
    shared_folder.SERVICE_UNIT.write_text(UNIT)
    assert warning_for_agent(agents) is None
    assert warning_for_service(touch(tmp_path / "attachsvc-server/state.db")) is None

    shared_folder.SERVICE_UNIT.write_text(OLD_UNIT)
    (agents / "lock").unlink()
    assert warning_for_service(touch(agents / "state.db")) is None


def test_doctor_and_the_agents_status_say_so(run, agents, tmp_path):
    doctor = database_findings(run, agents / "other.db", "folder")
    touch(agents / "state.db")
    status = run("agent", "status", "--state", agents, "--workloads", tmp_path)

    assert doctor.startswith(f"warning: the service shares the agent's folder {agents} ")
    assert f"the service shares the agent's folder {agents} " in status.err


@pytest.mark.parametrize(
    ("real", "configured"),
    [
        ("attachsvc/state.db", "attachsvc-server/state.db"),
        ("attachsvc/own.db", "attachsvc-server/own.db"),
        (f"attachsvc/{IN_HOME}", "attachsvc-server/state.db"),
        ("attachsvc-server/state.db", "attachsvc/state.db"),
    ],
)
def test_half_a_move_never_leads_to_an_empty_database(run, tmp_path, real, configured):
    real, configured = touch(tmp_path / real), tmp_path / configured
    flag = f"--database=sqlite:///{configured}"

    created = run("token", "create", "--role=admin", flag)
    found = database_findings(run, configured, "database")

    assert created.code == 2 and f"there is one at {real}" in created.err
    assert found.startswith("failed") and f"there is one at {real}" in found
    assert not configured.exists()


def test_nothing_that_is_shipped_or_documented_recurses_into_the_agents_folder():
    recursive = re.compile(
        r"^(State|Runtime|Cache|Logs|Configuration)Directory=attachsvc$"
        r"|^DynamicUser="
        r"|\b(chown|chmod|chgrp|rm) +(-\w*[rR]|--recursive)"
        r"|(--home-dir|mv -T) /var/lib/attachsvc(\s|$)",
        re.MULTILINE,
    )
    patterns = ("deploy/**/*", "packages/scripts/*", "docs/**/*.md", "Dockerfile", "*.yml")
    files = [path for each in patterns for path in ROOT.glob(each) if path.is_file()]

    assert recursive.search(OLD_UNIT)
    assert [path for path in files if recursive.search(path.read_text())] == []


def test_the_warning_names_a_section_that_the_manual_has(tmp_path):
    touch(tmp_path / "attachsvc/state.db")

    heading, page = re.search(
        r'see "(.+)" in (\S+)', warning_for_agent(tmp_path / "attachsvc")
    ).groups()

    assert f"\n## {heading}\n" in (ROOT / page).read_text()
