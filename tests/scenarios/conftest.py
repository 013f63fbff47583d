"""Each scenario runs the real service with its default settings, in fast-forwarded time."""

import pytest

from tests.support.world import World, logged_crashes, scratch_database, wipe


@pytest.fixture(scope="session")
def reused_database():
    with scratch_database() as database:
        yield database


@pytest.fixture
async def start(reused_database):
    """Call it, with any settings, for a world in which the service runs."""
    worlds = []

    async def start(**settings):
        wipe(reused_database)
        worlds.append(World(reused_database, **settings))
        await worlds[-1].start()
        return worlds[-1]

    with logged_crashes() as crashes:
        yield start
        for world in worlds:
            await world.close()
    assert not crashes
    assert not [each for world in worlds for each in world.ec2.violations]
