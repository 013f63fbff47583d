"""A stand-in for the `systemctl` in the guides' hooks. The test starts and stops the unit."""

import json
import socketserver
import threading


class Systemctl:
    """`calls` has each verb. `unit` may be given an object with the methods `start` and `stop`."""

    def __init__(self, unit=None):
        self.unit, self.calls = unit, []
        self._server = socketserver.TCPServer(("127.0.0.1", 0), self._serve)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def put_into(self, workload):
        """The text of a workload file, with this in place of the real program."""
        port = self._server.server_address[1]
        script = f'exec 3<>/dev/tcp/127.0.0.1/{port}; echo "$1" >&3; read done <&3'
        words = json.dumps(["bash", "-c", script, "systemctl"]).removesuffix("]")
        return workload.replace('["systemctl"', words)

    def _serve(self, connection, *_):
        with connection.makefile() as lines:
            verb = lines.readline().strip()
        if self.unit:
            getattr(self.unit, verb)()
        self.calls.append(verb)
        connection.sendall(b"done\n")
