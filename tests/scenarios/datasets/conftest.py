import asyncio

import pytest

from tests.support.claims import claim, instances, of_a_broker, release
from tests.support.jobs import JobClient, db_class


class OnCall(JobClient):
    """Someone who looks after datasets, and sets the scene for that."""

    async def datasets(self, limit=100, after=""):
        return await self.world.ask(lambda it: it.datasets.page(after, limit, backups=True))

    def dataset(self, volume_or_name):
        return self.world.ask(lambda it: it.datasets.get(volume_or_name, backups=True))

    def sweep(self):
        return self.world.ask(lambda it: it.inventory.sweep())

    async def status(self):
        await asyncio.sleep(self.world.settings.settle_time + 1)
        await self.sweep()
        return await self.world.ask(lambda it: it.fleet.status())

    async def free_primary(self):
        """The volume of a unique claim that has been released."""
        [instance] = instances(self.world, 1)
        volume = (await claim(self.world, instance)).volume_id
        await release(self.world, instance)
        await asyncio.sleep(self.world.settings.settle_time + 1)
        return volume

    async def held_broker(self, zone=None, **terms):
        """An instance, and the two volumes of the set that it has."""
        [instance] = instances(self.world, 1, **{"zone": zone} if zone else {})
        claims = [await of_a_broker(self.world, instance, e, **terms) for e in ("data", "log")]
        await asyncio.sleep(self.world.settings.settle_time + 1)
        return instance, *(each.volume_id for each in claims)

    async def let_go(self, instance):
        for name in ("data", "log"):
            await release(self.world, instance, name)
        await asyncio.sleep(self.world.settings.settle_time + 1)


@pytest.fixture
def on_call(start):
    """Call it, with any keys of the class db, for a world and whoever is on call for it."""

    async def on_call(settings=None, **keys):
        world = await start(classes=db_class(**{"max_volumes": 20} | keys), **settings or {})
        return world, OnCall(world)

    return on_call
