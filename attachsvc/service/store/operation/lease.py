"""The lease that lets one replica at a time change EC2. It runs on service time."""

from dataclasses import dataclass

from sqlalchemy import select, update

from attachsvc.service.store.schema import lease as table
from attachsvc.service.store.sql.session import Query
from attachsvc.service.store.topics import LEASE
from attachsvc.service.store.transaction import Transaction

NEED = Query(select(table.c.holder, table.c.expires_at, table.c.swept_at))
_SET = update(table)


@dataclass(frozen=True, slots=True)
class Lease:
    holder: str | None  # None once it has run out
    swept_at: float  # the leader's last complete sweep, which the others learn from here


def get(tx: Transaction) -> Lease:
    holder, expires_at, swept_at = tx.fetch(NEED).one()
    return Lease(holder if expires_at > tx.now else None, swept_at)


def take(
    tx: Transaction, name: str, seconds: float, swept_at: float, *, even_if_held: bool = False
) -> Lease:
    """Take or renew it, unless another has it."""
    lease = get(tx)
    if lease.holder not in (None, name) and not even_if_held:
        return lease
    swept_at = max(swept_at, lease.swept_at)
    tx.write(_SET, holder=name, expires_at=tx.now + seconds, swept_at=swept_at)
    return Lease(name, swept_at)


def give_up(tx: Transaction, name: str) -> None:
    tx.run(update(table).where(table.c.holder == name).values(expires_at=0))
    tx.announce(LEASE)
