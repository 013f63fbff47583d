"""Settings: each is a flag, an ATTACHSVC_* variable and a key in a TOML file, in that order."""

from attachsvc.settings.keys import ClientSettings, Settings, is_loopback, sqlite_url
from attachsvc.settings.loading import load_settings, unknown_variables
from attachsvc.settings.text_files import parse_toml, read_text

__all__ = [
    "ClientSettings",
    "Settings",
    "is_loopback",
    "load_settings",
    "parse_toml",
    "read_text",
    "sqlite_url",
    "unknown_variables",
]
