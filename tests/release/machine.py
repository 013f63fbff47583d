"""A host in a folder, on which a page's commands are typed, with no systemd, pip or apt-get.

To install a release here is to write a program that runs it from its checkout.
"""

import re
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
_FOLDERS = "etc/attachsvc etc/systemd/system usr/bin usr/local/bin usr/lib opt/attachsvc/bin"
_PROGRAM = """#!{python}
import sys
sys.path.insert(0, {checkout!r})
from attachsvc.cli import main
main()
"""
_AS_ONE_USER = {"runuser -u attachsvc -- ": "", "-o attachsvc ": "", "-user attachsvc": "-nouser"}


class Machine:
    def __init__(self, root, env, more_flags=()):
        self.root, self._more_flags, self._running = root, more_flags, {}
        self._runtime = env.get("ATTACHSVC_RUNTIME_DIR", f"{root}/run/attachsvc")
        for folder in _FOLDERS.split():
            (root / folder).mkdir(parents=True)
        self._boot_env = env | {"PATH": f"{root}/usr/local/bin:{root}/usr/bin:{env['PATH']}"}
        self._env = dict(self._boot_env)
        self.log = root / "journal"

    def localized(self, text):
        for words, instead in _AS_ONE_USER.items():
            text = text.replace(words, instead)
        text = re.sub(r"(?<![\w.])/(?=(etc|opt|usr|var)/)", f"{self.root}/", text)
        return text.replace("/run/attachsvc", self._runtime)

    def write(self, path, text):
        Path(self.localized(path)).write_text(self.localized(text))

    def follow(self, commands, checkout):
        """Returns what they printed."""
        lines = self.localized(commands).strip().splitlines()
        return "\n".join(self._type(line.strip(), checkout) or "" for line in lines).strip()

    def command_of(self, unit):
        return self._running[unit].args

    def close(self):
        for process in self._running.values():
            process.kill()
            process.wait()

    def _type(self, line, checkout):
        line = re.sub(r"\$\((.*)\)", lambda inner: self._type(inner[1], checkout), line)
        program, *words = shlex.split(line)
        match Path(program).name, *words:
            case "export", *pairs:
                self._env |= dict(each.split("=", 1) for each in pairs)
            case "pip", "install", *_:
                _install(Path(program).with_name("attachsvc"), checkout)
            case "apt-get", "install", _:
                self._install_package()
            case "apt-get", "remove", unit:
                self._stop(unit)
                (self.root / "usr/bin/attachsvc").unlink()
                (self.root / f"usr/lib/{unit}.service").unlink()
            case "systemctl", "stop", unit:
                self._stop(unit)
            case "systemctl", "restart", unit:
                self._stop(unit)
                self._start(unit)
            case ("systemctl", "start", unit) | ("systemctl", "enable", "--now", unit):
                self._start(unit)
            case ("systemctl", "daemon-reload" | "reenable", *_) | ("usermod", *_):
                pass
            case _:
                options = {"env": self._env, "cwd": checkout, "capture_output": True, "text": True}
                done = subprocess.run(line, shell=True, timeout=120, **options)
                assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
                return done.stdout.strip()

    def _install_package(self):
        _install(self.root / "usr/bin/attachsvc", ROOT)
        unit = (ROOT / "deploy/systemd/attachsvc-agent.service").read_text()
        packaged = unit.replace("/usr/local/bin/", "/usr/bin/")
        (self.root / "usr/lib/attachsvc-agent.service").write_text(packaged)

    def _start(self, unit):
        assert unit not in self._running
        files = (self.root / each / f"{unit}.service" for each in ("etc/systemd/system", "usr/lib"))
        text = self.localized(next(filter(Path.exists, files)).read_text())
        keys, env = dict(re.findall(r"(?m)^(\w+)=(.*)", text)), dict(self._boot_env)
        if "EnvironmentFile" in keys:
            env |= dict(re.findall(r"(?m)^(\w+)=(.*)", Path(keys["EnvironmentFile"]).read_text()))
        with (
            tempfile.TemporaryDirectory() as short,
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
            self.log.open("a") as log,
        ):
            systemd.bind(f"{short}/notify")
            systemd.settimeout(120)
            env["NOTIFY_SOCKET"] = systemd.getsockname()
            command = [*keys["ExecStart"].split(), *self._more_flags]
            self._running[unit] = subprocess.Popen(command, env=env, stdout=log, stderr=log)
            if keys["Type"] == "notify":
                assert systemd.recv(100) == b"READY=1"

    def _stop(self, unit):
        if process := self._running.pop(unit, None):
            process.terminate()
            assert process.wait(timeout=60) == 0, self.log.read_text()[-2000:]


def _install(program, checkout):
    program.write_text(_PROGRAM.format(python=sys.executable, checkout=str(checkout)))
    program.chmod(0o755)
