"""An event loop without I/O, whose time jumps to the next timer."""

import asyncio
import math
import selectors


class _SkipAhead(selectors.SelectSelector):
    microseconds = 0

    def select(self, timeout=None):
        if timeout is None:
            raise RuntimeError("every task waits for another, and no timer is set")
        self.microseconds += math.ceil(timeout * 1e6)
        return []


class TimerLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._skipping = _SkipAhead()
        super().__init__(self._skipping)

    def time(self):
        return self._skipping.microseconds / 1e6
