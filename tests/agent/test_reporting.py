"""What the agent tells the service of its mounts and of the disks that others hold, and when."""

import os
import subprocess
from dataclasses import replace

import pytest

from attachsvc.agent.host import disks, holders
from attachsvc.agent.model.disks import Disk, Partition
from attachsvc.agent.model.records import LedgerContents, Reported
from attachsvc.agent.model.summary import Summary
from attachsvc.agent.plan.reporting import report_due_at
from attachsvc.agent.status import read_status
from attachsvc.wire import HeldDisk, ReportedMount
from tests.agent.test_plan import VOLUME
from tests.support.host import MIB, run_until, sh

LINE = ReportedMount(path="/srv/db", state="mounted", size_bytes=1000, used_bytes=500)
TOLD = Summary((LINE,), (VOLUME,))


class Listener:
    """A client that keeps the latest report that was answered."""

    def __init__(self, client):
        self.client, self.last = client, {}

    def __getattr__(self, name):
        return getattr(self.client, name)

    def report(self, instance, mounted, **fields):
        reply = self.client.report(instance, mounted, **fields)
        self.last = fields | {"mounted": mounted}
        return reply

    @property
    def held(self):
        return {each.volume_id: each.by for each in self.last["held"]}


def line(**changes):
    return {"mounts": (LINE.model_copy(update=changes),)}


@pytest.mark.parametrize(
    ("change", "pause"),
    [
        ({}, 60),
        (line(used_bytes=549), 60),
        (line(used_bytes=550), 2),
        (line(used_bytes=450), 2),
        (line(used_bytes=None), 2),
        (line(size_bytes=2000), 2),
        (line(state="failed"), 2),
        ({"mounts": ()}, 2),
        ({"disks": ()}, 0.1),
        ({"held": (HeldDisk(volume_id=VOLUME, by="swap"),)}, 0.1),
    ],
)
def test_a_report_is_due_as_soon_as_its_news_deserves(change, pause):
    ledger = LedgerContents(reported=Reported((), 0, TOLD))

    assert report_due_at(ledger, replace(TOLD, **change)) == pause


@pytest.mark.parametrize(
    ("place", "name", "uuid", "holder"),
    [
        ("", "dm-0", "LVM-abc", "the LVM volume data"),
        ("nvme1n1p1", "dm-0", "CRYPT-LUKS2-abc", "the dm-crypt device data"),
        ("nvme1n1p1", "md127", None, "the RAID array md127"),
    ],
)
def test_a_device_on_a_disk_or_its_partition_is_named(tmp_path, place, name, uuid, holder):
    folder = tmp_path / "block/nvme1n1" / place / "holders" / name / "dm"
    folder.mkdir(parents=True)
    if uuid:
        (folder / "uuid").write_text(f"{uuid}\n")
        (folder / "name").write_text("data\n")
    disk = Disk("nvme1n1", "259:1", MIB, "", VOLUME, (Partition("nvme1n1p1", "259:2", MIB, 1),))

    assert list(holders.stacked_on(disk, tmp_path)) == [holder]


def test_swap_is_found_by_its_device_number(can_mount, tmp_path):
    os.mknod(tmp_path / "a disk", 0o60000, os.makedev(259, 77))
    (tmp_path / "swaps").write_text(
        "Filename\tType\tSize\tUsed\tPriority\n"
        f"{tmp_path}/a\\040disk    partition\t1024\t0\t-2\n{tmp_path}/swaps file\t1024\t0\t-3\n"
    )

    assert holders.swap_numbers(tmp_path / "swaps") == {"259:77"}


@pytest.mark.slow
def test_the_last_report_has_every_line_with_its_usage(machines, host, client, converge):
    volume, listener = machines.add_volume({"log": "x" * 4 * MIB}), Listener(client)
    usage = host.want("db", volume)
    host.file("broken").write_text("[[mount]]\n")

    converge(through=listener, expect=False)

    usage, (broken, db) = os.statvfs(usage), listener.last["mounts"]
    assert (broken.state, db.state, db.volume_id) == ("failed", "mounted", volume)
    assert db.size_bytes == usage.f_blocks * usage.f_frsize
    assert db.size_bytes - db.used_bytes == usage.f_bavail * usage.f_frsize
    assert read_status(host.folders).mounts[1].used_bytes == db.used_bytes > 4 * MIB
    assert listener.held == {} and listener.last["disks"] is None


@pytest.mark.slow
def test_an_agent_without_workloads_reports_what_others_hold(
    machines, host, client, converge, monkeypatch
):
    here, elsewhere, lazy, idle = (machines.add_volume({}) for _ in range(4))
    for volume in (here, elsewhere, lazy, idle):
        client.attach(volume, host.instance)
        host.path(volume).mkdir(parents=True)
    script = f"mount {host.node(elsewhere)} {host.path(elsewhere)} && echo && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    monkeypatch.setattr(disks, "is_unused", lambda *_: pytest.fail("an exclusive open"))
    listener = Listener(client)
    with subprocess.Popen(["unshare", "-m", "sh", "-c", script], **pipes) as container:
        container.stdout.readline()
        sh("mount", host.node(here), host.path(here))
        sh("mount", host.node(lazy), host.path(lazy))
        with (host.path(lazy) / "open").open("w"):
            sh("umount", "--lazy", host.path(lazy))
            converge(through=listener)

    assert listener.last["mounted"] == [] and listener.held.keys() == {here, elsewhere, lazy}
    assert listener.held[here] == f"a mount at {host.path(here)}"
    assert listener.held[elsewhere].endswith(f"(pid {container.pid})")
    converge(through=listener)
    assert listener.held.keys() == {here}


@pytest.mark.slow
def test_the_daemon_acts_on_events_with_its_timers_out_of_reach(
    machines, host, client, monkeypatch
):
    for timer in ("loop._IDLE_INTERVAL", "loop._BUSY_INTERVAL", "plan.reporting._FOR_MOUNTS"):
        monkeypatch.setattr(f"attachsvc.agent.{timer}", 3600)
    by_hand, listener = machines.add_volume({}), Listener(client)
    host.path("legacy").mkdir(parents=True)
    with host.agent(listener) as agent:
        agent.run(lambda: True)
        run_until(agent, lambda: listener.last.get("disks") == ())

        client.attach(by_hand, host.instance)
        run_until(agent, lambda: listener.last["disks"] == (by_hand,))
        sh("mount", host.node(by_hand), host.path("legacy"))
        run_until(agent, lambda: by_hand in listener.held)
        path = host.want("db", machines.add_volume({"canary": "alive"}))
        run_until(agent, (path / "canary").exists)
        host.drop("db")
        run_until(agent, lambda: not agent.status.mounts and listener.last["disks"] == (by_hand,))
