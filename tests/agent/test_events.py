"""What wakes the agent, and when it believes a change in the workloads folder."""

import pytest

from attachsvc.agent.folders import Folders
from attachsvc.agent.host.events import HostChange, HostEvents
from attachsvc.agent.sources.workload_folder import WorkloadFolder
from attachsvc.agent.state.drain import set_drained
from attachsvc.agent.status import Status, save_status
from tests.agent.test_plan import VOLUME

TEXT = f'[[mount]]\nvolume = "{VOLUME}"\npath = "/srv/db"\n'


@pytest.fixture
def folders(tmp_path):
    for name in ("workloads", "state", "sys/block"):
        (tmp_path / name).mkdir(parents=True)
    return Folders(*(tmp_path / name for name in ("workloads", "state", "sys", "dev", "run")))


@pytest.fixture
def events(folders):
    events = HostEvents(folders)
    assert events.watch_folders()
    yield events
    events.close()


def changes(events):
    return events.wait(0) - {HostChange.MOUNTS}  # the machine's own mounts can change at any time


def test_a_drain_wakes_it_and_its_own_status_file_does_not(folders, events):
    save_status(folders, Status())
    assert changes(events) == set()

    set_drained(folders, True)
    assert changes(events) == {HostChange.WANTED}


def test_it_knows_of_a_file_that_is_still_open(folders, events):
    with (folders.workloads / "db.toml").open("wb", buffering=0) as file:
        file.write(b"[[mount]]\n")
        changes(events)
        assert events.is_file_being_written

    assert changes(events) == {HostChange.WANTED} and not events.is_file_being_written


def test_a_folder_that_is_replaced_is_watched_again(folders, events, tmp_path):
    folders.workloads.rename(tmp_path / "old")
    assert HostChange.WANTED in changes(events) and not events.watch_folders()
    folders.workloads.mkdir()
    assert events.watch_folders()
    changes(events)

    (folders.workloads / "db.toml").touch()

    assert changes(events) == {HostChange.WANTED}


@pytest.mark.parametrize(
    ("files", "being_written", "pause"),
    [
        ({"db": TEXT, "new": TEXT}, False, 0.03),
        ({"db": TEXT, "new": TEXT}, True, 30),
        ({"db": TEXT + "read_only = true\n"}, True, 30),
        ({"db": TEXT, "new": ""}, False, 0.5),
        ({"db": TEXT + "read_only = true\n"}, False, 0.5),
        ({"renamed": TEXT}, False, 0.5),
        ({}, False, 0.5),
    ],
)
def test_only_a_whole_new_file_is_believed_quickly(folders, files, being_written, pause):
    (folders.workloads / "db.toml").write_text(TEXT)
    now = 0
    source = WorkloadFolder(folders.workloads, lambda: now)
    before = source()
    (folders.workloads / "db.toml").unlink()
    for name, text in files.items():
        (folders.workloads / f"{name}.toml").write_text(text)

    assert source(being_written=being_written) == before and source.confirm_at == pause
    now = pause * 0.9
    assert source(being_written=being_written) == before
    now = pause
    assert source(being_written=being_written) != before
