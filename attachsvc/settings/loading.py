"""Gathers the settings from flags, variables and the file, and says which of them is wrong."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import (
    ValidationError,
)
from pydantic_settings import EnvSettingsSource

from attachsvc.common.errors import SetupError, quoted
from attachsvc.settings.classes import ClassSettings
from attachsvc.settings.keys import ClientSettings, CommonSettings, Settings
from attachsvc.settings.text_files import parse_toml, read_text

S = TypeVar("S", bound=CommonSettings)
_KNOWN = Settings.model_fields.keys() | ClientSettings.model_fields.keys()


def load_settings(kind: type[S], flags: Mapping[str, Any], config: Path | None = None) -> S:
    """Gather the settings from the flags, the variables and the file.

    `flags` may hold None for those not given. `config` defaults to ATTACHSVC_CONFIG.
    """
    if config is None and os.environ.get("ATTACHSVC_CONFIG"):
        config = Path(os.environ["ATTACHSVC_CONFIG"])
    if re.search(r"://[^/]*:[^/]*@|[?&](ssl)?password=", str(flags.get("database"))):
        raise SetupError(
            "--database holds a password, which every user of this machine could read; "
            "set ATTACHSVC_DATABASE or use the settings file"
        )
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer, origin in (
        (_read_config(config) if config else {}, lambda key: f"{key} in {config}"),
        (EnvSettingsSource(kind)(), lambda key: f"ATTACHSVC_{key.upper()}"),
        (flags, lambda key: f"--{key.replace('_', '-')}"),
    ):
        given = {k: v for k, v in layer.items() if v is not None and k in kind.model_fields}
        if given.keys() & {"token", "token_file"}:  # two ways to give one thing
            values |= {"token": None, "token_file": None}
        values |= given
        origins |= {key: origin(key) for key in given}  # type: ignore[no-untyped-call]
    try:
        return kind(**values)
    except ValidationError as error:
        raise SetupError(_describe(error, origins)) from None


def unknown_variables() -> list[str]:
    """ATTACHSVC_* variables that set nothing: probably misspelled."""
    known = {f"ATTACHSVC_{key.upper()}" for key in (*_KNOWN, "config")}
    return sorted(k for k in os.environ if k.startswith("ATTACHSVC_") and k not in known)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        values = parse_toml(read_text(path, "the settings file"))
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid TOML: {error}") from None
    for key in sorted(values.keys() - _KNOWN):
        close = difflib.get_close_matches(key.lower(), _KNOWN, n=1)
        hint = f"; did you mean {close[0]}?" if close else ""
        if key in ClassSettings.model_fields:
            hint = "; it is a key of a class, so write it below that class's [classes.NAME]"
        raise SetupError(f"{path}: {quoted(key)} is not a setting{hint}")
    return values


def _describe(error: ValidationError, origins: Mapping[str, str]) -> str:
    causes = []
    for each in error.errors():
        where = f"{origins[str(each['loc'][0])]}: " if each["loc"] else ""
        if each["loc"][:1] == ("classes",):  # the only setting with tables inside it
            where = ".".join(map(str, each["loc"])) + where.removeprefix("classes")
        cause = each["msg"].removeprefix("Value error, ")
        if each["type"] in ("int_type", "bool_type") and isinstance(each["input"], str):
            cause += ", written without quotes"
        causes.append(where + cause)
    return "bad setting: " + "; ".join(causes)
