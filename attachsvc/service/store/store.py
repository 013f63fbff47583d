"""Runs transactions off the event loop, and announces what they changed.

A transaction can fail in two ways. If the database is unwell, the replica is unready until a trial
write goes through. If it only refuses this one transaction, nobody but its caller is affected.
"""

import asyncio
import contextlib
import uuid
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import structlog
from pydantic_core import PydanticSerializationError
from sqlalchemy.exc import DBAPIError

from attachsvc.common.errors import Code, Error
from attachsvc.common.events import Event, Kind
from attachsvc.service.clock import Clock
from attachsvc.service.fairness import FairSemaphore
from attachsvc.service.metrics import Metrics
from attachsvc.service.store.changes import Changes
from attachsvc.service.store.operation import events, timeline
from attachsvc.service.store.sql import health, notify
from attachsvc.service.store.sql.database import THREADS, Database, cause
from attachsvc.service.store.topics import Topic
from attachsvc.service.store.transaction import Transaction

T = TypeVar("T")
Work = Callable[[Transaction], T]

log = structlog.get_logger()

_CHECK_EVERY = 1.0
_MARK_EVERY = 1.0
# For a lone surrogate in a column or in a body, and for an integer beyond 64 bits.
_UNSTORABLE = (UnicodeEncodeError, PydanticSerializationError, OverflowError)


def transact(database: Database, now: float, work: Work[T], *, write: bool = True) -> T:
    """One transaction, here and now, for commands that run beside the service."""
    with database.explaining(), database.begin(write=write) as connection:
        tx = Transaction(connection, now)
        result = work(tx)
        events.flush(tx)
        notify.send(tx, "command")
        return result


class _Failed(Error):
    """The database is unwell. If that showed at the commit, the commit may have gone through."""

    def __init__(self, error: DBAPIError, topics: Collection[Topic]) -> None:
        super().__init__(Code.UNAVAILABLE, f"the database cannot be used: {cause(error)}")
        self.topics = topics


class Refused(Error):
    """The database works, but not for this transaction, which has changed nothing."""

    def __init__(self, error: Exception) -> None:
        super().__init__(Code.UNAVAILABLE, f"the database refuses it: {cause(error)}")


class Store:
    def __init__(self, database: Database, clock: Clock, metrics: Metrics) -> None:
        self.database, self.changes = database, Changes()
        self.shared = database.shared
        self._clock, self._metrics, self._name = clock, metrics, uuid.uuid4().hex
        self._writer = ThreadPoolExecutor(1, "store-write")
        self._readers = ThreadPoolExecutor(THREADS, "store-read")
        # Ordinary work waits here rather than in the threads' queues, so that urgent work can pass.
        # More than two readers at a time only fight over the GIL.
        self._reading, self._writing = FairSemaphore(2), FairSemaphore(2)
        self._failure: str | None = None  # the latest, until a trial write has gone through
        self._failed_again = asyncio.Event()
        self._marked_at: float | None = None

    async def read(self, work: Work[T], *, urgent: bool = False) -> T:
        async with contextlib.nullcontext() if urgent else self._reading:
            self._check_present()
            future = self._run(self._readers, lambda: self._transact(work, write=False))
            return await self._result_of(future)

    async def write(self, work: Work[T], *, author: object = None, urgent: bool = False) -> T:
        """The change is announced before this returns, and even if the caller is cancelled."""
        async with contextlib.nullcontext() if urgent else self._writing:
            self._check_present()
            future = self._run(self._writer, lambda: self._transact(work, write=True))
            future.add_done_callback(lambda done: self._announce(done, author))
            return await self._result_of(future)

    async def write_each(
        self, ids: Sequence[str], work: Callable[[Transaction, Sequence[str]], T]
    ) -> tuple[list[T], dict[str, Refused]]:
        """Do `work` for all these ids in one transaction or, if that is refused, for each alone.

        Returns the result of each transaction that went through, and the ids that were refused.
        """
        try:
            return [await self.write(lambda tx: work(tx, ids))], {}
        except Refused as error:
            if len(ids) == 1:
                error.detail = f"{ids[0]} cannot be stored, as {error.detail}"
                log.warning("work_refused", ids=list(ids), detail=error.detail)
                return [], {ids[0]: error}
        alone = [await self.write_each([each], work) for each in ids]
        results = [result for some, _ in alone for result in some]
        return results, {id: error for _, refused in alone for id, error in refused.items()}

    def problem(self) -> str | None:
        """Why it cannot take a write now, as far as can be told without making one."""
        if not self.changes.complete:
            return f"the database is away: {self.changes.incomplete_because}"
        if self.database.path and (found := health.disk_problem(self.database.path)):
            return f"the database cannot be written: {found}"
        return self.database.format_problem() or self._failure

    async def recover_from_failures(self) -> None:
        """After a failure, try a write every second: an unready replica is sent no requests."""
        while await self._failed_again.wait():
            self._failed_again.clear()
            await asyncio.sleep(_CHECK_EVERY)
            try:
                await self.write(health.write_trial, urgent=True)
                await self.write(health.clear_trial, urgent=True)
            except Error:
                self._failed_again.set()
            if not self._failed_again.is_set():
                log.info("database_usable")
                self._failure = None

    async def follow_replicas(self) -> None:
        if self.database.shared:
            await notify.listen(self.database, self._name, self.changes)

    def reference_time(self, tx: Transaction) -> float:
        return timeline.reference_time(tx, self._clock)

    def mark_time(self, tx: Transaction) -> None:
        timeline.set_mark(tx, self._clock, self.reference_time(tx))
        self._marked_at = tx.now

    def close(self) -> None:
        self._readers.shutdown(wait=False, cancel_futures=True)
        self._writer.shutdown(wait=False, cancel_futures=True)

    def _check_present(self) -> None:
        if not self.changes.complete:
            raise Error(Code.UNAVAILABLE, "the database is away")

    async def _result_of(self, future: asyncio.Future[tuple[T, Transaction]]) -> T:
        """A server that hangs keeps its connections open, and would keep our callers too."""
        future.add_done_callback(self._note_failure)
        while not future.done():
            await asyncio.wait([future], timeout=_CHECK_EVERY if self.shared else None)
            if not future.done():
                self._check_present()
        return future.result()[0]

    def _run(self, threads: ThreadPoolExecutor, job: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(threads, job)

    def _transact(self, work: Work[T], *, write: bool) -> tuple[T, Transaction]:
        tx = None
        try:
            with self.database.begin(write=write) as connection:
                tx = Transaction(connection, self._clock.now(), self._clock.wall_offset)
                result = work(tx)
                if write:
                    self._finish(tx)
                return result, tx
        except (DBAPIError, *_UNSTORABLE) as error:
            if not isinstance(error, DBAPIError) or (tx and not health.bars_all_work(error)):
                log.error("transaction_refused", exc_info=error)
                raise Refused(error) from None
            if health.is_read_only(error):
                self.database.engine.dispose()  # only new connections can be writable again
            raise _Failed(error, tx.topics if tx else ()) from None

    def _finish(self, tx: Transaction) -> None:
        events.flush(tx)
        notify.send(tx, self._name)
        # With SQLite no lease is renewed, so the mark goes along with what is written anyway.
        due = self._marked_at is not None and tx.now - self._marked_at >= _MARK_EVERY
        if due and tx.topics and not self.shared:
            self.mark_time(tx)

    def _note_failure(self, done: asyncio.Future[Any]) -> None:
        error = None if done.cancelled() else done.exception()
        if isinstance(error, _Failed):
            if self._failure is None:
                log.warning("database_unusable", detail=error.detail)
            self._failure = error.detail
            self._failed_again.set()

    def _announce(self, done: asyncio.Future[tuple[T, Transaction]], author: object) -> None:
        if done.cancelled():
            return
        if isinstance(error := done.exception(), _Failed):
            self.changes.publish(error.topics)
        elif error is None:
            tx = done.result()[1]
            self.changes.publish(tx.topics, author)
            for event in tx.events:
                self._log(event)

    def _log(self, event: Event) -> None:
        fields = {name: getattr(event, name) for name in events.FIELDS if name != "kind"}
        log.info(event.kind.value, **{k: v for k, v in fields.items() if v is not None})
        if event.kind is Kind.DRIFT:
            self._metrics.drift.inc()
