"""A stand-in for a pooler in transaction mode: queries work, and no notification gets through."""

import contextlib
import socket
import socketserver
import threading

_NOTIFICATION = b"A"  # the type of that message in PostgreSQL's protocol


@contextlib.contextmanager
def deaf_pooler(server_port):
    """Yields the loopback port that it listens on. Connections to it must be without TLS."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", server_port)) as server:
                replies = threading.Thread(target=_relay_replies, args=(server, self.request))
                replies.start()
                while data := self.request.recv(65536):
                    server.sendall(data)
                replies.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as pooler:
        threading.Thread(target=pooler.serve_forever, args=(0.05,)).start()
        try:
            yield pooler.server_address[1]
        finally:
            pooler.shutdown()


def _relay_replies(server, client):
    with server.makefile("rb") as stream:
        while head := stream.read(5):  # a type, and a length that counts itself
            body = stream.read(int.from_bytes(head[1:]) - 4)
            if head[:1] != _NOTIFICATION:
                client.sendall(head + body)
