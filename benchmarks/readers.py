"""Read load from wrk, which goes through every instance's mapping in turn."""

import asyncio
import contextlib
import json
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass

from benchmarks.caller import PATIENCE
from benchmarks.figures import require
from tests.support.environment import eventually, free_port, sealed_environment

CONNECTIONS = 32
_SCRIPT = """
local requests, place = {}, 0

function init(arguments)
  for path in io.lines(arguments[1]) do requests[#requests + 1] = wrk.format("GET", path) end
end

function request()
  place = place % #requests + 1
  return requests[place]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format("[%f, %f, %d]",
    summary.requests / summary.duration * 1e6, latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
"""


@dataclass(frozen=True)
class Load:
    per_second: float
    p99_ms: float


class Readers:
    def __init__(self, folder, paths, token):
        require(shutil.which("wrk"), "this part needs wrk (Debian: wrk)")
        self._script, self._paths, self._token = folder / "wrk.lua", folder / "paths", token
        self._script.write_text(_SCRIPT)
        self._paths.write_text("\n".join(paths))

    async def read(self, port, during):
        """Read as fast as the server answers, for as long as `during()` takes."""
        wrk = await asyncio.create_subprocess_exec(
            *("wrk", "--threads", "1", "--connections", str(CONNECTIONS), "--timeout", "10"),
            *("--duration", str(PATIENCE), "--header", f"Authorization: Bearer {self._token}"),
            *("--script", str(self._script), f"http://127.0.0.1:{port}", "--", str(self._paths)),
            stdout=subprocess.PIPE,
        )
        try:
            await asyncio.sleep(0.1)  # for wrk to build its requests and connect
            await during()
        finally:
            if wrk.returncode is None:
                wrk.send_signal(signal.SIGINT)
            output = (await wrk.communicate())[0].decode()
        require(wrk.returncode == 0, f"wrk exited with {wrk.returncode}: {output}")
        per_second, p99_ms, errors = json.loads(output.splitlines()[-1])
        require(per_second and not errors, f"some reads failed:\n{output}")
        return Load(per_second, p99_ms)


@contextlib.contextmanager
def bare_route(folder, body):
    """The port of a bare FastAPI route that returns `body`."""
    port, file = free_port(), folder / "body.json"
    file.write_bytes(body)
    command = [sys.executable, "-m", "benchmarks.bare", str(port), file]
    with subprocess.Popen(command, env=sealed_environment()) as process:
        try:
            eventually(lambda: _listens(port), within=60)
            yield port
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
