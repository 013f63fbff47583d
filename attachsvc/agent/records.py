"""The small files that say why things are mounted. The kernel says what is."""

import dataclasses
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from attachsvc.core.errors import SetupError

FORMAT = 1
UNKNOWN_WORKLOAD = ""


@dataclass(frozen=True, slots=True)
class Formatting:
    """A format that we began, during this attachment, and have not seen finished."""

    uuid: str
    generation: str | None


@dataclass(frozen=True, slots=True)
class VolumeRecord:
    """It is written before the volume is asked for, and removed after it is detached."""

    paths: dict[str, str] = field(default_factory=dict)  # each with its workload
    unexplained: bool = False  # found without a record, so any workload may be its owner
    ours: bool = True  # to detach
    generation: str | None = None
    device: str | None = None
    shared: bool = False
    in_use: bool = False  # it belongs in the report
    mountable: bool | None = None  # the service's answer to that
    formatting: Formatting | None = None
    has_data: bool = False  # a filesystem, or another signature, was seen on it
    data_reported: bool = False
    touched: bool = False  # we may have formatted or mounted it
    number: str | None = None  # this and the rest are as of our last mount
    uuid: str | None = None
    options: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class ClaimRecord:
    volume: str | None = None


@dataclass(frozen=True, slots=True)
class SealRecord:
    paths: dict[str, str] = field(default_factory=dict)  # each with its workload


R = TypeVar("R", VolumeRecord, ClaimRecord, SealRecord)
_ADAPTERS: dict[type, TypeAdapter[Any]] = {
    kind: TypeAdapter(kind) for kind in (VolumeRecord, ClaimRecord, SealRecord)
}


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
    write_atomically(path, json.dumps(document, indent=2) + "\n")


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.tmp")
    with draft.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    _sync(path.parent)


def remove_durably(path: Path) -> None:
    try:
        path.unlink()
    except FileNotFoundError:
        return
    _sync(path.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
