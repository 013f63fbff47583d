"""Limits on a request that is still arriving. uvicorn has none, and no token is needed that far."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 256 * 1024  # all that is not body: the URL, headers and the framing of chunks


class Connection(HttpToolsProtocol):
    """A request has as long to arrive as a connection may stay idle."""

    _head_bytes = 0
    _arriving = True
    _cutoff: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._arriving, self._head_bytes = True, self._head_bytes + len(data)
        super().data_received(data)
        if not self._arriving or self.transport.is_closing():
            return
        if self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"The headers are larger than {MAX_HEAD_BYTES // 1024} KiB.")
        elif self._cutoff is None:
            self._start_clock()

    def on_body(self, body: bytes) -> None:
        self._head_bytes -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._arriving, self._head_bytes = False, 0
        self._stop_clock()
        super().on_message_complete()

    def _start_clock(self) -> None:
        self._cutoff = self.loop.call_later(self.timeout_keep_alive, self.transport.abort)

    def _stop_clock(self) -> None:
        if self._cutoff:
            self._cutoff.cancel()
            self._cutoff = None
