"""How long a caller is kept waiting for a read of EC2."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from attachsvc.core.errors import Code, Error

T = TypeVar("T")

READ_TIMEOUT = 15.0
_WHEN_STOPPING = 0.5


class ReadTimeout:
    def __init__(self) -> None:
        self._timeouts: dict[asyncio.Timeout, None] = {}
        self._stopping = False

    async def within(self, seconds: float, read: Awaitable[T]) -> T:
        timeout = asyncio.timeout(min(seconds, _WHEN_STOPPING) if self._stopping else seconds)
        self._timeouts[timeout] = None
        try:
            async with timeout:
                return await read
        except TimeoutError:
            late = "before the service stopped" if self._stopping else f"within {seconds:.0f} s"
            raise Error(Code.UNAVAILABLE, f"EC2 did not answer {late}") from None
        finally:
            del self._timeouts[timeout]

    def cut_short(self) -> None:
        """The service is stopping, and has to answer everyone first."""
        self._stopping, last = True, asyncio.get_running_loop().time() + _WHEN_STOPPING
        for each in self._timeouts:
            if not each.expired():
                each.reschedule(min(each.when() or last, last))
