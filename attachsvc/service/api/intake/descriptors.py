"""Running out of file descriptors, of which each connection takes one.

The last few are kept for the database and for EC2. A new descriptor always gets the lowest free
number, so its number tells how many are in use.
"""

import os
import resource

import structlog
from cachetools import TTLCache, cached
from starlette.types import Receive, Scope, Send

from attachsvc.common.errors import Code, Error
from attachsvc.service.api import problems

log = structlog.get_logger()

CHECK_EVERY = 1.0
_RESERVED = 128
_WARN_EVERY = 60


def is_reserved(descriptor: int) -> bool:
    limit = _limit()
    return descriptor >= limit - min(_RESERVED, limit // 4)


async def check() -> None:
    """Finds a shortage that no request shows, such as one of TLS handshakes that never end."""
    try:
        os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    except OSError:
        lowest_free = _limit()
    if is_reserved(lowest_free):
        warn()


@cached(TTLCache(1, _WARN_EVERY))
def warn() -> None:
    log.warning("out_of_descriptors", detail=_shortage())


async def refuse(scope: Scope, receive: Receive, send: Send) -> None:
    response = problems.respond(Error(Code.UNAVAILABLE, _shortage()))
    response.headers["Connection"] = "close"
    await response(scope, receive, send)


def _limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _shortage() -> str:
    return (
        f"the service has used nearly all of its {_limit()} file descriptors, and refuses new "
        "connections; raise its limit (LimitNOFILE, or ulimit -n), or find who holds them"
    )
