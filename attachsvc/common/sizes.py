"""A volume's size, taken as people type it."""

import re
from decimal import Decimal

from attachsvc.common.errors import quoted

GIB = 2**30
MOST_GIB = 1024 * 1024  # far beyond EC2's limits, which keep changing and are left to EC2
_GIB_PER = {"": 1, "g": 1, "gi": 1, "gib": 1, "t": 1024, "ti": 1024, "tib": 1024}


def parse_gib(value: object) -> int:
    """Whole GiB from `100`, `100GiB`, `100G` or `1.5TiB`. Raises ValueError."""
    text = str(value).strip()
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,2})?)\s*([a-z]*)", text.lower())
    if match and match[2] in ("gb", "tb"):
        unit = f"{match[2][0].upper()}iB"
        raise ValueError(f"EBS counts in powers of two: write {match[1]}{unit}, not {quoted(text)}")
    if not match or match[2] not in _GIB_PER:
        raise ValueError(f"{quoted(text)} is not a size such as 100GiB or 2TiB")
    gib = Decimal(match[1]) * _GIB_PER[match[2]]
    if gib != int(gib) or not 1 <= gib <= MOST_GIB:
        raise ValueError(f"{quoted(text)} is not a whole number of GiB from 1 to {MOST_GIB}")
    return int(gib)
