"""Asking a World's service for jobs."""

import asyncio

from attachsvc import wire
from attachsvc.common.access import ANYONE
from attachsvc.service.control.requests.jobs.accepting import JobRequest
from attachsvc.service.control.sweeps.inventory import Inventory
from attachsvc.service.store.job import jobs
from tests.support.ec2sim import ZONE

GROUP = "attachsvc:group"
IN_DB = {GROUP: "db"}
OTHER_ZONE = "us-east-1b"


def db_class(**more):
    """The `classes` setting, with one class named db."""
    return {"db": {"groups": ["db"], "size": "10GiB", "max_volumes": 4} | more}


class JobClient:
    def __init__(self, world):
        self.world = world

    def create(self, *, wait=300, key=None, caller=ANYONE, **body):
        usual = {} if "replaces" in body else {"zone": ZONE, "class_name": "db"}
        body = wire.CreateVolumeRequest(**usual | body)
        return self._ask(wait, key, lambda it, asked: it.create(caller, body, asked))

    def restore(self, volume, snapshot=None, **body):
        return self.create(replaces=volume, snapshot_id=snapshot, reason="a drill", **body)

    def plan_restore(self, volume, snapshot=None, **body):
        body = wire.CreateVolumeRequest(replaces=volume, snapshot_id=snapshot, reason="why", **body)
        return self.world.ask(lambda it: it.restores.plan("on-call", body))

    def cancel(self, job_id, *, wait=3000, caller=ANYONE):
        return self.world.ask(lambda it: it.jobs.cancel(caller, job_id, "a mistake", wait))

    def change(self, volume, *, wait=300, **body):
        body = wire.ChangeVolumeRequest(**body)
        return self._ask(wait, None, lambda it, asked: it.change(volume, body, asked))

    def move(self, volume, zone=OTHER_ZONE, *, wait=3000):
        return self._ask(wait, None, lambda it, asked: it.move(volume, zone, asked))

    def delete(self, volume, *, wait=300):
        return self._ask(wait, None, lambda it, asked: it.delete(volume, asked))

    def forget(self, volume):
        return self._ask(0, None, lambda it, asked: it.forget(asked.actor, volume, asked.reason))

    def snapshot(self, *volumes, wait=300, key=None, **body):
        body = wire.SnapshotRequest(volume_ids=list(volumes), **body)
        return self._ask(wait, key, lambda it, asked: it.snapshot(body, asked))

    def delete_snapshot(self, snapshot, *, wait=300):
        return self._ask(wait, None, lambda it, asked: it.delete_snapshot(snapshot, asked))

    def ended(self, job, wait=7200):
        return self.world.ask(lambda it: it.jobs.get(job.id, wait))

    def all(self):
        """Oldest first."""
        return self.world.transact(lambda tx: jobs.page(tx, jobs.Query(1000)), write=False)[::-1]

    async def settled_volume(self, **body):
        """One that the service has made, long enough ago for every read to show it."""
        volume = (await self.create(**body)).volume_id
        await asyncio.sleep(self.world.settings.settle_time + 1)
        return volume

    def _ask(self, wait, key, request):
        asked = JobRequest("on-call", wait, "a drill", key)
        return self.world.ask(lambda it: request(it.volume_jobs, asked))


def hold_up_sweeps(monkeypatch, seconds):
    sweep = Inventory.sweep

    async def late(inventory):
        await asyncio.sleep(seconds)
        return await sweep(inventory)

    monkeypatch.setattr(Inventory, "sweep", late)
