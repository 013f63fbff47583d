"""Sleeping until something on the host changes.

An event says only where to look. One that is lost costs time and nothing else, since the loop also
looks on a timer.
"""

import contextlib
import ctypes
import enum
import math
import os
import select
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from attachsvc.agent.folders import Folders
from attachsvc.agent.host.hanging import answers

_IN_MODIFY, _IN_ATTRIB, _IN_CLOSE_WRITE = 0x2, 0x4, 0x8
_IN_MOVED_FROM, _IN_MOVED_TO, _IN_CREATE, _IN_DELETE = 0x40, 0x80, 0x100, 0x200
_IN_DELETE_SELF, _IN_MOVE_SELF, _IN_ONLYDIR = 0x400, 0x800, 0x1000000
_WRITER_DONE = _IN_CLOSE_WRITE | _IN_MOVED_FROM | _IN_MOVED_TO | _IN_DELETE
_WATCHED = _WRITER_DONE | _IN_MODIFY | _IN_ATTRIB | _IN_CREATE | _IN_DELETE_SELF | _IN_MOVE_SELF
_INOTIFY_EVENT = struct.Struct("iIII")  # the watch, the mask, a cookie, the length of the name
_NETLINK_KOBJECT_UEVENT, _FROM_THE_KERNEL = 15, 1
_MOST_AT_ONCE = 256  # reads, so that a storm of events cannot keep the loop from its work

_libc = ctypes.CDLL(None, use_errno=True)


class HostChange(enum.Enum):
    WANTED = enum.auto()  # a workload file, a marker in the state folder, or another source
    DISKS = enum.auto()
    MOUNTS = enum.auto()


class HostEvents:
    """`wake` is for any thread and for signal handlers. The rest is for the loop's thread."""

    def __init__(self, folders: Folders) -> None:
        self._folders, self._poll, self._open = folders, select.poll(), contextlib.ExitStack()
        self._woken, self._waker = map(self._open.enter_context, socket.socketpair())
        self._waker.setblocking(False)
        self._poll.register(self._woken, select.POLLIN)
        self._mounts = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._open.callback(os.close, self._mounts)
        self._poll.register(self._mounts, select.POLLPRI)
        self._inotify: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._inotify >= 0:  # a host can run out of them
            self._open.callback(os.close, self._inotify)
            self._poll.register(self._inotify, select.POLLIN)
        self._watches: dict[int, Path] = {}
        self._being_written: set[bytes] = set()
        self._told: set[HostChange] = set()
        # The real sysfs gives no inotify events, and a folder that stands in for it no uevents.
        self._uevents = None
        self._watched = [folders.workloads, folders.state]
        if not (folders.sysfs / "kernel/uevent_seqnum").exists():
            self._watched.append(folders.sysfs / "block")
        else:
            with contextlib.suppress(OSError):
                self._uevents = self._listen_to_kernel()

    def close(self) -> None:
        self._inotify = -1
        self._open.close()

    @property
    def is_file_being_written(self) -> bool:
        """Something has written to a workload file, and has not closed it yet."""
        return bool(self._being_written)

    def watch_folders(self) -> bool:
        """Watch the folders, and say whether all of them are watched.

        Call it before each reading, since a folder can be replaced.
        """
        found = answers(self._watch, self._watched)
        watches = {watch: folder for folder, watch in found.items() if watch >= 0}
        for stale in self._watches.keys() - watches.keys():
            _libc.inotify_rm_watch(self._inotify, stale)
        self._watches = watches
        return len(watches) == len(self._watched)

    def wake(self, change: HostChange | None = None) -> None:
        if change:
            self._told.add(change)
        with contextlib.suppress(OSError):  # it is closed, or has been woken many times already
            self._waker.send(b"!")

    def wait(self, seconds: float) -> set[HostChange]:
        changes: set[HostChange] = set()
        for descriptor, _ in self._poll.poll(math.ceil(max(seconds, 0) * 1000)):
            if descriptor == self._mounts:
                changes.add(HostChange.MOUNTS)
            elif descriptor == self._inotify:
                changes.update(self._folder_changes())
            elif descriptor == self._woken.fileno():
                self._woken.recv(4096)
            elif self._uevents and _tells_of_a_disk(self._uevents):
                changes.add(HostChange.DISKS)
        while self._told:
            changes.add(self._told.pop())
        return changes

    def _watch(self, folder: Path) -> int:
        mask = _WATCHED | _IN_ONLYDIR
        return int(_libc.inotify_add_watch(self._inotify, os.fsencode(folder), mask))

    def _listen_to_kernel(self) -> socket.socket:
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        uevents = socket.socket(socket.AF_NETLINK, kind, _NETLINK_KOBJECT_UEVENT)
        self._open.enter_context(uevents).bind((0, _FROM_THE_KERNEL))
        self._poll.register(uevents, select.POLLIN)
        return uevents

    def _folder_changes(self) -> Iterator[HostChange]:
        data, at = os.read(self._inotify, 65536), 0
        while at < len(data):
            watch, mask, _, length = _INOTIFY_EVENT.unpack_from(data, at)
            at += _INOTIFY_EVENT.size + length
            name, folder = data[at - length : at].rstrip(b"\0"), self._watches.get(watch)
            if folder is None or not name:  # the queue overflowed, or a folder itself changed
                self._being_written.clear()
                yield from (HostChange.WANTED, HostChange.DISKS)
            elif folder == self._folders.workloads:
                if mask & _IN_MODIFY and name.lower().endswith(b".toml"):
                    self._being_written.add(name)
                    continue
                if mask & _WRITER_DONE:
                    self._being_written.discard(name)
                if not mask & _IN_MODIFY:
                    yield HostChange.WANTED
            elif folder != self._folders.state:
                yield HostChange.DISKS
            elif self._folders.status_file.name not in os.fsdecode(name):
                yield HostChange.WANTED


def _tells_of_a_disk(uevents: socket.socket) -> bool:
    found = False
    try:
        for _ in range(_MOST_AT_ONCE):
            found |= b"SUBSYSTEM=block" in uevents.recv(8192).split(b"\0")
    except BlockingIOError:
        pass
    except OSError:  # the queue overflowed
        return True
    return found
