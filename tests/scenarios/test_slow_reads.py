"""A read that takes too long is blamed on whoever held it up."""

import asyncio

import pytest

from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)


async def test_lost_calls_are_blamed_on_ec2_though_other_reads_work_meanwhile(start):
    world = await start()
    slow, other = world.ec2.add_volume(), world.ec2.add_volume()
    world.ec2.outage = "silent"  # the first try is given up after 10 s, and the second is lost too
    waiting = asyncio.ensure_future(refusal(world.ask(lambda it: it.volumes.get(slow))))
    await asyncio.sleep(12)
    world.ec2.outage = False

    await world.ask(lambda it: it.volumes.get(other))

    error = await waiting
    assert error.code == "unavailable" and "EC2" in error.detail
