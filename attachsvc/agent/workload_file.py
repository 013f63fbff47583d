"""The text of one workload file, checked and turned into values."""

import difflib
import hashlib
import json
import re
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from attachsvc.core.errors import Error, quoted
from attachsvc.core.ids import parse_volume_id

FILESYSTEMS = ("ext4", "xfs")
ATIME_FLAGS = frozenset({"noatime", "relatime", "strictatime"})
# These belong to one mount. Any other option belongs to the filesystem, and so to all of them.
MOUNT_FLAGS = ATIME_FLAGS | {"nosuid", "nodev", "noexec", "nodiratime"}

_DEFAULT_OPTIONS = frozenset({"defaults", "suid", "dev", "exec", "atime", "diratime"})
# mount(8) acts on these itself, and would do something other than mount the disk.
_NOT_FOR_THE_KERNEL = re.compile(
    r"r?bind|move|remount|loop|offset|sizelimit|encryption|u?helper|nofail|(no)?auto|_netdev|"
    r"(no)?users?|owner|group|comment|r?(shared|slave|private|unbindable)|[xX]-.*|verity\..*"
)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class WorkloadError(Exception):
    """The message names the key. The caller adds the file."""


@dataclass(frozen=True, slots=True)
class Claim:
    name: str
    tags: tuple[tuple[str, str], ...]
    pool: bool


@dataclass(frozen=True, slots=True)
class Mount:
    workload: str
    path: str
    volume: str | None = None
    claim: Claim | None = None
    subpath: str = ""
    filesystem: str | None = None
    may_format: bool = False
    takeover: bool = False
    flags: frozenset[str] = frozenset({"relatime"})  # with "ro" for read_only
    options: tuple[str, ...] = ()


def parse_workload(name: str, document: dict[str, Any]) -> list[Mount]:
    for key in sorted(document.keys() - {"mount"}):
        hint = "; it belongs below [[mount]]" if key in _KEYS else _suggestion(key, ["mount"])
        raise WorkloadError(f"unknown key {quoted(key)}{hint}")
    tables = document.get("mount")
    if not tables:
        # An editor or a full disk can leave a file empty, which must not read as a wish.
        raise WorkloadError("it has no [[mount]]; to release its mounts, remove the file")
    if not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
        raise WorkloadError("mount: write [[mount]], with two brackets, above each mount")
    mounts = []
    for place, table in enumerate(tables, start=1):
        try:
            mounts.append(_mount(name, table))
        except WorkloadError as error:
            raise WorkloadError(f"mount {place}: {error}") from None
    return mounts


def _mount(workload: str, table: dict[str, Any]) -> Mount:
    values = {key: _value(key, value) for key, value in table.items()}
    if "path" not in values:
        raise WorkloadError("path is missing")
    if ("volume" in values) == ("tags" in values):
        raise WorkloadError("give either volume or tags")
    if values.get("pool") and "tags" not in values:
        raise WorkloadError("pool goes with tags, not with volume")
    options = values.get("options", ())
    flags = {each for each in options if each in MOUNT_FLAGS}
    flags |= set() if flags & ATIME_FLAGS else {"relatime"}
    flags |= {"ro"} if values.get("read_only") else set()
    return Mount(
        workload=workload,
        path=values["path"],
        volume=values.get("volume"),
        claim=_claim(values) if "tags" in values else None,
        subpath=values.get("subpath", ""),
        filesystem=values.get("filesystem"),
        may_format=values.get("format") == "if-blank",
        takeover=values.get("takeover", False),
        flags=frozenset(flags),
        options=tuple(each for each in options if each not in MOUNT_FLAGS),
    )


def _claim(values: dict[str, Any]) -> Claim:
    """The service knows a claim by this name, so no release may change how it is made."""
    tags, pool = values["tags"], values.get("pool", False)
    identity = json.dumps([tags, values["path"] if pool else None])
    digest = hashlib.sha256(identity.encode()).hexdigest()[:20]
    return Claim(f"{'pool' if pool else 'tags'}-{digest}", tags, pool)


def _value(key: str, value: object) -> Any:
    if key not in _KEYS:
        raise WorkloadError(f"unknown key {quoted(key)}{_suggestion(key, _KEYS)}")
    try:
        return _KEYS[key](value)
    except (WorkloadError, Error) as error:
        raise WorkloadError(f"{key}: {error}") from None
    except (ValueError, RecursionError):  # Python refuses to spell it out
        raise WorkloadError(f"{key}: the value is far too large") from None


def _suggestion(key: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(key.lower(), known, n=1)
    return f"; did you mean {close[0]}?" if close else ""


def _text(value: object, limit: int = 1024) -> str:
    if not isinstance(value, str):
        raise WorkloadError(f"expected text in quotes, not {quoted(str(value))}")
    if _CONTROL.search(value):
        raise WorkloadError(f"{quoted(value)} holds a control character")
    if len(value) > limit:
        raise WorkloadError(f"{quoted(value)} is longer than {limit} characters")
    return value


def _system_text(value: object) -> str:
    """In another locale it would reach the kernel as other bytes, and so as another directory."""
    text, encoding = _text(value), sys.getfilesystemencoding()
    if not text.isascii() and encoding != "utf-8":
        raise WorkloadError(f"{quoted(text)} needs a UTF-8 locale, and this one is {encoding}")
    return text


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise WorkloadError(f"expected true or false without quotes, not {quoted(str(value))}")
    return value


def _one_of(*choices: str) -> Callable[[object], str]:
    def choose(value: object) -> str:
        if (choice := str(value).strip().lower()) not in choices:
            expected = " or ".join(f'"{each}"' for each in choices)
            raise WorkloadError(f"expected {expected}, not {quoted(str(value))}")
        return choice

    return choose


def _parts(text: str) -> str:
    if text != text.strip():
        raise WorkloadError(f"{quoted(text)} begins or ends with a space")
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise WorkloadError(f"{quoted(text)} holds '..'")
    return "/".join(parts)


def _path(value: object) -> str:
    parts = _parts(text := _system_text(value))
    if not text.startswith("/") or not parts:
        raise WorkloadError(f"{quoted(text)} is not an absolute path below /")
    return "/" + parts


def _subpath(value: object) -> str:
    if (text := _system_text(value)).startswith("/"):
        raise WorkloadError(f"{quoted(text)} starts with /, but is relative to the volume")
    return _parts(text)


def _tags(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict) or not 1 <= len(value) <= 50 or "" in value:
        raise WorkloadError('expected 1 to 50 tags, such as { role = "pg-primary" }')
    for key, each in value.items():
        if isinstance(each, dict):
            raise WorkloadError(f"put quotes around the key that starts with {quoted(key + '.')}")
    return tuple(sorted((_text(key, 128), _text(each, 256)) for key, each in value.items()))


def _options(value: object) -> tuple[str, ...]:
    given = value if isinstance(value, list) else [value]
    # As in fstab, commas separate options, except within quotes, which SELinux contexts need.
    pieces = [p for each in given for p in re.findall(r'(?:[^,"]|"[^"]*"|")+', _system_text(each))]
    options = dict.fromkeys(each.strip() for each in pieces if each.strip())
    if len(options) > 64:
        raise WorkloadError("there are more than 64")
    for option in options:
        if option in ("ro", "rw"):
            raise WorkloadError(f"use read_only instead of {quoted(option)}")
        if option.count('"') % 2 or _NOT_FOR_THE_KERNEL.fullmatch(option.partition("=")[0]):
            raise WorkloadError(f"{quoted(option)} is not an option of a filesystem; leave it out")
    if len(clash := sorted(options.keys() & ATIME_FLAGS)) > 1:
        raise WorkloadError(f"{' and '.join(clash)} exclude each other")
    return tuple(each for each in options if each not in _DEFAULT_OPTIONS)


def _volume(value: object) -> str:
    return parse_volume_id(value if isinstance(value, str) else _text(value))


_KEYS: dict[str, Callable[[object], object]] = {
    "volume": _volume,
    "tags": _tags,
    "pool": _switch,
    "path": _path,
    "subpath": _subpath,
    "filesystem": _one_of(*FILESYSTEMS),
    "format": _one_of("never", "if-blank"),
    "read_only": _switch,
    "takeover": _switch,
    "options": _options,
}
