"""Keeps one driver running for each piece of unfinished work. Only the leader does this."""

import asyncio
from collections.abc import Collection, Iterable
from typing import Any

import structlog

from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.control.engine.driver import Driver
from attachsvc.service.control.engine.polling import Polling
from attachsvc.service.control.engine.work import WorkKind
from attachsvc.service.control.leadership import Leadership
from attachsvc.service.store.topics import ANYTHING, Topic

log = structlog.get_logger()

RESCAN_EVERY = 5.0  # finds what was announced while the database was away, or whose driver crashed
_LAST_ANSWERS = 2.0


class Worker:
    def __init__(
        self,
        kinds: Iterable[WorkKind],
        deps: Dependencies,
        leadership: Leadership,
        polling: Polling,
    ) -> None:
        self._kinds: dict[str, WorkKind] = {each.subject: each for each in kinds}
        self._deps, self._leadership, self._polling = deps, leadership, polling
        self._drivers: dict[Topic, tuple[Driver[Any, Any], asyncio.Task[None]]] = {}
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
        unfinished = await self._deps.store.read(
            lambda tx: [topic for kind in self._kinds.values() for topic in kind.unfinished(tx)]
        )
        for topic in unfinished:
            self._drive(topic)

    async def drain(self) -> None:
        """Give the calls that are on the wire a moment, so that their results are stored."""
        deadline = self._deps.clock.now() + _LAST_ANSWERS
        while self._deps.clock.now() < deadline:
            if not any(driver.calling for driver, _ in self._drivers.values()):
                return
            await asyncio.sleep(0.02)

    def _on_change(self, topics: Collection[Topic]) -> None:
        if self._working and ANYTHING in topics:
            self._deps.tasks.spawn(self.rescan())
        for topic in topics:
            if topic.subject in self._kinds:
                self._drive(topic)

    def _drive(self, topic: Topic) -> None:
        if self._working and topic not in self._drivers:
            work = self._kinds[topic.subject].work_on(topic)
            driver = Driver(work, self._deps, self._leadership, self._polling)
            self._drivers[topic] = driver, self._deps.tasks.spawn(self._run(topic, driver))

    async def _run(self, topic: Topic, driver: Driver[Any, Any]) -> None:
        drivers = self._drivers  # `stop` replaces them
        try:
            await driver.run()
        except Exception:
            log.exception("driver_crashed", work=topic.subject, ids=list(topic.ids))
        finally:
            del drivers[topic]
