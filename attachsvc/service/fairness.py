"""Fair turns between groups, so that one group's burst does not hold up another.

A task says once which group it works for, and the tasks that it starts inherit that. Every queue
that the task then joins, for EC2 or for the database, serves the groups in rotation, and each
group in the order of arrival. Work for no group, or for one not yet known, is a group of its own.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from contextvars import ContextVar

NO_GROUP = ""

_group: ContextVar[Callable[[], str]] = ContextVar("group", default=lambda: NO_GROUP)


def work_for(group: Callable[[], str]) -> None:
    """Have the current task take its turns as one of this group.

    It takes a function, since a new instance's group is known only once EC2 has been read.
    """
    _group.set(group)


def current_group() -> str:
    return _group.get()()


def has_room(limit: int, *, in_all: int, in_group: int) -> bool:
    """Whether one more fits under a limit that all groups share.

    Once it is reached, a group that has less than a twentieth of it may use an extra quarter.
    """
    return in_all < limit or (in_group < limit / 20 and in_all < limit * 1.25)


class FairSemaphore:
    """Like asyncio's, but the groups that wait take turns."""

    def __init__(self, size: int = 1) -> None:
        self._free = size
        self._lines: OrderedDict[str, OrderedDict[asyncio.Future[None], None]] = OrderedDict()
        self._served_last = NO_GROUP

    def ahead(self) -> int:
        """About how many of those who wait would be served before the current task."""
        rounds = len(self._lines.get(current_group(), ())) + 1
        return sum(min(len(line), rounds) for line in self._lines.values())

    async def __aenter__(self) -> None:
        group = current_group()
        if self._free:
            self._free, self._served_last = self._free - 1, group
            return
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._lines.setdefault(group, OrderedDict())[turn] = None
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._leave(group, turn)
            else:  # the turn came just before the cancellation
                self._pass_on()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._pass_on()

    def _pass_on(self) -> None:
        if self._served_last in self._lines:
            self._lines.move_to_end(self._served_last)
        while self._lines:
            group, line = next(iter(self._lines.items()))
            self._leave(group, turn := next(iter(line)))
            if not turn.cancelled():
                self._served_last = group
                turn.set_result(None)
                return
        self._free += 1

    def _leave(self, group: str, turn: asyncio.Future[None]) -> None:
        if turn in (line := self._lines.get(group, OrderedDict())):
            del line[turn]
            if not line:
                del self._lines[group]
