"""Reading events, adding refusals to them, and dropping what has been kept long enough."""

import contextlib

from attachsvc import wire
from attachsvc.common.errors import Error
from attachsvc.common.events import Event
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.store.attachment import attachments
from attachsvc.service.store.claim import claims
from attachsvc.service.store.job import jobs
from attachsvc.service.store.operation import events, tokens
from attachsvc.service.store.topics import EVENTS
from attachsvc.service.store.transaction import Transaction

PRUNE_EVERY = 60.0
_PER_TRANSACTION = 1000
_ENDED_RECORDS_KEPT = 86400


class History:
    def __init__(self, deps: Dependencies) -> None:
        self._store, self._clock, self._settings = deps.store, deps.clock, deps.settings

    async def page(self, query: events.Query, wait: float) -> wire.Page[wire.Event]:
        deadline, changes = self._clock.now() + wait, self._store.changes
        with changes.watch(EVENTS) as watch:
            while not (found := await self._store.read(lambda tx: events.page(tx, query))):
                if changes.closing or not await watch.wait(deadline - self._clock.now()):
                    break
        more = len(found) == query.limit
        return wire.Page[wire.Event](items=found, next=str(found[-1].id) if more else None)

    async def note(self, event: Event) -> None:
        with contextlib.suppress(Error):  # the caller is to hear of the refusal, not of this
            await self._store.write(lambda tx: tx.events.append(event))

    async def prune(self) -> None:
        while await self._store.write(self._prune_some):
            pass

    def _prune_some(self, tx: Transaction) -> bool:
        tokens.prune(tx)
        now = tx.now + min(0, tx.wall_offset)  # the earlier clock, so that a step drops no event
        before, keep = now - self._settings.event_retention, self._settings.max_events
        return _PER_TRANSACTION in (
            events.prune(tx, before, keep, _PER_TRANSACTION),
            jobs.prune(tx, tx.now - self._settings.event_retention, _PER_TRANSACTION),
            claims.prune(tx, tx.now - _ENDED_RECORDS_KEPT, _PER_TRANSACTION),
            attachments.prune(tx, tx.now - _ENDED_RECORDS_KEPT, _PER_TRANSACTION),
        )
