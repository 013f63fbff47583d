"""A volume that its agent reports as filling up grows, within its class's limits and EC2's."""

import asyncio

import pytest

from attachsvc import wire
from attachsvc.service.store.dataset import known_volumes
from tests.support.jobs import GROUP, IN_DB

pytestmark = pytest.mark.looptime(noop_cycles=0)
OF_CLASS = IN_DB | {"attachsvc:class": "db"}


async def report(world, instance, volume, gib, percent, **more):
    size = int(gib * 2**30 * 0.97)  # a filesystem is a little smaller than its volume
    line = wire.ReportedMount(
        workload="db",
        path="/srv/db",
        volume_id=volume,
        state="mounted",
        size_bytes=size,
        used_bytes=size * percent // 100,
        **more,
    )
    await world.report(instance, volume, mounts=[line])
    await asyncio.sleep(20)


def attached(world, size=10, tags=OF_CLASS, group="db"):
    instance = world.ec2.add_instance(tags={GROUP: group})
    return instance, world.ec2.add_volume(on=instance, size=size, tags=tags)


def blocks(world):
    return [each.growth_block for each in world.transact(known_volumes.growth_blocked, write=False)]


async def test_it_grows_by_half_once_for_each_filling_and_stops_at_the_ceiling(begin):
    world, jobs = await begin(grow_at=85, max_size="20GiB")
    world.ec2.optimize_seconds = 0
    world.ec2.lag_reads(9)
    instance, volume = attached(world)
    sizes = []

    for gib, percent in ((10, 84), (10, 90), (10, 99), (15, 60), (15, 90), (20, 90), (20, 96)):
        await report(world, instance, volume, gib, percent)
        sizes.append(world.ec2.volume(volume).size)

    assert sizes == [10, 15, 15, 15, 20, 20, 20] and len(world.sent("ModifyVolume")) == 2
    assert jobs.all()[0].reason == "it is 90% full, and its class grows at 85%"
    [told] = [each.detail for each in world.events() if each.kind == "growth_blocked"]
    assert "max_size" in told and [each.until for each in blocks(world)] == [None]


async def test_it_waits_for_ec2s_daily_limit_and_says_until_when(begin):
    world, jobs = await begin(grow_at=85, max_size="1TiB")
    world.ec2.optimize_seconds = 0
    instance, volume = attached(world)

    for gib in (10, 15, 23, 35, 53, 53, 53):
        await report(world, instance, volume, gib, 90)

    [block] = blocks(world)
    assert "the next is possible at" in block.reason and 86000 < block.until - world.now() < 86400
    assert [each.state for each in jobs.all()] == ["done"] * 4 + ["failed"]


async def test_it_grows_once_ec2_has_optimized_the_last_change(begin):
    world, _ = await begin(grow_at=85, max_size="1TiB")
    world.ec2.optimize_seconds = 200
    instance, volume = attached(world)
    for gib in (10, 15):
        await report(world, instance, volume, gib, 90)
    assert "still optimizing" in blocks(world)[0].reason
    await asyncio.sleep(300)

    await report(world, instance, volume, 15, 90)

    assert (world.ec2.volume(volume).size, blocks(world)) == (23, [])


async def test_a_report_grows_only_the_instances_own_volume_of_its_groups_class(begin):
    world, jobs = await begin(grow_at=85, max_size="1TiB")
    (_, anothers), (instance, classless) = attached(world), attached(world, tags=IN_DB)
    stranger = attached(world, tags=OF_CLASS | {GROUP: "ci"}, group="ci")

    for pair in ((instance, anothers), (instance, classless), stranger):
        await report(world, *pair, 10, 99)

    assert jobs.all() == []


async def test_a_block_goes_once_there_is_room_and_the_next_filling_is_told_anew(begin):
    world, _ = await begin(grow_at=85, max_size="20GiB")
    instance, volume = attached(world, size=20)
    blocked = []

    for percent in (90, 91, 40, 90):
        await report(world, instance, volume, 20, percent)
        await asyncio.sleep(world.settings.reconcile_interval)
        blocked.append(len(blocks(world)))

    assert blocked == [1, 1, 0, 1]
    assert [each.kind for each in world.events()].count("growth_blocked") == 2


async def test_a_wait_for_ec2_outlasts_a_dip_in_usage_and_goes_when_it_is_over(begin):
    world, jobs = await begin(grow_at=85, max_size="1TiB")
    world.ec2.optimize_seconds = 3600
    instance, volume = attached(world)

    for gib, percent in ((10, 90), (15, 90), (15, 40), (15, 90), (15, 40)):
        await report(world, instance, volume, gib, percent)
        await asyncio.sleep(world.settings.reconcile_interval if percent == 40 else 0)

    assert [each.state for each in jobs.all()] == ["done", "failed"]
    await asyncio.sleep(300)
    assert blocks(world) == []


async def test_it_does_not_grow_before_the_job_that_makes_it_has_learned_its_id(begin):
    world, jobs = await begin(grow_at=85, max_size="20GiB")
    instance = world.ec2.add_instance(tags=IN_DB)
    world.ec2.create_seconds = 0
    world.ec2.lose_reply("CreateVolume")
    job = await jobs.create(wait=0)
    [volume] = await world.until(world.ec2.made_volumes)
    world.ec2.attach_by_hand(volume, instance, "/dev/sdf", seconds=0)
    await world.mapping(instance, fresh=True)

    await report(world, instance, volume, 10, 90)

    assert (await jobs.ended(job)).state == "done" and len(jobs.all()) == 1
    await report(world, instance, volume, 10, 91)
    assert world.ec2.volume(volume).size == 15


async def test_it_does_not_grow_for_a_filesystem_that_would_gain_nothing(begin):
    world, _ = await begin(grow_at=85, max_size="20GiB")
    instance, volume = attached(world)

    await report(world, instance, volume, 9, 95, growable=False)
    assert not world.sent("ModifyVolume")

    await report(world, instance, volume, 9, 95)
    assert world.ec2.volume(volume).size == 15
