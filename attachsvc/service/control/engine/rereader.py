"""Gets several slow reads of EC2 to be fresh at the same moment.

A call goes out only if all the reads that its guards use have just ended. When reads take longer
than they stay fresh, one grows old while the planner waits for another, and reading them together
or in turn may never help. So there is one rule: a read that the planner was given and asks for
again is from then on started anew every two seconds, without waiting for the earlier answers.
However long each takes, one has then always just ended.

This lasts only while the planner does nothing but look, and costs nothing when EC2 is quick.
"""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.control.engine.polling import next_refresh
from attachsvc.service.core.observation import Read
from attachsvc.service.core.reads import Target


class Rereader:
    """Repeats the reads that have grown old in one driver's hands, and passes them to `deliver`."""

    def __init__(self, deps: Dependencies, deliver: Callable[[Target, Read[Any]], None]) -> None:
        self._deps, self._deliver = deps, deliver
        self._given: set[Target] = set()
        self._repeated: dict[Target, asyncio.Task[None]] = {}

    def note_given(self, targets: Iterable[Target]) -> None:
        """The planner asked for these, and has got them."""
        self._given.update(targets)

    def note_asked(self, targets: Iterable[Target]) -> None:
        """The planner asks for these. Those that it has had before are repeated from now on."""
        for target in targets:
            if target in self._given and target not in self._repeated:
                self._repeated[target] = self._deps.tasks.spawn(self._repeat(target))

    def stop(self) -> None:
        """End the repeating, and forget what the planner was given."""
        for task in self._repeated.values():
            task.cancel()
        self._given, self._repeated = set(), {}

    async def _repeat(self, target: Target) -> None:
        clock = self._deps.clock
        under_way: list[asyncio.Future[Read[Any]]] = []
        when = next_refresh(clock.now())
        try:
            while True:
                read = self._deps.observer.want(target, *when)
                read.add_done_callback(partial(self.pass_on, target))
                under_way = [read, *(each for each in under_way if not each.done())]
                await asyncio.sleep(when.due - clock.now())
                when = next_refresh(max(when.due, clock.now()))
        finally:
            for read in under_way:
                read.cancel()

    def pass_on(self, target: Target, read: asyncio.Future[Read[Any]]) -> None:
        """Deliver a read that worked. The driver learns of failures from its own reads."""
        if not read.cancelled() and read.exception() is None:
            self._deliver(target, read.result())
