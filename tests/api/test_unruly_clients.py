"""What a client can cost that pipelines, never reads, or opens too many connections."""

import asyncio
import contextlib
import re
import socket

import pytest
import uvicorn
from uvicorn.server import ServerState

from attachsvc.service.api.intake import connection, descriptors
from tests.api.deployment import problem
from tests.api.test_connection import Line
from tests.support.environment import eventually


class PausingLine(Line):
    reading = True

    def pause_reading(self):
        self.reading = False

    def resume_reading(self):
        self.reading = True


async def echo_path(scope, receive, send):
    await receive()
    headers = [(b"path", scope["raw_path"])]
    await send({"type": "http.response.start", "status": 204, "headers": headers})
    await send({"type": "http.response.body"})


def connected():
    config = uvicorn.Config(echo_path, log_config=None, ws="none", access_log=False)
    line, protocol = PausingLine(), connection.Connection(config, ServerState(), {})
    protocol.connection_made(line)
    return line, protocol


async def test_a_long_pipeline_is_answered_in_order_but_never_queued_whole():
    line, protocol = connected()
    protocol.data_received(b"".join(b"GET /%d HTTP/1.1\r\n\r\n" % n for n in range(500)))

    while b"/499" not in line.sent:
        assert len(protocol.pipeline) < 60 and not line.closed
        assert not (line.reading and protocol.flow.unparsed)
        await asyncio.sleep(0)

    assert re.findall(rb"path: /(\d+)", line.sent) == [b"%d" % n for n in range(500)]
    assert line.reading


async def test_nothing_more_is_parsed_or_written_for_a_client_that_does_not_read():
    line, protocol = connected()
    protocol.pause_writing()
    protocol.data_received(b"GET / HTTP/1.1\r\n\r\n" * 7000)
    await asyncio.sleep(0.01)
    assert len(protocol.pipeline) < 60 and not line.reading

    line.close()
    protocol.connection_lost(None)
    await asyncio.wait(protocol.tasks)

    assert line.sent == b""


async def test_a_flood_of_tiny_headers_is_refused():
    line, protocol = connected()

    protocol.data_received(b"GET / HTTP/1.1\r\n" + b"a:b\r\n" * 20_000)

    assert b"more than 500 headers" in line.sent and line.closed and len(protocol.headers) < 1000


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="needs Linux")
def test_a_write_that_stalls_ends_its_connection():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connection.limit_stalls(listener, 0.3)
        with socket.create_connection(listener.getsockname()), listener.accept()[0] as accepted:
            accepted.settimeout(30)
            with pytest.raises(TimeoutError, match="Connection timed out"):
                accepted.sendall(bytes(64 * 2**20))


def test_the_last_descriptors_are_kept_and_the_shortage_is_told(api, monkeypatch):
    assert api.admin.get("/v1/status").status_code == 200
    descriptors.warn.cache_clear()

    with monkeypatch.context() as short:
        short.setattr(descriptors, "_limit", lambda: 4)
        eventually(lambda: "out_of_descriptors" in api.service.log.read_text())
        with contextlib.closing(api.caller(None)) as newcomer:
            answer = problem(newcomer.get("/healthz"))
        assert api.admin.get("/v1/status").status_code == 200

    assert answer.startswith("503") and "file descriptors" in answer
    assert api.stranger.get("/healthz").status_code == 200
