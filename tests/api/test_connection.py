"""How long a request may take to arrive, in fast-forwarded time."""

import asyncio

import pytest
import uvicorn
from uvicorn.server import ServerState

from attachsvc.service.api.intake.connection import Connection

pytestmark = pytest.mark.looptime
HEAD = b"PUT / HTTP/1.1\r\nHost: x\r\nContent-Length: 1000\r\n\r\n"


class Line(asyncio.Transport):
    sent, closed = b"", False

    def write(self, data):
        self.sent += data

    def close(self):
        self.closed = True

    abort = close

    def is_closing(self):
        return self.closed


async def answer_after_300_s(scope, receive, send):
    await asyncio.sleep(300)
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


async def line_after(*chunks, seconds):
    config = uvicorn.Config(answer_after_300_s, timeout_keep_alive=75, log_config=None, ws="none")
    line, connection = Line(), Connection(config, ServerState(), {})
    connection.connection_made(line)
    for chunk in chunks:
        if not line.closed:
            connection.data_received(chunk)
        await asyncio.sleep(10)
    await asyncio.sleep(seconds - 10 * len(chunks))
    return line


@pytest.mark.parametrize(
    "chunks",
    [[], [HEAD[:20]], [b"\r\n"] * 8, [HEAD, *[b"x"] * 7]],
    ids=["silent", "half a head", "blank lines", "a dripping body"],
)
async def test_a_request_that_never_arrives_whole_loses_its_connection(chunks):
    assert not (await line_after(*chunks[:7], seconds=74)).closed
    assert (await line_after(*chunks, seconds=80)).closed


async def test_one_that_has_arrived_may_be_held_for_longer():
    line = await line_after(HEAD[:20], HEAD[20:], b"x" * 1000, seconds=320)

    assert line.sent.startswith(b"HTTP/1.1 204") and not line.closed
