"""The service's one source of time."""

import time
from collections.abc import Callable


class Clock:
    """Seconds since the epoch that never jump, whatever is done to the system's clock."""

    def __init__(
        self, ticks: Callable[[], float] = time.monotonic, start: float | None = None
    ) -> None:
        self._ticks = ticks
        self._offset = (time.time() if start is None else start) - ticks()

    def now(self) -> float:
        return self._ticks() + self._offset

    def set(self, now: float) -> None:
        """Adopt the database's time, so that replicas can compare each other's timestamps."""
        self._offset = now - self._ticks()
