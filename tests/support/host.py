"""An instance as the agent sees it, on real loop devices. It needs root.

A volume is an image file. While the simulator has it attached, it is a loop device with an entry
in the host's own sysfs and /dev folders, which look like Nitro's or, with `xen`, like Xen's.
"""

import ctypes
import errno
import functools
import itertools
import json
import os
import shutil
import stat
import subprocess
import tempfile
import threading
import time
import zlib
from pathlib import Path

from attachsvc.agent.folders import Folders
from attachsvc.agent.host.mount_table import read_mount_table
from attachsvc.agent.loop import Agent

MIB = 2**20
XFS_SIZE = 320 * MIB  # mkfs.xfs refuses less than 300 MB
SKIP_REASON = "needs root, loop devices and mounts, with e2fsprogs and xfsprogs"
# Loop devices outlive a test that is killed. This waits for its input to end, as it then does.
_DETACH_ORPHANS = """read -r _; PATH=$PATH:/usr/sbin:/sbin
for image in "$0"/*.img; do losetup -nO NAME -j "$image" | xargs -r losetup --detach; done"""


def sh(*command, **options):
    path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PATH": path}, **options
    )
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout.strip()


@functools.cache
def available():
    if os.geteuid() != 0:
        return False
    with tempfile.TemporaryDirectory() as folder:
        image = make_image(Path(folder, "image"), {})
        try:
            sh("mkfs.xfs", "-V")
            sh("unshare", "--mount", "--propagation=private", "mount", "-oloop", image, folder)
        except (AssertionError, FileNotFoundError):
            return False
    return True


def enter_private_mount_namespace():
    """A namespace that one test makes would otherwise copy, and so pin, another test's mounts."""
    clone_newns = 0x20000
    if ctypes.CDLL(None, use_errno=True).unshare(clone_newns) != 0:
        raise OSError(ctypes.get_errno(), "cannot unshare the mount namespace")
    sh("mount", "--make-rprivate", "/")


def make_image(path, files=None, *, filesystem="ext4", size=None):
    """Blank, or with `files` a filesystem that holds them."""
    with path.open("wb") as image:
        image.truncate(size or (XFS_SIZE if filesystem == "xfs" else 16 * MIB))
    if files is None:
        return path
    with tempfile.TemporaryDirectory() as folder:
        if filesystem == "xfs":
            sh("mkfs.xfs", "-q", path)
            sh("mount", "-o", "loop", path, folder)
        try:
            for name, text in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_text(text)
            if filesystem != "xfs":
                sh(f"mkfs.{filesystem}", "-q", "-d", folder, path)
        finally:
            if filesystem == "xfs":
                sh("umount", folder)
    return path


def reasons(status):
    return "\n".join(line.reason for line in status.mounts)


def run_until(agent, check, within=30):
    """Drive an agent as its daemon would. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + within
    while not check():
        assert time.monotonic() < deadline, f"still not so after {within} s: {agent.status}"
        agent.tick(0.05)


class Spy:
    """A client that records its calls, and runs `before[name]` and `after[name]` around them."""

    def __init__(self, client):
        self.client, self.calls, self.before, self.after = client, [], {}, {}

    def __getattr__(self, name):
        def call(*arguments, **options):
            self.calls.append((name, arguments))
            self.before.get(name, lambda *_: None)(*arguments)
            result = getattr(self.client, name)(*arguments, **options)
            self.after.get(name, lambda *_: None)(*arguments)
            return result

        return call

    def count(self, name):
        return sum(called == name for called, _ in self.calls)

    @property
    def reports(self):
        return [arguments[1] for name, arguments in self.calls if name == "report"]


class Machines:
    """The hosts of one simulator, and the images of its volumes."""

    def __init__(self, ec2):
        self.ec2 = ec2
        # Not pytest's tmp_path, which a database's account cannot enter.
        self.folder = Path(os.path.realpath(tempfile.mkdtemp(prefix="attachsvc-hosts-")))
        self.folder.chmod(0o755)
        # Mounts propagate, as they do under systemd.
        sh("mount", "--bind", self.folder, self.folder)
        sh("mount", "--make-shared", self.folder)
        self.hosts = {}
        self._janitor = subprocess.Popen(
            ["sh", "-c", _DETACH_ORPHANS, self.folder],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        ec2.on_attached = lambda volume, instance: self._tell(instance, Host.plug, volume)
        ec2.on_detached = lambda volume, instance: self._tell(instance, Host.unplug, volume)
        ec2.on_created, ec2.on_resized = self._create_image, self._resize_image
        ec2.on_snapshot = lambda snapshot: self._copy(ec2.snapshot(snapshot).volume, snapshot)

    def add_host(self, *, xen=False, **instance):
        host = Host(self, self.ec2.add_instance(**instance), xen)
        self.hosts[host.instance] = host
        return host

    def add_volume(self, files=None, *, filesystem="ext4", size=None, **volume):
        volume = self.ec2.add_volume(**volume)
        make_image(self.image(volume), files, filesystem=filesystem, size=size)
        return volume

    def image(self, volume):
        return self.folder / f"{volume}.img"

    def digest(self, volume):
        """Of each MiB that is not zeroes. The image's holes are skipped unread."""
        digests, at = {}, 0
        with self.image(volume).open("rb", buffering=0) as image:
            size = image.seek(0, os.SEEK_END)
            while True:
                try:
                    at = image.seek(at, os.SEEK_DATA) // MIB * MIB
                except OSError as error:
                    assert error.errno == errno.ENXIO
                    return size, digests
                if (data := os.pread(image.fileno(), MIB, at)) != bytes(len(data)):
                    digests[at] = zlib.crc32(data)
                at += MIB

    def close(self):
        for host in self.hosts.values():
            host.close()
        assert not read_mount_table().below(str(self.folder)), "something is still mounted"
        with self._janitor:
            self._janitor.kill()
        subprocess.run(["chattr", "-R", "-f", "-i", self.folder], capture_output=True)
        sh("umount", "--lazy", self.folder)
        sh("rm", "-r", self.folder)  # safe only because nothing is mounted below it

    def _create_image(self, volume):
        made = self.ec2.volume(volume)
        if made.snapshot:
            self._copy(made.snapshot, volume)
        self.image(volume).touch()
        self._resize_image(volume)

    def _resize_image(self, volume):
        size = self.ec2.volume(volume).size * 1024 * MIB
        os.truncate(self.image(volume), size)
        for host in self.hosts.values():
            if volume in host.disks:
                host.resize(volume, size)

    def _copy(self, source, target):
        sh("cp", "--sparse=always", self.image(source), self.image(target))

    def _tell(self, instance, what, volume):
        if instance in self.hosts and self.image(volume).exists():
            what(self.hosts[instance], volume)


class Host:
    def __init__(self, machines, instance, xen):
        self.machines, self.instance, self.xen = machines, instance, xen
        self.root = machines.folder / instance
        names = ("workloads", "state", "sys", "dev", "run")
        self.folders = Folders(*(self.root / each for each in names), fstab=self.root / "fstab")
        for folder in (self.folders.workloads, self.folders.sysfs / "block", self.folders.dev):
            folder.mkdir(parents=True)
        self.disks = {}  # volume -> (kernel name, loop device)
        self.pulled_in_use = []
        self._names = itertools.count(1)
        self._lock = threading.RLock()
        self._closed = False

    @property
    def flags(self):
        return [*self.flags_of_every_release, f"--runtime-dir={self.folders.runtime}"]

    @property
    def flags_of_every_release(self):
        names = ("workloads", "state", "sysfs", "dev")
        return [f"--{name}={getattr(self.folders, name)}" for name in names]

    def path(self, name):
        return self.root / "mnt" / name

    def file(self, name):
        return self.folders.workloads / f"{name}.toml"

    def want(self, name, volume=None, hooks=None, **keys):
        """Write a workload of one mount, and return its path."""
        keys = {"path": str(self.path(name))} | ({"volume": volume} if volume else {}) | keys
        lines = "".join(f"{key} = {_toml(value)}\n" for key, value in keys.items())
        head = f"hooks = {_toml(hooks)}\n" if hooks else ""
        self.file(name).write_text(head + "[[mount]]\n" + lines)
        return Path(keys["path"])

    def drop(self, name):
        self.file(name).unlink()

    def agent(self, client, **options):
        return Agent(self.folders, self.instance, client, **{"xen": self.xen} | options)

    def mounts(self):
        return [Path(entry.path) for entry in read_mount_table().below(str(self.root))]

    def staging(self, volume):
        return Path(self.folders.staging(volume))

    def node(self, volume):
        return self.folders.dev / self.disks[volume][0]

    def orphan_with_a_bind(self):
        """Live data, bound from the same filesystem into the directory of a forgotten volume."""
        data, orphan = self.root / "data", self.staging("vol-0aaaaaaaaaaaaaaaa")
        for folder in (data / "empty", orphan / "subpath"):
            folder.mkdir(parents=True)
        (data / "canary").write_text("alive")
        sh("mount", "--bind", data, orphan / "subpath")
        return data, orphan

    def plug(self, volume):
        with self._lock:
            if self._closed:
                return
            loop = Path(
                sh("losetup", "--find", "--show", "--partscan", self.machines.image(volume))
            )
            name = self._name(volume)
            self.disks[volume] = name, loop
            os.mknod(self.folders.dev / name, stat.S_IFBLK | 0o600, loop.stat().st_rdev)
            draft = self.folders.sysfs / name
            (draft / "device").mkdir(parents=True)
            for attribute in ("dev", "size"):
                (draft / attribute).symlink_to(Path("/sys/block", loop.name, attribute))
            if not self.xen:
                (draft / "device/serial").write_text(f"{volume.replace('-', ''):20}\n")
                (draft / "device/model").write_text(f"{'Amazon Elastic Block Store':40}\n")
            draft.rename(self.folders.sysfs / "block" / name)

    def unplug(self, volume):
        with self._lock:
            if volume not in self.disks:
                return
            name, loop = self.disks.pop(volume)
            try:
                os.close(os.open(loop, os.O_RDONLY | os.O_EXCL))
            except OSError:
                self.pulled_in_use.append(volume)
            gone = self.folders.sysfs / f"gone-{next(self._names)}"
            (self.folders.sysfs / "block" / name).rename(gone)
            (self.folders.dev / name).unlink()
            sh("losetup", "--detach", loop)  # one in use goes when it is let go

    def add_partition(self, volume, index, start, size):
        """Tell the kernel of it, as a partition table would. Returns its node."""
        name, loop = self.disks[volume]
        real = Path("/sys/block", loop.name, f"{loop.name}p{index}")
        if not real.exists():
            sh("addpart", loop, str(index), str(start // 512), str(size // 512))
        node = self.folders.dev / f"{name}p{index}"
        os.mknod(
            node, stat.S_IFBLK | 0o600, os.makedev(*map(int, (real / "dev").read_text().split(":")))
        )
        (self.folders.sysfs / "block" / name / node.name).symlink_to(real)
        return node

    def resize(self, volume, size):
        os.truncate(self.machines.image(volume), size)
        sh("losetup", "--set-capacity", self.disks[volume][1])

    def power_off(self):
        """Every mount is gone. The disks stay attached."""
        for _ in range(3):
            for path in reversed(self.mounts()):
                subprocess.run([shutil.which("umount"), "-c", path], capture_output=True)

    def reboot(self):
        """The disks come back in the opposite order, under each other's names."""
        self.power_off()
        with self._lock:
            volumes, names = list(self.disks), [name for name, _ in self.disks.values()]
            for volume in volumes:
                self.unplug(volume)
            if not self.xen:
                counter, self._names = self._names, (int(name[4:-2]) for name in names)
                self._names = itertools.chain(self._names, counter)
            for volume in reversed(volumes):
                self.plug(volume)

    def close(self):
        self.power_off()
        with self._lock:
            self._closed = True
            for volume in list(self.disks):
                self.unplug(volume)

    def _name(self, volume):
        if not self.xen:
            return f"nvme{next(self._names)}n1"
        device = self.machines.ec2.attachment(volume, self.instance).device
        return device.removeprefix("/dev/").replace("sd", "xvd", 1)


def _toml(value):
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)} = {json.dumps(each)}" for key, each in value.items())
        return "{ " + ", ".join(pairs) + " }"
    return json.dumps(value, ensure_ascii=False)
