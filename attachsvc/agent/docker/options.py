"""A Docker volume's name and options, checked and turned into the mount that they ask for."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from attachsvc.agent.model.wanted import WantedMount
from attachsvc.agent.sources.workload_file import MountKeys, WorkloadError, parse_mount
from attachsvc.common.errors import SetupError, quoted

SOURCE = "docker"
MOST_OPTIONS = 80
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,254}")
_ANONYMOUS = re.compile(r"[0-9a-f]{64}")
_TAG = "tags."
_SWITCHES = frozenset(
    name for name, key in MountKeys.model_fields.items() if key.annotation in (bool, bool | None)
)
_GO_WITH_TAGS = frozenset({"class", "pool", "per_zone", "same", "skip_damaged"})
# What REX-Ray and Cloudstor took to create a volume, in lower case, as they ignored case.
_OF_A_CLASS = frozenset(
    {"size", "volumetype", "type", "ebstype", "iops", "throughput", "encrypted", "encryptionkey"}
)


def complete_options(
    name: str, given: Mapping[str, str], defaults: Mapping[str, str]
) -> dict[str, str]:
    """The options that will hold for a new volume. Raises WorkloadError.

    They are stored whole, so that a later change of the defaults cannot change its claim.
    """
    if not _NAME.fullmatch(name):
        raise WorkloadError(
            "a name has up to 255 letters, digits and the marks _ . -, and starts with a letter or "
            "a digit; for any other Name tag, set the option tags.Name"
        )
    if len(given) > MOST_OPTIONS:
        raise WorkloadError(f"there are more than {MOST_OPTIONS} options")
    options = dict(defaults)
    if given.get("volume"):
        options = {key: each for key, each in options.items() if not _is_of_a_claim(key)}
    elif not any(key.startswith(_TAG) and each for key, each in given.items()):
        if _ANONYMOUS.fullmatch(name):
            raise WorkloadError(
                "an anonymous volume could never be found again; name each VOLUME of the image, "
                "or use --mount with volume-driver=attachsvc in place of --volume-driver"
            )
        options[f"{_TAG}Name"] = name
    # An empty value takes a default back. An empty subpath is the volume's root.
    options = {key: each for key, each in {**options, **given}.items() if each or key == "subpath"}
    mount_of(name, options, "/unused")
    return options


def check_defaults(defaults: Mapping[str, str]) -> None:
    if naming := defaults.keys() & {"volume", f"{_TAG}Name"}:
        raise SetupError(f"docker_defaults: {min(naming)} would give every name the same volume")
    try:
        complete_options("any", {}, defaults)
    except WorkloadError as error:
        raise SetupError(f"docker_defaults: {error}") from None


def mount_of(name: str, options: Mapping[str, str], path: str) -> WantedMount:
    table: dict[str, Any] = {}
    for key, value in options.items():
        if key.startswith(_TAG):
            table.setdefault("tags", {})[key.removeprefix(_TAG)] = value
        else:
            table[key] = _typed(key, value)
    if "class" in table and "partition" not in table:
        table.setdefault("format", "if-blank")
    mount = parse_mount(f"{SOURCE}/{name}", table | {"path": path})
    if mount.claim and "subpath" not in table:
        return replace(mount, subpath="data", subpath_is_assumed=True)
    return mount


def _is_of_a_claim(key: str) -> bool:
    return key in _GO_WITH_TAGS or key.startswith(_TAG)


def _typed(key: str, value: str) -> str | bool:
    if key.lower() in _OF_A_CLASS:
        raise WorkloadError(
            f"{key} is set by a class in the service's settings; give class=NAME in its place"
        )
    if key == "tags":
        raise WorkloadError("give each tag as an option of its own, such as tags.role=db")
    if key == "path":
        raise WorkloadError(
            "path is the agent's to choose; subpath picks a directory of the volume"
        )
    if key not in _SWITCHES:
        return value
    if (word := value.strip().lower()) not in ("true", "false"):
        raise WorkloadError(f"{key}: expected true or false, not {quoted(value)}")
    return word == "true"
