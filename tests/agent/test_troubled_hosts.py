"""Dead and frozen filesystems, hung shares, full disks and other people's mounts."""

import contextlib
import ctypes
import errno
import os
import subprocess
import time

import pytest

from attachsvc import Code, Error
from attachsvc.agent.host import health
from attachsvc.agent.host.mount_table import read_mount_table
from attachsvc.agent.state.drain import set_drained
from attachsvc.agent.state.lock import FolderLocks, is_running
from attachsvc.agent.status import read_status
from tests.support.environment import ATTACHSVC
from tests.support.host import Spy, make_image, reasons, run_until, sh


def entry_at(path):
    return read_mount_table().visible_at(str(path))


def shut_down(path):
    sh("xfs_io", "-x", "-c", "shutdown -f", path)


def states(host):
    return [line.state for line in read_status(host.folders).mounts]


@pytest.mark.parametrize("filesystem", ["xfs", "ext4"])
def test_a_dead_filesystem_is_not_ready_and_comes_back_once_nothing_holds_it(
    machines, host, converge, filesystem
):
    path = host.want("db", machines.add_volume({"canary": "alive"}, filesystem=filesystem))
    converge()

    with (path / "canary").open():
        shut_down(path)
        assert states(host) == ["waiting"]
        status = converge(expect=False, until=f"(pid {os.getpid()})")
        assert "has shut down" in reasons(status)

    converge()
    (path / "new").write_text((path / "canary").read_text())


@pytest.mark.slow
def test_a_filesystem_that_keeps_dying_is_mounted_again_more_slowly(machines, host, client):
    path, skipped = host.want("db", machines.add_volume({}, filesystem="xfs")), 0
    with host.agent(client, clock=lambda: time.monotonic() + skipped) as agent:
        for _ in range(2):
            assert agent.converge(30).as_asked
            shut_down(path)
            skipped += 3
        run_until(agent, lambda: "mounted again after 5 s" in reasons(agent.status))
        assert host.mounts() == []

        skipped += 5
        assert agent.converge(30).as_asked


@pytest.mark.slow
def test_an_ext4_that_an_error_stopped_is_mounted_again_and_says_that_it_needs_fsck(
    machines, host, converge
):
    volume = machines.add_volume({})
    path = host.want("db", volume, options="errors=remount-ro")
    converge()

    with open(f"/sys/fs/ext4/{host.disks[volume][1].name}/trigger_fs_error", "w") as trigger:
        trigger.write("a test")
    assert "refuses writes" in reasons(read_status(host.folders))

    assert "needs fsck" in reasons(converge())
    (path / "new").touch()


@pytest.mark.slow
def test_fsck_runs_only_if_asked(machines, host, converge):
    volume = machines.add_volume({"canary": "alive"})
    sh("debugfs", "-w", "-R", "ssv state 3", machines.image(volume))
    host.want("db", volume)
    converge()
    assert "needs fsck, which fsck = true would run" in reasons(read_status(host.folders))

    host.power_off()
    path = host.want("db", volume, fsck=True)

    assert reasons(converge()) == "" and (path / "canary").read_text() == "alive"


@pytest.mark.slow
def test_what_fsck_cannot_mend_by_itself_is_not_mounted(machines, host, converge):
    volume = machines.add_volume({})
    for damage in ("clri <2>", "ssv state 3"):
        sh("debugfs", "-w", "-R", damage, machines.image(volume))
    host.want("db", volume, fsck=True)

    converge(expect=False, until="needs fsck by hand")

    assert host.mounts() == []


@pytest.mark.slow
@pytest.mark.parametrize("filesystem", ["xfs", "ext4"])
def test_a_refused_option_is_explained_in_the_kernels_words(machines, host, converge, filesystem):
    host.want("db", machines.add_volume({}, filesystem=filesystem), options="no_such_option")

    assert "wrong fs type" not in reasons(converge(expect=False, until="no_such_option"))


@pytest.mark.parametrize("filesystem", ["xfs", "ext4"])
def test_a_frozen_filesystem_keeps_its_path_until_it_is_thawed(
    machines, host, converge, ec2, filesystem
):
    volume = machines.add_volume({}, filesystem=filesystem)
    path = host.want("db", volume)
    converge()
    sh("fsfreeze", "--freeze", path)
    try:
        host.drop("db")
        converge(expect=False, until="is frozen")
        assert path in host.mounts()
    finally:
        sh("fsfreeze", "--unfreeze", host.staging(volume))

    converge()
    assert ec2.holders(volume) == []


@pytest.mark.slow
def test_a_frozen_ext4_with_errors_is_ready_and_does_not_keep_the_agent_from_ending(
    machines, host, converge, service
):
    volume = machines.add_volume({})
    path = host.want("db", volume, options="errors=continue")
    converge()
    with open(f"/sys/fs/ext4/{host.disks[volume][1].name}/trigger_fs_error", "w") as trigger:
        trigger.write("a test")
    sh("fsfreeze", "--freeze", path)

    run = [ATTACHSVC, "agent", "run", f"--instance-id={host.instance}", *host.flags]
    with subprocess.Popen(run, env=service.env, stderr=subprocess.PIPE, text=True) as agent:
        try:
            about_the_mount = next(line for line in agent.stderr if str(path) in line)
            agent.terminate()
            assert agent.wait(30) == 0
        finally:
            agent.kill()
            sh("fsfreeze", "--unfreeze", path)

    assert "needs fsck" in about_the_mount


def test_an_error_is_new_even_if_the_count_of_errors_is_as_before(
    machines, host, converge, monkeypatch
):
    path = host.want("db", machines.add_volume({}))
    converge()
    entry, sysfs = entry_at(path), {"errors_count": 1, "last_error_time": 1000}
    monkeypatch.setattr(health, "_ext4_number", lambda _, name: sysfs[name])
    assert health.check_health([entry])[entry.number].dead is None

    def aborted_journal_on_linux_6_1(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    sysfs["last_error_time"] = 2000
    with monkeypatch.context() as patch:
        patch.setattr(os, "removexattr", aborted_journal_on_linux_6_1)
        assert "refuses writes" in health.check_health([entry])[entry.number].dead


def test_the_lock_is_released_even_while_a_child_has_its_descriptor(host):
    locks = FolderLocks(host.folders)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[locks._state]):
        locks.release()

        assert is_running(host.folders) is False


def test_a_mount_inside_one_path_does_not_appear_in_another(machines, host, converge):
    volume = machines.add_volume({"secrets/canary": "alive"})
    app, backup = host.want("app", volume), host.want("backup", volume, read_only=True)
    converge()

    sh("mount", "-t", "tmpfs", "container", app / "secrets")

    assert [path for path in host.mounts() if path.name == "secrets"] == [app / "secrets"]
    assert (backup / "secrets/canary").exists()


@contextlib.contextmanager
def unanswered_share(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with open("/dev/fuse", "r+b", buffering=0) as server:
        options = f"fd={server.fileno()},rootmode=40000,user_id=0,group_id=0".encode()
        assert ctypes.CDLL(None).mount(b"share", bytes(folder), b"fuse", 0, options) == 0
        yield
    sh("umount", "--internal-only", "--no-canonicalize", "--lazy", folder)


@pytest.mark.slow
@pytest.mark.parametrize("hung", ["path", "file"])
def test_a_hung_share_holds_up_only_the_workload_on_it(machines, host, converge, service, hung):
    share = host.path("share")
    if hung == "path":
        host.want("cache", machines.add_volume({}), path=str(share / "cache"))
    else:
        host.file("cache").symlink_to(share / "cache.toml")
    path = host.want("db", machines.add_volume({}))

    def command(*words):
        words = [ATTACHSVC, "agent", *words, *host.flags]
        return subprocess.run(words, env=service.env, capture_output=True, text=True, timeout=60)

    with unanswered_share(share):
        ran = command("run", "--once", "--timeout=5", f"--instance-id={host.instance}")
        assert "does not answer" in ran.stdout and path in host.mounts()
        assert command("wait", "db").returncode == 0


@pytest.fixture(params=["xfs", "ext4"])
def fill_root_disk(request, host):
    """The state folder is on a small disk of its own. Call this to use up all of it."""
    state = host.folders.state
    state.mkdir()
    sh("mount", "-o", "loop", make_image(host.root / "root", {}, filesystem=request.param), state)

    def fill():
        with (state / "log").open("ab", buffering=0) as log:
            for size in (2**each for each in range(28, 9, -1)):
                with contextlib.suppress(OSError):
                    while True:
                        os.posix_fallocate(log.fileno(), os.fstat(log.fileno()).st_size, size)
        with pytest.raises(OSError, match="No space"):
            (state / "more").write_bytes(bytes(8192))

    return fill


@pytest.mark.slow
def test_a_full_root_disk_stops_only_new_volumes_and_says_so(
    machines, host, converge, ec2, fill_root_disk
):
    kept = machines.add_volume({"canary": "alive"})
    dropped = machines.add_volume({}, tags={"role": host.instance})
    path = host.want("kept", kept)
    host.want("dropped", tags={"role": host.instance})
    converge()
    fill_root_disk()

    new = machines.add_volume({})
    host.want("new", new)
    converge(expect=False, until="No space left on device")
    status = read_status(host.folders)
    assert "No space left on device" in reasons(status) and "No space" in status.state_problem
    host.drop("new")

    sh("umount", path, host.staging(kept))
    host.drop("dropped")
    converge()
    assert (path / "canary").read_text() == "alive" and ec2.holders(dropped) == []

    fill_root_disk()
    set_drained(host.folders, True)
    converge()
    assert ec2.data_volumes(host.instance) == {}


@pytest.fixture
def from_fstab(machines, host, ec2):
    def mount(options):
        volume, path = machines.add_volume({"canary": "alive"}), host.path("db")
        ec2.attach_by_hand(volume, host.instance)
        path.mkdir(parents=True)
        sh("mount", "-o", options, host.node(volume), path)
        return volume, path

    return mount


def test_a_mount_whose_volume_is_refused_is_neither_ready_nor_touched(
    host, converge, client, ec2, from_fstab
):
    (volume, path), spy = from_fstab("noatime"), Spy(client)
    before = entry_at(path)

    def refuse(*_):
        raise Error(Code.FORBIDDEN, "it is in another group")

    spy.before["attach"] = refuse
    host.want("db", volume, read_only=True, subpath="data", owner="nobody")
    converge(through=spy, expect=False, until="another group")
    assert states(host) == ["failed"]
    host.drop("db")
    converge(through=spy)

    assert entry_at(path) == before and ec2.holders(volume) == [host.instance]


@pytest.mark.slow
def test_an_adopted_mount_keeps_its_options_unless_the_file_names_some(host, converge, from_fstab):
    volume, path = from_fstab("noatime,nosuid")
    before = entry_at(path)

    host.want("db", volume)
    converge()
    converge()
    assert entry_at(path) == before and states(host) == ["mounted"]

    host.want("db", volume, read_only=True)
    converge()
    assert entry_at(path).flags == {"ro", "noatime", "nosuid"}

    host.want("db", volume, options="rw,nodev")
    converge()
    assert (entry_at(path).id, entry_at(path).flags) == (before.id, {"rw", "nodev", "relatime"})


@pytest.mark.slow
def test_an_adopted_read_only_mount_stays_so(host, converge, from_fstab):
    volume, path = from_fstab("ro")
    host.want("db", volume)

    converge()

    assert "ro" in entry_at(path).flags


@pytest.mark.slow
def test_a_volume_that_someone_detached_is_asked_for_within_seconds(machines, host, client, ec2):
    volume, skipped = machines.add_volume({}), 0
    path, spy = host.want("db", volume), Spy(client)
    with host.agent(spy, clock=lambda: time.monotonic() + skipped) as agent:
        assert agent.converge(30).as_asked
        ec2.detach_by_hand(volume)
        host.pulled_in_use.clear()
        run_until(agent, lambda: host.mounts() == [] and spy.count("attach") > 1)
        client.reconcile(host.instance)

        skipped += 5
        run_until(agent, lambda: path in host.mounts(), within=20)


@pytest.mark.slow
def test_wait_works_in_a_read_only_sandbox_and_says_at_once_what_it_waits_for(
    machines, host, converge
):
    path = host.want("db", machines.add_volume({}))
    converge()
    wait = [ATTACHSVC, "agent", "wait", "db", "--timeout=60", *host.flags]
    sandbox = f'mount -o remount,bind,ro,nosuid {path} && exec "$@"'

    assert sh("unshare", "--mount", "--propagation=slave", "sh", "-c", sandbox, "sh", *wait) == ""

    host.power_off()
    with subprocess.Popen(wait, stderr=subprocess.PIPE, text=True) as waiting:
        assert "not mounted yet" in waiting.stderr.readline() and waiting.poll() is None
        converge()
    assert waiting.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("umask", [0o077, 0])
def test_what_the_agent_creates_does_not_depend_on_the_umask(machines, host, service, umask):
    path = host.want("apps", machines.add_volume(), format="if-blank", subpath="a/b")
    run = [ATTACHSVC, "agent", "run", "--once", f"--instance-id={host.instance}", *host.flags]

    subprocess.run(run, env=service.env, umask=umask, check=True, capture_output=True)

    made = (path, path.parent, host.folders.state, host.folders.records, host.folders.status_file)
    assert [each.stat().st_mode & 0o777 for each in made] == [0o755] * 4 + [0o644]
