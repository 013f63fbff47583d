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


async def throttled_to_the_slowest(world):
    await asyncio.sleep(1)  # or the first sweep would take some of the throttles
    volume = world.ec2.add_volume()
    world.ec2.throttle("DescribeVolumes", times=6)
    for _ in range(2):
        await refusal(world.service.deps.observer.volumes.read(volume))


async def test_reads_are_still_joined_while_ec2s_throttling_has_slowed_them(start):
    world = await start()
    await throttled_to_the_slowest(world)
    reads, before = [], len(world.sent("DescribeVolumes"))

    for _ in range(20):
        volume = world.ec2.add_volume()
        reads.append(asyncio.ensure_future(world.service.deps.observer.volumes.read(volume)))
        await asyncio.sleep(0.2)

    assert all(each.value for each in await asyncio.gather(*reads))
    assert len(world.sent("DescribeVolumes")) - before <= 10


async def test_a_read_that_throttling_has_slowed_is_blamed_on_ec2(start):
    world = await start()
    await throttled_to_the_slowest(world)
    volumes, volume = world.service.deps.observer.volumes, world.ec2.add_volume()
    await volumes.read(volume)

    error = await refusal(volumes.read(volume, seconds=0.2))

    assert error.code == "unavailable" and "EC2 has throttled DescribeVolumes" in error.detail


async def test_a_read_that_was_held_up_after_ec2_answered_does_not_prove_a_holder_down(start):
    world = await start(reconcile_interval=3600)
    old, new = world.ec2.add_instance(state="stopped"), world.ec2.add_instance()
    volume = world.ec2.add_volume(on=old)
    await world.attach(volume, new, takeover=True, wait=3)
    world.ec2.lose_reply("DescribeInstanceTypes")  # which the next replica has to ask for again
    await world.crash_and_restart(after=20)
    await asyncio.sleep(2)
    world.ec2.start(old)

    ended = await world.get(volume, new)

    assert world.sent("DetachVolume") == []
    assert ended.error.code == "volume_in_use"


@pytest.mark.parametrize("adopting", [False, True])
async def test_an_attach_ends_although_the_instance_takes_far_longer_to_read_than_the_volume(
    start, monkeypatch, adopting
):
    world = await start()
    instance, call = world.ec2.add_instance(), world.replica.call
    volume = world.ec2.add_volume(on=instance if adopting else None)

    async def slow_for_instances(action, params):
        await asyncio.sleep(12 if action == "DescribeInstances" else 0)
        return await call(action, params)

    monkeypatch.setattr(world.replica, "call", slow_for_instances)

    assert (await world.attach(volume, instance, wait=60)).state == "attached"


@pytest.mark.parametrize("seconds", [4, 12])
@pytest.mark.parametrize("quick_at_first", ["DescribeVolumes", "DescribeInstances"])
async def test_an_attach_ends_although_two_slow_reads_have_got_out_of_step(
    start, monkeypatch, quick_at_first, seconds
):
    world = await start(reconcile_interval=3600)
    instance, volume, call = world.ec2.add_instance(), world.ec2.add_volume(), world.replica.call
    clock = asyncio.get_running_loop()
    slow_from = clock.time() + 2

    async def slow(action, params):
        quick = action == quick_at_first and clock.time() < slow_from
        await asyncio.sleep(seconds if action.startswith("Describe") and not quick else 0)
        return await call(action, params)

    monkeypatch.setattr(world.replica, "call", slow)

    assert (await world.attach(volume, instance, wait=120)).state == "attached"
