"""Binding and unmounting, and the bare directories underneath.

Directories are opened once and then used by descriptor. By name, a workload could swap one for a
symbolic link between the check and the bind.
"""

import contextlib
import errno
import fcntl
import os
import re
import struct
from collections.abc import Collection, Iterator
from pathlib import Path

from attachsvc.agent.host import syscalls
from attachsvc.agent.host.busy import users_of_mount
from attachsvc.agent.host.commands import HostError
from attachsvc.agent.model.mounts import MountEntry
from attachsvc.core.errors import quoted

_WITHIN_THE_VOLUME = (
    syscalls.RESOLVE_BENEATH | syscalls.RESOLVE_NO_XDEV | syscalls.RESOLVE_NO_SYMLINKS
)
_GET_FLAGS, _SET_FLAGS, _IMMUTABLE = 0x80086601, 0x40086602, 0x10
_SUBPATH_FAULTS = {
    errno.ELOOP: "is a symbolic link",
    errno.EXDEV: "is another mount",
    errno.ENOTDIR: "is not a directory",
}


def bind(staging: MountEntry, subpath: str, path: str, flags: Collection[str]) -> None:
    """The bind gets its flags before it appears, so a read-only one is never writable."""
    with (
        _mount_root(staging) as root,
        _bare_directory(path) as target,
        _closing(_open_subpath(root, subpath)) as source,
        _closing(syscalls.clone_mount(source)) as mount,
    ):
        _set_immutable(target, True)
        syscalls.set_mount_flags(mount, flags)
        syscalls.move_mount(mount, target)


def set_flags(entry: MountEntry, flags: Collection[str]) -> None:
    with _busy_explained(entry), _mount_root(entry) as root:
        syscalls.set_mount_flags(root, flags)


def unmount(entry: MountEntry) -> None:
    with _mount_root(entry):
        pass  # only a check: the descriptor itself would keep the mount busy
    with _busy_explained(entry):
        syscalls.umount(entry.path)


def require_bare(path: str) -> None:
    """Create the directory if need be. Raises if a mount there would hide anything."""
    with _bare_directory(path):
        pass


def seal(path: str) -> None:
    """Keep a workload from writing to the directory while nothing is mounted on it."""
    with _bare_directory(path) as directory:
        _set_immutable(directory, True)


def unseal(path: str) -> None:
    try:
        directory = _open_directory(path, os.O_RDONLY)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return
        raise
    with _closing(directory):
        _set_immutable(directory, False)


@contextlib.contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _open_directory(path: str, flags: int) -> int:
    return syscalls.openat2(path, flags | os.O_DIRECTORY, syscalls.RESOLVE_NO_SYMLINKS)


def _mount_id(descriptor: int) -> int:
    """Unlike stat, this tells binds apart, and works on a filesystem whose disk is gone."""
    text = Path(f"/proc/self/fdinfo/{descriptor}").read_text()
    return int(re.findall(r"^mnt_id:\s*(\d+)", text, re.MULTILINE)[0])


@contextlib.contextmanager
def _mount_root(entry: MountEntry) -> Iterator[int]:
    with _closing(_open_directory(entry.path, os.O_PATH)) as root:
        if _mount_id(root) != entry.id:
            raise HostError(f"another mount covers {entry.path}; it is left alone", transient=True)
        yield root


@contextlib.contextmanager
def _bare_directory(path: str) -> Iterator[int]:
    with contextlib.suppress(FileExistsError):
        os.makedirs(path)
    with (
        _closing(_open_directory(os.path.dirname(path), os.O_PATH)) as parent,
        _closing(_open_directory(path, os.O_RDONLY)) as directory,
    ):
        if _mount_id(directory) != _mount_id(parent):
            raise HostError(f"something is already mounted at {path}", transient=True)
        with os.scandir(directory) as names:
            if first := next(names, None):
                raise HostError(
                    f"{path} holds files, such as {quoted(first.name)}, that a mount would hide; "
                    "move them away"
                )
        yield directory


def _open_subpath(root: int, subpath: str) -> int:
    def opened(path: str) -> int:
        return syscalls.openat2(path, os.O_PATH | os.O_DIRECTORY, _WITHIN_THE_VOLUME, root)

    reached = "."
    try:
        for part in filter(None, subpath.split("/")):
            with _closing(opened(reached)) as parent, contextlib.suppress(FileExistsError):
                os.mkdir(part, 0o755, dir_fd=parent)
            reached = os.path.normpath(f"{reached}/{part}")
        return opened(reached)
    except OSError as error:
        fault = _SUBPATH_FAULTS.get(error.errno or 0, f"cannot be used: {error.strerror}")
        raise HostError(f"subpath: {quoted(reached)} in the volume {fault}") from None


def _set_immutable(directory: int, immutable: bool) -> None:
    # Not every filesystem has the flag, and not every container may set it.
    with contextlib.suppress(OSError):
        (flags,) = struct.unpack("I4x", fcntl.ioctl(directory, _GET_FLAGS, bytes(8)))
        wanted = flags | _IMMUTABLE if immutable else flags & ~_IMMUTABLE
        if wanted != flags:
            fcntl.ioctl(directory, _SET_FLAGS, struct.pack("I4x", wanted))


@contextlib.contextmanager
def _busy_explained(entry: MountEntry) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        detail = f"{entry.path} is in use by {users_of_mount(entry)}"
        raise HostError(detail, transient=True) from None
