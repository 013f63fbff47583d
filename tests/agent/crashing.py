"""Agents that die by SIGKILL after one effect on the world that no earlier one had.

    python -m tests.agent.crashing URL INSTANCE WORKLOADS STATE SYSFS DEV RUNTIME

Each line on standard input forks one agent. The reply is the effect after which it died, or
"converged". Forking spares each the time that Python takes to start.
"""

import os
import signal
import sys
import threading
from pathlib import Path

from attachsvc import Client
from attachsvc.agent.folders import Folders
from attachsvc.agent.host import binds, filesystems, syscalls
from attachsvc.agent.loop import Agent
from attachsvc.agent.state import record_files
from attachsvc.common.logs import configure_logging

# Each with what tells one call of it from another.
EFFECTS = [
    (record_files, "write_atomically", lambda path, text, **_: (path.name, text)),
    (record_files, "remove_durably", lambda path: path.name),
    (os, "rmdir", lambda path: path),
    (os, "mkdir", lambda path, *_, **__: str(path)),
    (binds, "_set_immutable", lambda _, immutable: immutable),
    (filesystems, "make", lambda *_, **__: None),
    (filesystems, "mount", lambda *_: None),
    (syscalls, "clone_mount", lambda _: None),
    (syscalls, "move_mount", lambda *_: None),
    (syscalls, "umount", lambda path: path),
    (Client, "attach", lambda *_, **__: None),
    (Client, "claim", lambda *_, **__: None),
    (Client, "grant_format", lambda *_, **__: None),
    (Client, "report", lambda _, __, mounted, filesystems, **___: (mounted, filesystems)),
    (Client, "detach", lambda *_, **__: None),
]
_dying = threading.Lock()


def die_after(owner, name, details, seen, reply):
    original = getattr(owner, name)

    def effect(*arguments, **options):
        result = original(*arguments, **options)
        if (label := f"{name} {details(*arguments, **options)!r}") not in seen:
            with _dying:
                os.write(reply, label.encode())
                os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, effect)


def live_and_die(url, instance, folders, seen, reply):
    for owner, name, details in EFFECTS:
        die_after(owner, name, details, seen, reply)
    status = Agent(folders, instance, Client(url)).converge(30)
    os.write(reply, b"converged" if status.as_asked else f"gave up: {status}".encode())


def main(url, instance, *folders):
    configure_logging("error")
    Client(url).get_report(instance)  # what this builds on first use, no child has to
    seen = set()
    for _ in sys.stdin:
        reading, writing = os.pipe()
        if (pid := os.fork()) == 0:
            try:
                live_and_die(url, instance, Folders(*map(Path, folders)), seen, writing)
            finally:
                os._exit(0)
        os.close(writing)
        os.waitpid(pid, 0)
        with os.fdopen(reading) as pipe:
            label = pipe.read()
        seen = set() if label == "converged" else seen | {label}
        print(label or "gave up", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
