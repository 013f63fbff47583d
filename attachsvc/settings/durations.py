"""Lengths of time, as settings and flags spell them. What could mean two things is refused."""

import re

from attachsvc.common.errors import quoted

_DAY = 86400
_UNITS = (
    (0.001, "ms"),
    (1, "s|secs?|seconds?|"),
    (60, "m|mins?|minutes?"),
    (3600, "h|hrs?|hours?"),
    (_DAY, "d|days?"),
    (7 * _DAY, "w|weeks?"),
)
_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)\s*([A-Za-z]*)")


def parse_duration(value: object) -> object:
    """Seconds from `90`, `90s`, `2m`, `1h`, `30d` or `2 weeks`. Raises ValueError."""
    if isinstance(value, bool):
        raise ValueError("expected seconds, or a duration such as 90s or 2m")
    if not isinstance(value, str):
        return value
    if match := _DURATION.fullmatch(value.strip()):
        number, unit = match.groups()
        if unit == "M":
            fix = f"write {number}min or {float(number) * 30:g}d"
            raise ValueError(f"{quoted(value)} could be minutes or months; {fix}")
        for seconds, spellings in _UNITS:
            if re.fullmatch(spellings, unit.lower()):
                return float(number) * seconds
        for days, spellings in ((30, "mos?|mons?|months?"), (365, "y|yrs?|years?")):
            if re.fullmatch(spellings, unit.lower()):
                fix = f"{float(number) * days:g}d"
                raise ValueError(f"{quoted(value)} has no fixed length; write days, such as {fix}")
    raise ValueError(f"{quoted(value)} is neither seconds nor a duration such as 90s or 2m")


def parse_lifetime(value: object) -> object:
    """Seconds for which something is kept before it is deleted. Raises ValueError.

    It needs a unit, since people mean days by `7`, and seconds would delete far too early.
    """
    match = _DURATION.fullmatch(str(value).strip())
    if not isinstance(value, str) or (match and not match[2]):
        raise ValueError(f'{quoted(str(value))} needs a unit, as in "12h" or "3d"')
    return parse_duration(value)
