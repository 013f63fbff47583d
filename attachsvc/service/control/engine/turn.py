"""One piece of work's place in the line for a call that EC2 limits the rate of."""

import asyncio

from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.core.calls import Action


class Turn:
    def __init__(self, deps: Dependencies) -> None:
        self._pacers, self._clock, self._tasks = deps.ec2.pacers, deps.clock, deps.tasks
        self.granted: Action | None = None
        self.coming: asyncio.Task[None] | None = None
        self.expected_at = 0.0
        self._asked: Action | None = None

    def ask(self, action: Action) -> None:
        if action is self._asked:
            return
        self.give_up()
        self._asked = action
        if self._pacers[action].try_take():
            self.granted = action
        else:
            self.coming = self._tasks.spawn(self._queue(action))

    def use(self) -> None:
        """The call itself releases the token."""
        self.granted = self._asked = None

    def give_up(self) -> None:
        if self.coming:
            self.coming.cancel()
        if self.granted:
            self._pacers[self.granted].release(used=False)
        self.granted = self.coming = self._asked = None

    async def _queue(self, action: Action) -> None:
        self.expected_at = self._clock.now() + self._pacers[action].backlog
        await self._pacers[action].take()
        self.granted, self.coming = action, None
