"""Keeps one driver running for each record that needs work. Only the leader does this."""

import asyncio
from collections.abc import Collection

import structlog

from attachsvc.control.dependencies import Dependencies
from attachsvc.control.engine.driver import Driver
from attachsvc.control.engine.polling import Polling
from attachsvc.control.leadership import Leadership
from attachsvc.core.attachment.record import Pair
from attachsvc.store import attachments
from attachsvc.store.changes import ANYTHING, pair_in

log = structlog.get_logger()

RESCAN_EVERY = 5.0  # finds what was announced while the database was away, or whose driver crashed
_LAST_ANSWERS = 2.0


class Worker:
    def __init__(self, deps: Dependencies, leadership: Leadership) -> None:
        self._deps, self._leadership, self._polling = deps, leadership, Polling()
        self._drivers: dict[Pair, tuple[Driver, asyncio.Task[None]]] = {}
        self._working = False
        deps.store.changes.listen(self._on_change)

    def start(self) -> None:
        self._working = True

    def stop(self) -> None:
        self._working = False
        for _, task in self._drivers.values():
            task.cancel()
        self._drivers = {}

    async def rescan(self) -> None:
        for pair in await self._deps.store.read(attachments.active):
            self._drive(pair)

    async def drain(self) -> None:
        """Give the calls that are on the wire a moment, so that their results are stored."""
        deadline = self._deps.clock.now() + _LAST_ANSWERS
        while self._deps.clock.now() < deadline:
            if not any(driver.calling for driver, _ in self._drivers.values()):
                return
            await asyncio.sleep(0.02)

    def _on_change(self, topics: Collection[str]) -> None:
        if self._working and ANYTHING in topics:
            self._deps.tasks.spawn(self.rescan())
        for pair in filter(None, map(pair_in, topics)):
            self._drive(pair)

    def _drive(self, pair: Pair) -> None:
        if self._working and pair not in self._drivers:
            driver = Driver(pair, self._deps, self._leadership, self._polling)
            self._drivers[pair] = driver, self._deps.tasks.spawn(self._run(pair, driver))

    async def _run(self, pair: Pair, driver: Driver) -> None:
        drivers = self._drivers
        try:
            await driver.run()
        except Exception:
            log.exception("driver_crashed", instance_id=pair.instance_id, volume_id=pair.volume_id)
        finally:
            del drivers[pair]
