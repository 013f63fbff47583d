"""The folder of workload files: what is asked for, and what cannot be known."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from attachsvc.agent.folders import Folders
from attachsvc.agent.mount_table import is_within
from attachsvc.agent.workload_file import Mount, WorkloadError, parse_workload
from attachsvc.core.errors import SetupError, quoted
from attachsvc.settings import parse_toml, read_text

MAX_MOUNTS = 512


@dataclass(frozen=True, slots=True)
class Mistake:
    workload: str | None  # None when it is the whole folder that cannot be used
    detail: str
    text: str = ""  # the file's, if it can be read
    garbled: bool = False  # it is unreadable, empty or not TOML, so `text` may not tell all


@dataclass(frozen=True, slots=True)
class Wishes:
    """A workload with a mistake has none of its mounts here."""

    mounts: tuple[Mount, ...] = ()
    mistakes: tuple[Mistake, ...] = ()


@dataclass(frozen=True, slots=True)
class _File:
    path: Path
    text: str
    mounts: tuple[Mount, ...]


def read_wishes(folders: Folders) -> Wishes:
    try:
        names = sorted(filter(_is_workload, os.listdir(folders.workloads)))
    except OSError as error:
        detail = f"cannot read the folder {folders.workloads}: {error.strerror}"
        return Wishes(mistakes=(Mistake(None, detail),))
    results = [_read(folders.workloads / name) for name in names[: MAX_MOUNTS + 1]]
    files = [each for each in results if isinstance(each, _File)]
    if max(len(names), sum(len(file.mounts) for file in files)) > MAX_MOUNTS:
        detail = f"{folders.workloads} has more than {MAX_MOUNTS} files or mounts"
        return Wishes(mistakes=(Mistake(None, detail),))
    files = [_resolved(file) for file in files]
    clashes = dict(_clashes(files, str(folders.state)))
    mistakes = [each for each in results if isinstance(each, Mistake)]
    mistakes += [
        Mistake(file.path.stem, f"{file.path}: {clashes[file.path]}", file.text)
        for file in files
        if file.path in clashes
    ]
    mounts = (mount for file in files if file.path not in clashes for mount in file.mounts)
    return Wishes(tuple(mounts), tuple(mistakes))


def _is_workload(name: str) -> bool:
    """Editors and package tools leave db.toml~, .#db.toml, .db.toml.swp and db.toml.rpmnew."""
    return name.lower().endswith(".toml") and not name.startswith((".", "#", "~"))


def _read(path: Path) -> _File | Mistake:
    if not os.path.isfile(path):  # opening a pipe would hang
        return Mistake(path.stem, f"{path} is neither a file nor a link to one", garbled=True)
    try:
        return _parse(path, read_text(path, "the workload file"))
    except SetupError as error:
        return Mistake(path.stem, str(error), garbled=True)


@functools.lru_cache(maxsize=MAX_MOUNTS)
def _parse(path: Path, text: str) -> _File | Mistake:
    try:
        document = parse_toml(text)
    except (ValueError, RecursionError) as error:
        detail = f"{path} is not valid TOML: {error}{_pasted_hint(text)}"
        return Mistake(path.stem, detail, text, garbled=True)
    try:
        return _File(path, text, tuple(parse_workload(path.stem, document)))
    except WorkloadError as error:
        return Mistake(path.stem, f"{path}: {error}", text, garbled=not document)


def _pasted_hint(text: str) -> str:
    """What a web page or a word processor puts in looks right in an editor."""
    if found := re.search(r"[\xa0\u200b\u2018\u2019\u201c\u201d]", text):
        line = text.count("\n", 0, found.start()) + 1
        return f"; line {line} holds a {unicodedata.name(found[0]).lower()}"
    return ""


def _resolved(file: _File) -> _File:
    mounts = (replace(mount, path=os.path.realpath(mount.path)) for mount in file.mounts)
    return replace(file, mounts=tuple(mounts))


def _clashes(files: list[_File], state: str) -> Iterator[tuple[Path, str]]:
    mounts = [(file.path, mount) for file in files for mount in file.mounts]
    for file, mount in mounts:
        if is_within(mount.path, state) or is_within(state, mount.path):
            yield file, f"path: {quoted(mount.path)} overlaps the state folder {state}"
    yield from _overlapping_paths(mounts)
    yield from _differing_filesystems(mounts)


def _overlapping_paths(mounts: list[tuple[Path, Mount]]) -> Iterator[tuple[Path, str]]:
    """Nested paths are refused too: the inner directory would live on the outer volume."""
    outer: tuple[Path, str] | None = None
    for file, mount in sorted(mounts, key=lambda each: each[1].path.split("/")):
        if outer and is_within(mount.path, outer[1]):
            verb = "is also" if mount.path == outer[1] else "overlaps"
            yield file, f"path: {quoted(mount.path)} {verb} a path in {outer[0].name}"
            yield outer[0], f"path: {quoted(outer[1])} {verb} a path in {file.name}"
        else:
            outer = file, mount.path


def _differing_filesystems(mounts: list[tuple[Path, Mount]]) -> Iterator[tuple[Path, str]]:
    first: dict[object, tuple[Path, Mount]] = {}
    for file, mount in (each for each in mounts if each[1].filesystem):
        other_file, other = first.setdefault(mount.volume or mount.claim, (file, mount))
        if other.filesystem != mount.filesystem:
            yield file, f"filesystem: {other_file.name} says {other.filesystem} for that volume"
            yield other_file, f"filesystem: {file.name} says {mount.filesystem} for that volume"
