"""Looking at paths that may never answer, as those on a dead NFS or FUSE mount do not.

The calls run in daemon threads, which are left behind if they hang. A call that hangs is not made
again until it has returned, so threads do not pile up and only the first asking has to wait.
"""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_ALL_TOGETHER, _ONE_BY_ONE = 0.5, 1.5  # seconds
_under_way: set[tuple[object, object]] = set()


def answers(look: Callable[[K], V], keys: Iterable[K]) -> dict[K, V]:
    """What `look` returns for each key, without the keys for which it hangs."""
    found: dict[K, V] = {}
    raised: list[Exception] = []

    def look_at(some: list[K]) -> None:
        for key in (each for each in some if each not in found and (look, each) not in _under_way):
            _under_way.add((look, key))
            try:
                found[key] = look(key)
            except Exception as error:
                raised.append(error)
            finally:
                _under_way.discard((look, key))

    def start(some: list[K]) -> threading.Thread:
        thread = threading.Thread(target=look_at, args=[some], daemon=True)
        thread.start()
        return thread

    if not (asked := [key for key in keys if (look, key) not in _under_way]):
        return {}
    first = start(asked)
    first.join(_ALL_TOGETHER)
    if first.is_alive():
        deadline = time.monotonic() + _ONE_BY_ONE
        for thread in [first, *(start([key]) for key in asked if key not in found)]:
            thread.join(max(deadline - time.monotonic(), 0))
    if raised:
        raise raised[0]
    return dict(found)
