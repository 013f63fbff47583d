"""Single values: the region, the database's birth, the pause, and a count of revoked tokens."""

import json
import math
from dataclasses import asdict
from typing import Any

from attachsvc.common.errors import SetupError
from attachsvc.service.core.attachment.record import Asked
from attachsvc.service.store.schema import meta as table
from attachsvc.service.store.sql import bodies
from attachsvc.service.store.sql.session import Lookup
from attachsvc.service.store.topics import PAUSE
from attachsvc.service.store.transaction import Transaction

# The "history_from" of 0.1.0 does not count: that release kept no history of its own attachments.
_HISTORY_FROM = "attachment_history_from"
_UNPROVEN = "unproven_since_history"
VALUES = Lookup(table.c.key, table.c.value)
PAUSE_NEED = VALUES.of("pause")


def get(tx: Transaction, key: str) -> Any:
    return json.loads(_text(tx, key))


def put(tx: Transaction, key: str, value: Any) -> None:
    tx.upsert(table, [{"key": key, "value": json.dumps(value)}])


def check_region(tx: Transaction, region: str) -> None:
    if (recorded := get(tx, "region")) not in (None, region):
        raise SetupError(
            f"the database belongs to the region {recorded}, but the service is set to {region}; "
            "each region needs its own service and database"
        )


def bind_to_region(tx: Transaction, region: str) -> None:
    check_region(tx, region)
    if get(tx, "region") is None:
        put(tx, "region", region)
    if get(tx, _HISTORY_FROM) is None:
        start_history(tx)


def start_history(tx: Transaction) -> None:
    """Note that the service may not know the whole past of any volume created before now."""
    put(tx, _HISTORY_FROM, tx.now)


def note_unproven(tx: Transaction, seconds: float, *, anew: bool = False) -> None:
    """Count the service time since the history began that may never have passed."""
    before = 0 if anew else get(tx, _UNPROVEN)
    if before is not None:  # an earlier release did not count it
        put(tx, _UNPROVEN, before + seconds)


def history_from(tx: Transaction, ec2_offset: float = 0) -> float:
    """When the history began, by the clock of EC2, which is now `ec2_offset` ahead of ours.

    Ours may have been wrong by as much at the time, as far as it has not jumped ahead since.
    """
    unproven = get(tx, _UNPROVEN)
    most = math.inf if unproven is None else ec2_offset + unproven
    return float(get(tx, _HISTORY_FROM) or tx.now) + min(max(0, ec2_offset), most)


def pause(tx: Transaction) -> Asked | None:
    return None if (text := _text(tx, "pause")) == "null" else bodies.PAUSE.parse(text)


def set_pause(tx: Transaction, asked: Asked | None) -> None:
    put(tx, "pause", asked and asdict(asked))
    tx.announce(PAUSE)


def _text(tx: Transaction, key: str) -> str:
    return tx.look_up(VALUES, key).get((key,)) or "null"
