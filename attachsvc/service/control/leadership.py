"""Decides which replica leads: the one that holds the lease changes EC2 and sweeps.

Every replica keeps trying to take or renew the lease, and sets its clock in the same transaction.
"""

import asyncio
import contextlib

import structlog

from attachsvc.common.errors import Code, Error
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.store.operation import lease, timeline, watching
from attachsvc.service.store.operation.timeline import Timekeeper
from attachsvc.service.store.transaction import Transaction

log = structlog.get_logger()

_RENEWALS_PER_TERM = 6
_FOR_GOOD = 1e10  # SQLite's file lock has already shut out every other process


class Leadership:
    def __init__(self, deps: Dependencies) -> None:
        self._store, self._clock = deps.store, deps.clock
        self._name = f"{deps.random.getrandbits(64):016x}"
        self._timekeeper = Timekeeper(deps.clock, deps.rules, deps.store.reference_time)
        self._term = deps.rules.lease_term
        self.renew_every = self._term / _RENEWALS_PER_TERM
        self._held_until = 0.0
        self._resigned = False
        self._one_at_a_time = asyncio.Lock()
        self.swept_at = 0.0  # when the last complete sweep began, on whichever replica
        self.watched_from = 0.0  # as of the last renewal; see store/operation/watching.py

    @property
    def held(self) -> bool:
        """Whether this replica believes that it leads. Only `check` can be relied on."""
        return self._clock.now() < self._held_until

    def check(self, tx: Transaction) -> None:
        """Raise unless this replica holds the lease, as this transaction sees it."""
        if lease.get(tx).holder != self._name:
            raise Error(Code.UNAVAILABLE, "this replica no longer holds the lease")

    async def renew(self) -> None:
        """Take the lease if it is free, or extend it if it is ours. Either way, set the clock."""
        async with self._one_at_a_time:
            if self._resigned or (self.held and not self._store.shared):
                return
            term = self._term if self._store.shared else _FOR_GOOD
            # Alone, since the timekeeper must not see a transaction twice.
            taken, at, self.watched_from = await self._store.write(
                lambda tx: self._take(tx, term),
                [lease.NEED, *timeline.NEEDS],
                urgent=True,
                alone=True,
            )
            self._timekeeper.confirm()
            self._held_until = at + term if taken.holder == self._name else 0
            self.swept_at = max(self.swept_at, taken.swept_at)

    async def mark_time(self) -> None:
        """Keep a quiet SQLite database, where no lease is renewed, from seeming to be behind."""
        if not self._store.shared:
            await self._store.write(self._store.mark_time)

    async def resign(self) -> None:
        """Give the lease up for good, so that another replica can take it at once."""
        async with self._one_at_a_time:
            held, self._resigned, self._held_until = self.held, True, 0
            if held:
                with contextlib.suppress(Error):
                    await self._store.write(self._give_up, urgent=True)

    def _take(self, tx: Transaction, term: float) -> tuple[lease.Lease, float, float]:
        self._timekeeper.catch_up(tx)
        alone = not self._store.shared
        taken = lease.take(tx, self._name, term, self.swept_at, even_if_held=alone)
        if taken.holder == self._name:
            self._timekeeper.postpone_waits(tx)
            self._store.mark_time(tx)
        return taken, tx.now, watching.watched_from(tx)

    def _give_up(self, tx: Transaction) -> None:
        if self._store.shared:
            lease.give_up(tx, self._name)
        else:
            self._store.mark_time(tx)
