"""A loopback relay that puts PostgreSQL a millisecond away, and counts the round trips to it."""

import asyncio
import contextlib
import threading

from benchmarks.figures import require

DELAY = 0.001


class Link:
    """A round trip begins whenever a client speaks after the server has."""

    def __init__(self, server_port):
        self._server_port, self.port, self.round_trips = server_port, None, 0

    @contextlib.contextmanager
    def relaying(self):
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        starting = asyncio.start_server(self._relay, "127.0.0.1", 0)
        server = asyncio.run_coroutine_threadsafe(starting, loop).result(10)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield self
        finally:
            loop.call_soon_threadsafe(server.close)
            loop.call_soon_threadsafe(loop.stop)
            thread.join(10)
            require(not thread.is_alive(), "the link to PostgreSQL did not stop")

    async def _relay(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._server_port)
        server_spoke_last = True

        async def carry(source, target):
            nonlocal server_spoke_last
            with contextlib.closing(target), contextlib.suppress(OSError):
                while data := await source.read(2**20):
                    begins_trip = server_spoke_last and source is from_client
                    server_spoke_last = source is from_server
                    if begins_trip:
                        self.round_trips += 1
                        await asyncio.sleep(DELAY)
                    target.write(data)

        await asyncio.gather(carry(from_client, to_server), carry(from_server, to_client))
