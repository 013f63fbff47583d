"""Mounts, binds and subpaths on real filesystems."""

import os
import shutil
import threading

import pytest

from attachsvc import Code, Error
from attachsvc.agent.host import filesystems, syscalls
from attachsvc.agent.host.mount_table import read_mount_table
from tests.support.ec2sim import XEN
from tests.support.host import MIB, XFS_SIZE, Spy, reasons, run_until, sh


def entry_at(path):
    return read_mount_table().visible_at(str(path))


@pytest.mark.slow
@pytest.mark.parametrize("filesystem", ["ext4", "xfs"])
def test_data_outlives_a_release(machines, host, converge, client, ec2, filesystem):
    volume = machines.add_volume(filesystem=filesystem)
    path = host.want("my db", volume, format="if-blank", filesystem=filesystem)
    converge()
    (path / "canary").write_text("alive")
    assert entry_at(path).filesystem == filesystem
    with pytest.raises(Error) as refusal:
        client.detach(volume, host.instance)
    assert refusal.value.code == Code.VOLUME_MOUNTED

    host.drop("my db")
    converge()
    assert (host.mounts(), ec2.data_volumes(host.instance)) == ([], {})
    assert os.listdir(host.folders.volumes) == []

    host.want("my db", volume, format="if-blank", filesystem=filesystem)
    converge()
    assert (path / "canary").read_text() == "alive"


def test_a_volume_stays_until_its_last_workload_lets_go(machines, host, converge, ec2):
    volume = machines.add_volume({"a/canary": "alive"})
    first, second = host.want("first", volume), host.want("second", volume, subpath="a")
    converge()
    assert sorted(host.mounts()) == sorted([host.staging(volume), first, second])

    host.drop("first")
    converge()
    assert first not in host.mounts() and (second / "canary").read_text() == "alive"

    host.drop("second")
    converge()
    assert ec2.data_volumes(host.instance) == {}


def test_each_bind_has_its_own_flags_which_can_change_in_place(machines, host, converge):
    volume = machines.add_volume({})
    writer = host.want("writer", volume, subpath="new/dir", options=["noatime", "commit=17"])
    reader = host.want("reader", volume, read_only=True, options=["nodev", "strictatime"])
    converge()
    (writer / "canary").write_text("alive")
    assert (reader / "new/dir/canary").read_text() == "alive"
    with pytest.raises(OSError, match="Read-only"):
        (reader / "other").touch()
    before = entry_at(writer)
    assert before.flags == {"rw", "noatime"} and "commit=17" in before.options
    assert entry_at(reader).flags == {"ro", "nodev"}

    host.want("writer", volume, subpath="new/dir", read_only=True)
    status = converge()

    assert (entry_at(writer).id, entry_at(writer).flags) == (before.id, {"ro", "relatime"})
    assert "apply when the volume is next mounted" in reasons(status)


@pytest.mark.parametrize(
    ("subpath", "fault"),
    [
        ("out", "'out' in the volume is a symbolic link"),
        ("out/new", "'out' in the volume is a symbolic link"),
        ("inner/canary", "is not a directory"),
        ("mounted/new", "'mounted' in the volume is another mount"),
    ],
)
def test_a_subpath_cannot_lead_out_of_its_volume(machines, host, converge, subpath, fault):
    volume = machines.add_volume({"inner/canary": "alive", "mounted/hidden": ""})
    whole, outside = host.want("whole", volume), host.root / "outside"
    converge()
    outside.mkdir()
    (whole / "out").symlink_to(outside)
    sh("mount", "--bind", outside, host.staging(volume) / "mounted")

    escape = host.want("escape", volume, subpath=subpath)

    converge(expect=False, until=fault)
    assert escape not in host.mounts() and os.listdir(outside) == []


def test_a_subpath_swapped_for_a_link_after_its_check_is_still_the_one_bound(
    machines, host, converge, monkeypatch
):
    volume = machines.add_volume({"data/canary": "alive"})
    path, clone = host.want("db", volume, subpath="data"), syscalls.clone_mount
    seen = []

    def swap_then_clone(descriptor):
        (host.staging(volume) / "data").rename(host.staging(volume) / "moved")
        (host.staging(volume) / "data").symlink_to(host.folders.workloads)
        return clone(descriptor)

    monkeypatch.setattr(syscalls, "clone_mount", swap_then_clone)
    move = syscalls.move_mount
    monkeypatch.setattr(
        syscalls, "move_mount", lambda *a: (move(*a), seen.extend(os.listdir(path)))
    )

    converge(expect=False, until="is a symbolic link")
    assert seen == ["canary"] and path not in host.mounts()


def test_a_subpath_that_was_removed_is_bound_afresh(machines, host, converge):
    volume = machines.add_volume({})
    path = host.want("db", volume, subpath="data")
    converge()
    (host.staging(volume) / "data").rmdir()
    assert entry_at(path).root == "/data//deleted"

    converge()

    assert entry_at(path).root == "/data" and host.mounts().count(path) == 1


def test_files_at_the_path_are_not_hidden(machines, host, converge):
    path = host.want("db", machines.add_volume({}))
    path.mkdir(parents=True)
    (path / "local").write_text("mine")

    converge(expect=False, until="'local', that a mount would hide")
    assert (path / "local").read_text() == "mine"

    (path / "local").unlink()
    converge()
    assert path in host.mounts()


def test_the_bare_directory_is_sealed_for_as_long_as_a_file_names_it(
    machines, host, converge, away
):
    path = host.want("db", machines.add_volume({}))
    converge(through=away, expect=False, until="no answer")
    with pytest.raises(PermissionError):
        (path / "too early").touch()

    converge()
    host.drop("db")
    converge()

    (path / "free again").touch()


@pytest.mark.slow
def test_an_xfs_clone_mounts_beside_its_original(machines, host, converge):
    original = machines.add_volume({"canary": "alive"}, filesystem="xfs")
    clone = machines.add_volume(snapshot=True)
    sh("cp", "--sparse=always", machines.image(original), machines.image(clone))
    paths = host.want("original", original), host.want("clone", clone)

    converge()

    assert [(path / "canary").read_text() for path in paths] == ["alive", "alive"]


@pytest.mark.slow
def test_a_filesystem_follows_its_disk_up_but_never_down(machines, host, client, converge):
    volume = machines.add_volume({}, filesystem="xfs")
    path = host.want("db", volume)
    with host.agent(client) as agent:
        assert agent.converge(30).as_asked
        before = shutil.disk_usage(path).total

        host.resize(volume, XFS_SIZE + 200 * MIB)
        run_until(agent, lambda: shutil.disk_usage(path).total == before + 200 * MIB)
        assert agent.converge(30).as_asked

    sh("fsfreeze", "--freeze", path)  # which writes the new size to the disk
    sh("fsfreeze", "--unfreeze", path)
    host.resize(volume, XFS_SIZE + 170 * MIB)
    converge()
    assert shutil.disk_usage(path).total == before + 200 * MIB


@pytest.mark.slow
def test_ext4_is_resized_only_if_its_disk_grew_and_a_failure_leaves_it_mounted(
    machines, host, converge, monkeypatch
):
    """Growing ext4 online needs a capability that containers lack, so resize2fs is a script."""
    tool = host.root / "resize2fs"
    tool.write_text('#!/bin/sh\necho "asked to grow $*" >&2\nexit 1\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{host.root}:{os.environ['PATH']}")
    volume = machines.add_volume({})
    host.want("db", volume)
    converge()

    host.resize(volume, 64 * MIB)

    status = converge(expect=False, until=f"asked to grow {host.node(volume)}")
    assert [line.state for line in status.mounts] == ["mounted", "failed"]


@pytest.mark.slow
def test_a_stale_by_id_link_and_a_stale_node_mislead_nobody(machines, host, converge):
    ours, decoy = (machines.add_volume({"canary": name}) for name in ("ours", "decoy"))
    host.want("decoy", decoy)
    converge()
    link = host.folders.dev / f"disk/by-id/nvme-Amazon_Elastic_Block_Store_{ours.replace('-', '')}"
    link.parent.mkdir(parents=True)
    link.symlink_to(host.node(decoy))
    path = host.want("ours", ours)
    converge()
    assert (path / "canary").read_text() == "ours"

    host.power_off()
    host.node(ours).unlink()
    os.link(host.node(decoy), host.node(ours))
    converge(expect=False, until="is not the block device")
    assert path not in host.mounts()


@pytest.mark.slow
def test_a_xen_disk_is_found_by_name_only_if_asked(machines, converge, ec2, away):
    host = machines.add_host(xen=True, type=XEN)
    volume = machines.add_volume({"canary": "alive"})
    ec2.attach_by_hand(volume, host.instance, "/dev/sdf")
    path = host.want("db", volume)
    assert host.node(volume).name == "xvdf"

    converge(on=host, xen=False, expect=False, until="--xen")
    converge(on=host)
    host.reboot()
    converge(on=host, through=away)
    assert (path / "canary").read_text() == "alive"

    host.drop("db")
    converge(on=host)
    assert ec2.data_volumes(host.instance) == {}


def test_a_shared_volume_is_neither_mounted_nor_detached(machines, host, converge, client, ec2):
    volume = machines.add_volume({}, multi_attach=True)
    for instance in (ec2.add_instance(), host.instance):
        client.attach(volume, instance, shared=True)
    host.want("db", volume)

    converge(expect=False, until="shared")
    assert host.mounts() == []

    host.drop("db")
    converge()
    assert host.instance in ec2.holders(volume)


@pytest.mark.slow
def test_a_hung_mkfs_and_a_hung_request_block_no_other_volume(
    machines, host, client, ec2, monkeypatch
):
    blank, unanswered, good = (
        machines.add_volume(),
        machines.add_volume({}),
        machines.add_volume({}),
    )
    hung, relief, make, spy = [], threading.Event(), filesystems.make, Spy(client)

    def hang(what):
        hung.append(what)
        relief.wait(60)

    monkeypatch.setattr(filesystems, "make", lambda *a, **k: (hang("mkfs"), make(*a, **k)))
    spy.before["attach"] = lambda volume, _: volume == unanswered and hang("request")
    host.want("blank", blank, format="if-blank")
    host.want("unanswered", unanswered)
    with host.agent(spy) as agent:
        try:
            run_until(agent, lambda: len(hung) == 2)
            path = host.want("good", good)
            run_until(agent, lambda: path in host.mounts())
            host.drop("good")
            run_until(agent, lambda: not ec2.holders(good))
        finally:
            relief.set()
        assert agent.converge(30).as_asked


@pytest.mark.slow
def test_a_frozen_filesystem_blocks_no_other_volume(machines, host, client):
    frozen, good = machines.add_volume({}), machines.add_volume({})
    path = host.want("frozen", frozen)
    with host.agent(client) as agent:
        assert agent.converge(30).as_asked
        sh("fsfreeze", "--freeze", path)
        try:
            stuck = host.want("stuck", frozen, subpath="needs-a-mkdir")
            run_until(agent, lambda: "binding" in reasons(agent.status))
            other = host.want("good", good)
            run_until(agent, lambda: other in host.mounts())
            assert stuck not in host.mounts()
        finally:
            sh("fsfreeze", "--unfreeze", path)
        assert agent.converge(30).as_asked
