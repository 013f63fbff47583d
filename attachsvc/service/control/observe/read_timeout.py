"""How long a caller is kept waiting for a read of EC2, and what it is told when that is over."""

import asyncio
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import TypeVar

from attachsvc.common.errors import Code, Error
from attachsvc.service.ec2.read_health import ReadHealth

T = TypeVar("T")

READ_TIMEOUT = 15.0
LEAST_WAIT = 2.0  # a request that cannot be accepted without a read has that long for it
_WHEN_STOPPING = 0.5
_RETRY_AFTER = 5
_AROUND = ContextVar[tuple[asyncio.Timeout, ...]]("timeouts around a read", default=())


class ReadTimeout:
    def __init__(self, health: ReadHealth) -> None:
        self._health = health
        self._timeouts: dict[asyncio.Timeout, None] = {}
        self._stopping = False

    async def within(self, seconds: float, read: Awaitable[T]) -> T:
        timeout = asyncio.timeout(min(seconds, _WHEN_STOPPING) if self._stopping else seconds)
        self._timeouts[timeout] = None
        token = _AROUND.set((*_AROUND.get(), timeout))
        try:
            async with timeout:
                return await read
        except TimeoutError:
            raise self.too_late(seconds) from None
        finally:
            del self._timeouts[timeout]
            _AROUND.reset(token)

    def allow_for(self, seconds: float) -> None:
        """A read is put off on purpose, which must not count against the caller's time."""
        soonest = asyncio.get_running_loop().time() + seconds + LEAST_WAIT
        for each in _AROUND.get():
            if each in self._timeouts and not (self._stopping or each.expired()):
                each.reschedule(max(each.when() or soonest, soonest))

    def cut_short(self) -> None:
        """The service is stopping, and has to answer everyone first."""
        self._stopping, last = True, asyncio.get_running_loop().time() + _WHEN_STOPPING
        for each in self._timeouts:
            if not each.expired():
                each.reschedule(min(each.when() or last, last))

    def too_late(self, seconds: float, trouble: str | None = None) -> Error:
        """Why a read has not come in so many seconds. `trouble` is how its last try failed."""
        if self._stopping:
            return Error(Code.UNAVAILABLE, "the service stopped before it had read EC2")
        if cause := trouble or self._health.cause_of_delay(seconds):
            return Error(Code.UNAVAILABLE, cause)
        detail = (
            f"the service is busy: after {seconds:.0f} s this request still waited for its turn "
            "to read EC2; try again, or raise poll_share"
        )
        return Error(Code.TOO_MANY_REQUESTS, detail, retry_after=_RETRY_AFTER)
