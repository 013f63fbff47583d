"""Reading and writing the JSON files in which the agent records why things are mounted."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from attachsvc.agent.model.records import ClaimRecord, SealRecord, VolumeRecord
from attachsvc.core.errors import SetupError

FORMAT = 1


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
