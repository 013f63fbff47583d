"""RHEL 9 has SQLite 3.34, which is the oldest that the store supports."""

import re
from pathlib import Path

import attachsvc.service.store

# RETURNING and DROP COLUMN came in 3.35; JSON was optional until 3.38; FULL JOIN came in 3.39.
TOO_NEW = re.compile(
    r"\.returning\(|return_defaults|op\.drop_column|DROP COLUMN|func\.json|->>|full=True"
    r"|func\.(floor|ceil|ceiling|pow|power|sqrt|ln|unixepoch|concat|string_agg)\b|MATERIALIZED"
)


def test_the_store_uses_nothing_newer():
    sources = [*Path(attachsvc.service.store.__file__).parent.rglob("*.py")]

    found = [(each.name, it[0]) for each in sources for it in TOO_NEW.finditer(each.read_text())]

    assert len(sources) > 10 and found == []
