"""Lengths of time, as settings and flags spell them."""

import re

from attachsvc.core.errors import quoted

_SECONDS_PER = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def parse_duration(value: object) -> object:
    """Seconds from `90`, `90s`, `2m`, `1h` or `30d`."""
    if isinstance(value, bool):
        raise ValueError("expected seconds, or a duration such as 90s or 2m")
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(ms|s|m|min|h|d|)", value.strip().lower())
    if not match:
        raise ValueError(f"{quoted(value)} is neither seconds nor a duration such as 90s or 2m")
    return float(match[1]) * _SECONDS_PER[match[2]]
