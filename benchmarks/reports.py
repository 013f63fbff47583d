"""Agents that repeat their report of healthy mounts once a minute, as a fleet at rest does."""

import asyncio
import contextlib
import itertools
import random
import time
from collections import Counter

from benchmarks.figures import require

INTERVAL, POLL_WAIT = 60, 50
_CONNECTIONS = 16
_SIZE = 100 * 2**30


def report_of(volumes):
    """Usage wavers by a tenth of a point from one call to the next."""
    mounts = [
        {
            "workload": "database",
            "path": f"/srv/database/{number}",
            "volume_id": volume,
            "state": "mounted",
            "size_bytes": _SIZE,
            "used_bytes": _SIZE // 2 + random.randrange(_SIZE // 1000),
        }
        for number, volume in enumerate(volumes)
    ]
    lists = {"mounted": volumes, "filesystems": volumes, "disks": volumes, "held": []}
    return lists | {"mounts": mounts, "answers": []}


@contextlib.asynccontextmanager
async def _meanwhile(work):
    task = asyncio.ensure_future(work)
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


class Agents:
    """Each has its own token. They share a few connections, to spare the benchmark's processor."""

    def __init__(self, deployment, volumes):
        self._deployment, self._volumes = deployment, volumes
        self._tokens = deployment.agent_tokens(list(volumes))
        self._revisions = dict.fromkeys(volumes, 0)

    async def report_once(self):
        """All of them, as fast as the service answers."""
        await self._report((0, each) for each in self._volumes)

    def reporting(self):
        began, gap = time.monotonic(), INTERVAL / len(self._volumes)
        turns = enumerate(itertools.cycle(self._volumes))
        return _meanwhile(self._report((began + n * gap, each) for n, each in turns))

    @contextlib.asynccontextmanager
    async def polling(self):
        """Each polls for the service's requests on its own connection. Counts the statuses."""
        statuses, gap = Counter(), POLL_WAIT / len(self._volumes)

        async def poll(number, instance):
            await asyncio.sleep(number * gap)
            path = f"/v1/instances/{instance}/requests?wait={POLL_WAIT}"
            with self._deployment.caller(self._tokens[instance]) as caller:
                seen = (await caller.request("GET", path)).ok()["version"]
                while True:
                    statuses[(await caller.request("GET", f"{path}&seen={seen}")).status] += 1

        async with _meanwhile(asyncio.gather(*itertools.starmap(poll, enumerate(self._volumes)))):
            yield statuses

    async def _report(self, turns):
        async def take_turns():
            with self._deployment.caller() as caller:
                for due, instance in turns:
                    await asyncio.sleep(due - time.monotonic())
                    await self._report_one(caller, instance)

        await asyncio.gather(*(take_turns() for _ in range(_CONNECTIONS)))

    async def _report_one(self, caller, instance):
        own, caller.token = self._volumes[instance], self._tokens[instance]
        body = report_of(own) | {"revision": self._revisions[instance]}
        reply = (await caller.request("PUT", f"/v1/instances/{instance}/report", body)).ok()
        require(reply["mountable"] == own, f"a report was answered with {reply}")
        self._revisions[instance] = reply["revision"]
