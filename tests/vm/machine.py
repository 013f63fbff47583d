"""A guest under QEMU: Debian's own kernel and udev, with NVMe disks that are plugged as it runs.

The processor is emulated, which works on every machine, virtual ones included.
"""

import json
import socket
import subprocess
import threading
from urllib.parse import urlsplit

from tests.support.environment import eventually
from tests.support.guest import Guest, package, put
from tests.support.host import sh

# The second serial port takes one script a line, and answers with its output and exit code. It
# uses only the shell's built-in commands, since starting a program takes long here.
_END = "the script ended with "
_SHELL = f"""stty raw -echo; echo ready
while read -r script; do
    (eval "$(printf %b "$script")") </dev/null 2>&1
    echo "{_END}$?"
done
"""
_ENABLED = ("shell", "network", "attachsvc-agent")
_SLOW_AND_UNUSED = """ldconfig systemd-hwdb-update systemd-journal-catalog-update systemd-logind
    dbus dbus.socket getty.target serial-getty@ttyS0 timers.target e2scrub_reap
    modprobe@ systemd-udev-trigger systemd-sysusers systemd-firstboot systemd-random-seed
    systemd-update-utmp systemd-update-utmp-runlevel systemd-networkd systemd-networkd.socket"""
_KERNEL_OPTIONS = (
    "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet mitigations=off cryptomgr.notests "
    "systemd.default_timeout_start_sec=600 net.ifnames=0 tsc=reliable"
)
_FILES = {
    "/etc/systemd/system/network.service": "[Unit]\nBefore=attachsvc-agent.service\n"
    "[Service]\nType=oneshot\nExecStart=modprobe -a virtio_pci virtio_net\n"
    "ExecStart=ip address add 10.0.2.15/24 dev eth0\nExecStart=ip link set eth0 up\n"
    "[Install]\nWantedBy=multi-user.target\n",
    "/root/shell.sh": _SHELL,
    "/etc/systemd/system/shell.service": "[Unit]\nAfter=multi-user.target\n"
    "[Service]\nExecStart=/bin/sh -c 'exec sh /root/shell.sh </dev/ttyS1 >/dev/ttyS1'\n"
    "[Install]\nWantedBy=multi-user.target\n",
    # QEMU shows the test's loopback address as 10.0.2.2. These bring its ports to the guest's own.
    "/etc/systemd/system/forward@.socket": "[Socket]\nListenStream=127.0.0.1:%i\n"
    "[Install]\nWantedBy=sockets.target\n",
    "/etc/systemd/system/forward@.service": "[Service]\n"
    "ExecStart=/lib/systemd/systemd-socket-proxyd 10.0.2.2:%i\n",
}


class Machine(Guest):
    def __init__(self, cloud, stack, image):
        super().__init__(cloud, stack)
        self.folder, self.attached = cloud.folder, []
        self._qemu, self._lock = None, threading.RLock()
        self._disk, root = self.folder / "root.img", self.folder / "root"
        sh("cp", "--sparse=always", image, self._disk)
        stack.callback(self._disk.unlink)
        stack.callback(self.cut_power)
        root.mkdir()
        sh("mount", "-o", "loop", self._disk, root)
        try:
            self.prepare(root)
        finally:
            sh("umount", root)

    def prepare(self, root):
        super().prepare(root)
        for path, text in _FILES.items():
            put(root, path, text)
        # Installing would take minutes on the emulated processor, and tests/packages covers it.
        sh("dpkg-deb", "--extract", package(".deb"), root)
        settings = f'url = "{self.cloud.service.url}"\naudience = "production"\n'
        put(root, "/etc/attachsvc/agent.toml", f'{settings}nvme_model = "QEMU NVMe Ctrl"\n')
        (root / "etc/attachsvc/workloads.d").mkdir()
        urls = (self.cloud.service.url, self.imds.url)
        forwards = (f"forward@{urlsplit(url).port}.socket" for url in urls)
        sh("systemctl", f"--root={root}", "enable", *_ENABLED, *forwards)
        sh("systemctl", f"--root={root}", "mask", *_SLOW_AND_UNUSED.split())
        sh("cp", next(root.glob("boot/vmlinuz-*")), self.folder / "vmlinuz")

    def boot(self):
        """The attached disks are there from the start, in the order of `attached`."""
        (monitor, their_monitor), (shell, their_shell) = socket.socketpair(), socket.socketpair()
        command = f"""qemu-system-x86_64 -machine pc,accel=tcg -m 1024 -nodefaults -display none
            -no-reboot -kernel vmlinuz -serial file:console.log
            -drive file=root.img,format=raw,if=none,id=root -device nvme,drive=root,serial=root
            -nic user,model=virtio-net-pci -cpu qemu64,+rdrand
            -chardev socket,id=shell,fd={their_shell.fileno()} -serial chardev:shell
            -chardev socket,id=qmp,fd={their_monitor.fileno()} -mon qmp,mode=control -S""".split()
        kernel = ["-append", _KERNEL_OPTIONS]
        passed = (their_monitor.fileno(), their_shell.fileno())
        self._qemu = subprocess.Popen([*command, *kernel], cwd=self.folder, pass_fds=passed)
        for each in (their_monitor, their_shell):
            each.close()
        for each in (monitor, shell):
            each.settimeout(900)
        self._monitor, self._shell = monitor.makefile("rw"), shell.makefile("rw")
        self._ask("qmp_capabilities")
        for volume in self.attached:
            self._add_disk(volume)
        self._ask("cont")
        assert self._shell.readline().strip() == "ready", (self.folder / "console.log").read_text()

    def shut_down(self):
        self._type("systemctl poweroff")
        assert self._qemu.wait(300) == 0
        self._qemu = None

    def cut_power(self):
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self._qemu = None

    def attempt(self, script):
        self._type(script)
        output = ""
        while _END not in output:
            line = self._shell.readline()
            assert line, "QEMU ended"
            output += line
        output, _, code = output.rpartition(_END)
        return int(code), output

    def plug(self, volume):
        self.attached.append(volume)
        self._add_disk(volume)

    def unplug(self, volume):
        """Mounted or not: the guest is told, but not asked."""
        self.attached.remove(volume)
        self._ask("device_del", id=volume)
        eventually(lambda: "error" not in self._send("blockdev-del", {"node-name": volume}), 120)
        for node in ("failing", "file"):
            self._ask("blockdev-del", **{"node-name": f"{volume}-{node}"})

    def fail_io(self, volume, failing):
        below = f"{volume}-{'failing' if failing else 'file'}"
        self._ask(
            "blockdev-reopen", options=[{"driver": "raw", "node-name": volume, "file": below}]
        )

    def _type(self, script):
        line = script.replace("\\", "\\\\").replace("\n", "\\n")
        print(line, file=self._shell, flush=True)

    def _add_disk(self, volume):
        file = f"{volume}-file"
        # Flushes must still work, or QEMU could not switch back to the sound node.
        errors = [{"event": f"{io}_aio", "iotype": io, "errno": 5} for io in ("read", "write")]
        nodes = {
            file: {"driver": "file", "filename": str(self.image(volume))},
            f"{volume}-failing": {"driver": "blkdebug", "image": file, "inject-error": errors},
            volume: {"driver": "raw", "file": file},
        }
        for name, node in nodes.items():
            self._ask("blockdev-add", **node, **{"node-name": name})
        serial = volume.replace("-", "")
        self._ask("device_add", driver="nvme", id=volume, drive=volume, serial=serial)

    def _ask(self, command, **arguments):
        answer = self._send(command, arguments)
        assert "error" not in answer, f"{command}: {answer}"

    def _send(self, command, arguments):
        with self._lock:
            request = json.dumps({"execute": command, "arguments": arguments})
            print(request, file=self._monitor, flush=True)
            while True:  # past the greeting and any events
                answer = json.loads(self._monitor.readline())
                if answer.keys() & {"return", "error"}:
                    return answer
