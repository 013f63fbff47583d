"""The two bugs that the service exists to end, and the cache around them."""

import asyncio

import pytest

from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)


async def test_attach_detach_attach_again(start):
    world = await start(reconcile_interval=86400)
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()

    for _ in range(3):
        attached = await world.attach(volume, instance)
        assert world.truth(volume, instance) == ("attached", attached.device)
        assert (await world.entry(volume, instance)).generation == attached.generation
        assert (await world.detach(volume, instance)).state == "detached"
        assert world.truth(volume, instance) is None
        assert await world.entry(volume, instance) is None

    assert len(world.sent("AttachVolume")) == 3


@pytest.mark.parametrize(("reserved", "later"), [("/dev/sdf", "xvdf"), ("f", "/dev/sdf")])
async def test_a_timed_out_letter_is_kept_and_released_under_any_spelling(start, reserved, later):
    world = await start(stuck_letters=0, reconcile_interval=86400)
    instance, slow, other = world.ec2.add_instance(), world.ec2.add_volume(), world.ec2.add_volume()
    world.ec2.hang_attach()

    assert (await world.attach(slow, instance, device=reserved, wait=100)).state == "uncertain"
    entry = await world.entry(slow, instance)
    assert (entry.state, entry.letter) == ("uncertain", "f")
    assert (await refusal(world.attach(other, instance, device=later))).code == "device_in_use"

    await world.detach(slow, instance)
    assert (await world.attach(other, instance, device=later)).letter == "f"


@pytest.mark.slow
async def test_a_cached_entry_stands_in_for_neither_attach_nor_detach(start):
    world = await start(reconcile_interval=86400)
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    await world.attach(volume, instance)
    world.ec2.detach_by_hand(volume)
    assert await world.entry(volume, instance)

    again = await world.attach(volume, instance)
    assert world.truth(volume, instance) == ("attached", again.device)

    await world.detach(volume, instance)
    await asyncio.sleep(30)
    world.ec2.attach_by_hand(volume, instance)
    await world.detach(volume, instance)
    assert world.truth(volume, instance) is None


async def test_a_repeated_attach_reads_ec2_but_writes_nothing(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    first, writes = await world.attach(volume, instance), []
    reads, world.on_write = len(world.sent("DescribeVolumes")), lambda *each: writes.append(each)

    assert await world.attach(volume, instance) == first
    assert (len(world.sent("DescribeVolumes")), writes) == (reads + 1, [])


async def test_a_repeated_attach_heeds_a_detach_that_came_while_it_read_ec2(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    first = await world.attach(volume, instance)

    repeat = asyncio.ensure_future(world.attach(volume, instance))
    await asyncio.sleep(0.01)
    await world.detach(volume, instance, wait=0)

    again = await repeat
    assert again.generation != first.generation
    assert world.truth(volume, instance) == ("attached", again.device)


async def test_a_repeated_attach_during_an_outage_leaves_the_entry_attached(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    await world.attach(volume, instance)
    world.ec2.outage = True

    assert "EC2 cannot be read" in (await world.attach(volume, instance, wait=5)).waiting_for
    assert (await world.entry(volume, instance)).state == "attached"


@pytest.mark.slow
async def test_a_load_that_started_before_a_change_is_not_kept(start):
    world = await start(reconcile_interval=86400)
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    world.slow_hops = 0.3

    async def keep_reading():
        while True:
            await world.mapping(instance)
            await asyncio.sleep(0.02)

    reader = asyncio.ensure_future(keep_reading())
    for _ in range(15):
        await world.attach(volume, instance)
        assert (await world.entry(volume, instance)).state == "attached"
        await world.detach(volume, instance)
        assert await world.entry(volume, instance) is None
    reader.cancel()


async def test_a_replica_never_answers_ahead_of_its_own_mapping(start):
    world = await start(shared=True)
    leader, follower = world.replica, await world.start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    await world.mapping(instance, on=follower)
    follower.store.changes.publish = lambda *_: None  # the news is still on its way

    await world.attach(volume, instance, on=leader)
    assert (await world.get(volume, instance, on=follower)).state == "attached"
    assert (await world.entry(volume, instance, on=follower)).state == "attached"

    assert (await world.detach(volume, instance, wait=0, on=follower)).state == "detaching"
    assert (await world.entry(volume, instance, on=follower)).state == "detaching"

    await world.get(volume, instance, on=leader)
    assert (await world.get(volume, instance, on=follower)).state == "detached"
    assert await world.entry(volume, instance, on=follower) is None


async def test_the_etag_ignores_sweeps_and_a_long_poll_wakes_on_a_change(start):
    world = await start()
    instance, cache = world.ec2.add_instance(), world.service.cache
    first = await cache.get(instance)

    held = await cache.next_after(instance, first.etag, 130)
    assert held.etag == first.etag and held.parsed().observed_at > first.parsed().observed_at

    waiting = asyncio.ensure_future(cache.next_after(instance, first.etag, 300))
    await world.attach(world.ec2.add_volume(), instance)
    assert waiting.done() and len(waiting.result().parsed().devices) == 2


async def test_the_last_mapping_is_served_through_an_outage_and_turns_stale(start):
    world = await start()
    known, unknown = world.ec2.add_instance(), world.ec2.add_instance()
    await world.mapping(known)
    world.ec2.outage = True

    await asyncio.sleep(170)
    assert not (await world.mapping(known)).stale
    await asyncio.sleep(20)
    assert (await world.mapping(known)).stale
    assert (await refusal(world.mapping(unknown))).code == "unavailable"
    assert (await refusal(world.mapping(known, fresh=True))).code == "unavailable"

    world.ec2.outage = False
    await asyncio.sleep(61)
    assert not (await world.mapping(known)).stale


async def test_the_cache_is_bounded_and_refills_from_the_store(start):
    world = await start(cache_size=2, reconcile_interval=86400)
    instances = [world.ec2.add_instance() for _ in range(5)]
    for each in instances:
        await world.mapping(each)
    calls = len(world.ec2.calls)

    assert [(await world.mapping(each)).instance_id for each in instances] == instances
    assert (len(world.service.cache._entries), len(world.ec2.calls)) == (2, calls)
