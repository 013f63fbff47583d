"""What was done by hand since the last sweep causes no refusal that EC2 would not bear out."""

import asyncio

import pytest

from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)


async def attached_at_f(start):
    world = await start(reconcile_interval=3600)
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume(tags={"pool": "cache"})
    await world.attach(volume, instance, device="/dev/sdf")
    await asyncio.sleep(30)
    return world, volume, instance


async def test_a_volume_that_was_detached_by_hand_may_come_back_at_another_device(start):
    world, volume, instance = await attached_at_f(start)
    world.ec2.detach_by_hand(volume)

    await world.attach(volume, instance, device="/dev/sdg")

    assert world.truth(volume, instance) == ("attached", "/dev/sdg")


async def test_another_device_is_still_refused_while_the_volume_is_attached(start):
    world, volume, instance = await attached_at_f(start)

    error = await refusal(world.attach(volume, instance, device="/dev/sdg"))

    assert error.code == "device_mismatch"
    assert (await world.get(volume, instance)).error is None


async def test_a_volume_that_was_detached_by_hand_is_free_for_a_claim(start):
    world, volume, _ = await attached_at_f(start)
    world.ec2.detach_by_hand(volume)

    claimed = await world.claim("cache", world.ec2.add_instance(), {"pool": "cache"})

    assert (claimed.volume_id, claimed.state) == (volume, "attached")
