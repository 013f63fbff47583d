import pytest

from tests.support.jobs import JobClient, db_class


@pytest.fixture
def begin(start):
    """Call it, with any keys of the class db, for a world and a client of its jobs."""

    async def begin(settings=None, **keys):
        world = await start(classes=db_class(**keys), **settings or {})
        return world, JobClient(world)

    return begin
