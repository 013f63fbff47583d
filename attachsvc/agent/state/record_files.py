"""Reading and writing the JSON files in which the agent records why things are mounted."""

import contextlib
import dataclasses
import errno
import json
import os
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from attachsvc.agent.host.commands import cause_of
from attachsvc.agent.model.hooks import HookRecord
from attachsvc.agent.model.records import ClaimRecord, FormerRecord, SealRecord, VolumeRecord
from attachsvc.common.errors import SetupError

FORMAT = 1


R = TypeVar("R", VolumeRecord, ClaimRecord, SealRecord, FormerRecord, HookRecord)
_ADAPTERS: dict[type, TypeAdapter[Any]] = {
    kind: TypeAdapter(kind)
    for kind in (VolumeRecord, ClaimRecord, SealRecord, FormerRecord, HookRecord)
}


def unusable_state_folder(error: OSError) -> SetupError:
    return SetupError(f"cannot use the state folder: {cause_of(error)}")


def read_record(path: Path, kind: type[R]) -> tuple[str, R] | None:
    """The instance that wrote it, and the record. None if it is damaged."""
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > FORMAT:
            raise SetupError(
                f"{path} has format {document['format']}, and this release reads up to {FORMAT}; "
                "run the newer attachsvc that wrote it. Nothing was unmounted"
            )
        return str(document["instance"]), _ADAPTERS[kind].validate_python(document)
    except (ValueError, KeyError, TypeError, RecursionError, FileNotFoundError):
        return None


def write_record(path: Path, instance: str, record: R) -> None:
    document = {"format": FORMAT, "instance": instance, **dataclasses.asdict(record)}
    is_private = isinstance(record, HookRecord)  # a hook's words may hold a password
    write_atomically(path, json.dumps(document, indent=2) + "\n", private=is_private)


def write_atomically(path: Path, text: str, *, durably: bool = True, private: bool = False) -> None:
    """Replace the file's text, so that a reader finds either the old or the new.

    On a full disk, a file that exists is overwritten in place, which needs no new block. Trailing
    spaces in `text` set room aside for that. A crash can then leave a damaged file, which every
    reader allows for.
    """
    draft = path.with_name(f".{path.name}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w") as file:
            if private:
                os.fchmod(file.fileno(), 0o600)
            file.write(text)
            file.flush()
            if durably:
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        data, full = text.rstrip(" ").encode(), error.errno in (errno.ENOSPC, errno.EDQUOT)
        if not (full and path.exists() and len(data) <= path.stat().st_blocks * 512):
            raise OSError(error.errno, error.strerror, str(path)) from None
        _overwrite(path, data)
    else:
        if durably:
            sync_folder(path.parent)


def _overwrite(path: Path, data: bytes) -> None:
    with path.open("r+b", buffering=0) as file:
        file.write(data.ljust(os.fstat(file.fileno()).st_size))
        os.fsync(file.fileno())


def remove_durably(path: Path) -> None:
    try:
        path.unlink()
    except FileNotFoundError:
        return
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
