"""Runs transactions off the event loop, and announces what they changed."""

import asyncio
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import TypeVar

import structlog
from sqlalchemy.exc import DBAPIError, IntegrityError, ProgrammingError

from attachsvc.clock import Clock
from attachsvc.core.errors import Code, Error
from attachsvc.core.events import Event, Kind
from attachsvc.metrics import Metrics
from attachsvc.store import events, notify
from attachsvc.store.changes import Changes
from attachsvc.store.database import THREADS, Database, cause
from attachsvc.store.transaction import Transaction

T = TypeVar("T")
Work = Callable[[Transaction], T]

log = structlog.get_logger()

_CHECK_EVERY = 1.0


def transact(database: Database, now: float, work: Work[T], *, write: bool = True) -> T:
    """One transaction, here and now, for commands that run beside the service."""
    with database.explaining(), database.begin(write=write) as connection:
        tx = Transaction(connection, now)
        result = work(tx)
        events.flush(tx)
        notify.send(tx, "command")
        return result


class Store:
    def __init__(self, database: Database, clock: Clock, metrics: Metrics) -> None:
        self.database, self.changes = database, Changes()
        self.shared = database.shared
        self._clock, self._metrics, self._name = clock, metrics, uuid.uuid4().hex
        self._writer = ThreadPoolExecutor(1, "store-write")
        self._readers = ThreadPoolExecutor(THREADS, "store-read")
        # Ordinary work waits here rather than in the threads' queues, so that urgent work can pass.
        # More than two readers at a time only fight over the GIL.
        self._reading, self._writing = asyncio.Semaphore(2), asyncio.Semaphore(2)

    async def read(self, work: Work[T], *, urgent: bool = False) -> T:
        async with nullcontext() if urgent else self._reading:
            self._check_present()
            return await self._unless_away(
                self._run(self._readers, lambda: self._transact(work, None))
            )

    async def write(self, work: Work[T], *, author: object = None, urgent: bool = False) -> T:
        """The change is announced before this returns, and even if the caller is cancelled."""
        begun: list[Transaction] = []
        async with nullcontext() if urgent else self._writing:
            self._check_present()
            future = self._run(self._writer, lambda: self._transact(work, begun))
            future.add_done_callback(lambda _: self._announce(begun, future, author))
            return await self._unless_away(future)

    async def follow_replicas(self) -> None:
        if self.database.shared:
            await notify.listen(self.database, self._name, self.changes)

    def close(self) -> None:
        self._readers.shutdown(wait=False, cancel_futures=True)
        self._writer.shutdown(wait=False, cancel_futures=True)

    def _check_present(self) -> None:
        if not self.changes.complete:
            raise Error(Code.UNAVAILABLE, "the database is away")

    async def _unless_away(self, future: asyncio.Future[T]) -> T:
        """A server that hangs keeps its connections open, and would keep our callers too."""
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        while not future.done():
            await asyncio.wait([future], timeout=_CHECK_EVERY if self.shared else None)
            if not future.done():
                self._check_present()
        return future.result()

    def _run(self, threads: ThreadPoolExecutor, job: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(threads, job)

    def _transact(self, work: Work[T], begun: list[Transaction] | None) -> T:
        try:
            with self.database.begin(write=begun is not None) as connection:
                tx = Transaction(connection, self._clock.now())
                result = work(tx)
                if begun is not None:
                    begun.append(tx)
                    events.flush(tx)
                    notify.send(tx, self._name)
                return result
        except (IntegrityError, ProgrammingError):
            raise
        except DBAPIError as error:
            raise Error(Code.UNAVAILABLE, f"the database is away: {cause(error)}") from None

    def _announce(
        self, begun: list[Transaction], future: asyncio.Future[T], author: object
    ) -> None:
        committed = not future.cancelled() and future.exception() is None
        for tx in begun:
            # A commit that reported an error may have gone through all the same.
            self.changes.publish(tx.topics, author if committed else None)
            for event in tx.events if committed else ():
                self._log(event)

    def _log(self, event: Event) -> None:
        fields = {name: getattr(event, name) for name in events.FIELDS if name != "kind"}
        log.info(event.kind.value, **{k: v for k, v in fields.items() if v is not None})
        if event.kind is Kind.DRIFT:
            self._metrics.drift.inc()
