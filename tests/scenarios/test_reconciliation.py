"""Following what happens in EC2 without us."""

import asyncio

import pytest

from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)


async def test_changes_by_hand_are_followed_recorded_and_never_undone(start):
    world = await start()
    instance, ours, theirs = (
        world.ec2.add_instance(),
        world.ec2.add_volume(),
        world.ec2.add_volume(),
    )
    await world.attach(ours, instance)
    world.ec2.detach_by_hand(ours)
    world.ec2.attach_by_hand(theirs, instance, "/dev/sdk")

    await asyncio.sleep(300)

    assert await world.entry(ours, instance) is None
    assert not (await world.entry(theirs, instance)).managed
    assert sorted(e.volume_id for e in world.events() if e.kind == "drift") == sorted(
        [ours, theirs]
    )
    assert (len(world.sent("AttachVolume")), world.sent("DetachVolume")) == (1, [])


async def test_a_volume_that_was_put_back_by_hand_is_listed_as_ec2_spells_it(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    await world.attach(volume, instance, device="/dev/xvdf")
    world.ec2.detach_by_hand(volume)
    world.ec2.attach_by_hand(volume, instance, "/dev/sdf")

    await asyncio.sleep(300)

    entry = await world.entry(volume, instance)
    assert (entry.device, entry.managed) == ("/dev/sdf", False)


async def test_a_surprise_counts_only_if_describe_volumes_confirms_it(start):
    world = await start(reconcile_interval=5)
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    await world.attach(volume, instance)
    world.ec2.lag_reads(100, at_least=100, action="DescribeInstances")

    await asyncio.sleep(90)

    assert (await world.entry(volume, instance)).managed
    assert not [each for each in world.events() if each.kind == "drift"]


async def test_a_lag_beyond_settle_time_is_corrected_in_the_end(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    await world.mapping(instance)
    world.ec2.lag_reads(40, at_least=40)

    assert (await refusal(world.attach(volume, instance))).code == "attach_failed"
    await asyncio.sleep(120)

    assert (await world.entry(volume, instance)).device == world.truth(volume, instance)[1]


async def test_a_listing_that_fails_half_way_proves_nothing_absent(start):
    world = await start(reconcile_interval=86400)
    instances = [world.ec2.add_instance() for _ in range(6)]
    before = await asyncio.gather(*map(world.mapping, instances))
    world.ec2.page_limit = 2
    world.ec2.let_through("DescribeInstances")
    world.ec2.fail_before("DescribeInstances", times=4)  # the filter once, and then the ids

    assert (await refusal(world.service.reconciler.sweep())).code == "unavailable"
    assert await asyncio.gather(*map(world.mapping, instances)) == before


async def test_a_sweep_is_batched_and_writes_nothing_where_nothing_changed(start):
    world = await start(instance_tags={"fleet": "db"}, reconcile_interval=86400)
    tagged = [world.ec2.add_instance(tags={"fleet": "db"}) for _ in range(450)]
    mentioned, _stranger = world.ec2.add_instance(), world.ec2.add_instance()
    await world.mapping(mentioned)
    await world.service.reconciler.sweep()
    calls, writes = len(world.ec2.calls), []
    world.on_write = lambda *each: writes.append(each)

    assert await world.service.reconciler.sweep() == (451, [])
    assert (len(world.ec2.calls) - calls, writes) == (4, [])

    world.ec2.chances = {"short_page": 0.5, "empty_page": 0.3}
    world.ec2.attach_by_hand(volume := world.ec2.add_volume(), tagged[-1])
    _, [drift] = await world.service.reconciler.sweep()
    assert drift.volume_id == volume


async def test_an_instance_is_tracked_until_it_is_terminated_and_gone(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    await world.attach(volume, instance)
    world.ec2.terminate(instance)
    await asyncio.sleep(200)
    mapping = await world.mapping(instance)
    assert (mapping.instance_state, mapping.devices) == ("terminated", [])

    world.ec2.vanish(instance)
    await asyncio.sleep(200)

    assert (await refusal(world.mapping(instance))).code == "instance_not_found"
    assert world.records() == []


async def test_a_letter_freed_by_hand_is_usable_before_the_next_sweep(start):
    world = await start(reconcile_interval=86400)
    instance, gone, wanted = (
        world.ec2.add_instance(),
        world.ec2.add_volume(),
        world.ec2.add_volume(),
    )
    await world.attach(gone, instance, device="f")
    await asyncio.sleep(20)
    world.ec2.detach_by_hand(gone)

    assert (await world.attach(wanted, instance, device="f")).letter == "f"


async def test_names_that_others_made_are_listed_as_they_are(start):
    world = await start()
    instance = world.ec2.add_instance()
    for device in ("/dev/sdf", "/dev/xvdf", "/dev/odd0n1"):
        world.ec2.add_volume(on=instance, device=device)

    letters = [each.letter for each in (await world.mapping(instance)).devices]

    assert letters == ["a", "f", "f", None]


async def test_history_and_ended_records_are_dropped_in_time(start):
    world = await start(event_retention="1h", max_events=5, reconcile_interval=86400)
    instance, ended, revoked = (
        world.ec2.add_instance(),
        world.ec2.add_volume(),
        world.ec2.add_volume(),
    )
    for volume, force in ((ended, False), (revoked, True)):
        await world.attach(volume, instance)
        await world.detach(volume, instance, force=force)

    await asyncio.sleep(61)
    assert len(world.events()) == 5
    world.replica.kill()
    await asyncio.sleep(86400)
    await world.start()
    await asyncio.sleep(1)

    assert [each.kind for each in world.events()] == ["database_behind"]
    assert [each.volume_id for each in world.records()] == [revoked]
