"""An HTTP client so light that thousands of them leave the processor to the service."""

import asyncio
import json
from dataclasses import dataclass

from benchmarks.figures import Spoiled, require

PATIENCE = 330  # seconds: the longest `wait`, and a little


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    headers: dict
    body: bytes

    def ok(self):
        """The JSON of a 200."""
        require(self.status == 200, f"the service answered {self.status}: {self.body[:400]!r}")
        return self.json()

    def json(self):
        return json.loads(self.body)


class Caller:
    """One connection to loopback, opened by the first request, for one request at a time."""

    def __init__(self, port, token):
        self._port, self.token = port, token
        self._reader = self._writer = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._writer:
            self._writer.close()

    async def request(self, method, path, body=None, *, etag=None):
        try:
            async with asyncio.timeout(PATIENCE):
                if self._reader is None or self._reader.at_eof():
                    self.__exit__()
                    opened = await asyncio.open_connection("127.0.0.1", self._port)
                    self._reader, self._writer = opened
                self._writer.write(self._encode(method, path, body, etag))
                return await self._read()
        except (OSError, EOFError) as error:
            raise Spoiled(f"no answer to {method} {path}: {error!r}") from None

    def _encode(self, method, path, body, etag):
        content = "" if body is None else json.dumps(body)
        lines = [
            f"{method} {path} HTTP/1.1",
            f"Host: 127.0.0.1:{self._port}",
            f"Authorization: Bearer {self.token}",
            f"Content-Length: {len(content)}",
            *(["Content-Type: application/json"] if content else []),
            *([f"If-None-Match: {etag}"] if etag else []),
        ]
        return "\r\n".join([*lines, "", content]).encode()

    async def _read(self):
        first, *lines = (await self._reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        pairs = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, _, value in pairs}
        require("transfer-encoding" not in headers, "this client cannot read chunked replies")
        body = await self._reader.readexactly(int(headers.get("content-length", 0)))
        return Answer(int(first.split()[1]), headers, body)
