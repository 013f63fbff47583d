"""One zone is disrupted, which fails every read of instances but those by ids of other zones."""

import asyncio

import pytest

from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)

GOOD, BAD = "us-east-1a", "us-east-1b"


def pair_in(world, zone, **options):
    return world.ec2.add_volume(zone=zone), world.ec2.add_instance(zone=zone, **options)


def disrupt(world, how="503"):
    world.ec2.disrupted_zones, world.ec2.disruption = {BAD}, how


@pytest.mark.parametrize("how", ["503", "silent"])
async def test_healthy_zones_go_on_and_the_failed_one_waits(start, how):
    world = await start()
    world.ec2.attach_seconds = 2
    good, bad = pair_in(world, GOOD), pair_in(world, BAD)
    await asyncio.gather(world.mapping(good[1]), world.mapping(bad[1]))
    disrupt(world, how)
    await world.crash_and_restart()  # so that the zones have to come from the database

    waiting = asyncio.create_task(world.attach(*bad))
    assert (await world.attach(*good)).state == "attached"
    await asyncio.sleep(40)
    began = world.now()
    assert (await world.attach(world.ec2.add_volume(), good[1])).state == "attached"

    assert world.now() - began < 4
    assert BAD in (await world.get(*bad, wait=0)).waiting_for
    assert BAD in world.service.deps.observer.trouble
    assert world.truth(*bad) is None
    world.ec2.calm()
    assert (await waiting).state == "attached"
    await asyncio.sleep(15)
    assert world.service.deps.observer.trouble is None


async def test_new_instances_are_found_beside_unknown_ids_and_those_of_the_failed_zone(start):
    world = await start()
    disrupt(world)
    good = [pair_in(world, GOOD) for _ in range(5)]
    for each in [pair_in(world, BAD) for _ in range(10)]:
        await world.attach(*each, wait=0)

    unknown, *attached = await asyncio.gather(
        refusal(world.attach(world.ec2.add_volume(), "i-0123456789abcdef0")),
        *(world.attach(*each, wait=30) for each in good),
    )

    assert [each.state for each in attached] == ["attached"] * 5
    assert unknown.code == "instance_not_found"
    assert world.ec2.count("DescribeInstances", "RequestLimitExceeded") == 0


@pytest.mark.parametrize("how", ["503", "silent"])
@pytest.mark.parametrize("tags", [{}, {"fleet": "db"}])
@pytest.mark.slow
async def test_sweeps_follow_the_healthy_zones_and_call_the_failed_one_stale(start, how, tags):
    world = await start(instance_tags=tags)
    good, bad = pair_in(world, GOOD, tags=tags), pair_in(world, BAD, tags=tags)
    gone = world.ec2.add_instance(zone=GOOD, tags=tags, root=None)
    await asyncio.gather(world.attach(*good), world.attach(*bad), world.mapping(gone))
    await asyncio.sleep(20)
    disrupt(world, how)
    world.ec2.detach_by_hand(good[0])
    world.ec2.vanish(gone)

    await asyncio.sleep(300)

    assert not (await world.mapping(good[1])).stale
    assert await world.entry(*good) is None
    assert (await world.mapping(bad[1])).stale
    assert (await world.entry(*bad)).state == "attached"
    assert [each.instance_id for each in world.events() if "forgot" in each.kind] == [gone]
    failed = await refusal(world.ask(lambda it: it.reconciler.reconcile(None)))
    assert failed.code == "unavailable" and BAD in failed.detail
    world.ec2.calm()
    await asyncio.sleep(90)
    assert not (await world.mapping(bad[1])).stale
    assert "Filters" in world.sent("DescribeInstances")[-1].params


async def test_trouble_lasts_as_long_as_one_kind_of_read_fails_and_no_longer(start):
    world = await start(reconcile_interval=86400)
    volume, instance = pair_in(world, GOOD)
    world.ec2.denied = {"DescribeVolumes", "DescribeInstanceTypes"}

    await refusal(world.ask(lambda it: it.volumes.get(volume)))
    await world.mapping(instance)
    assert "DescribeVolumes" in (await world.ask(lambda it: it.fleet.status())).ec2_problem

    world.ec2.denied = {"DescribeInstanceTypes"}
    await asyncio.sleep(10)
    assert (await world.ask(lambda it: it.fleet.status())).ec2_problem is None


async def test_a_filter_that_is_refused_with_an_unknown_code_falls_back_too(start):
    world = await start()
    instance = world.ec2.add_instance()
    world.ec2.refuse("DescribeInstances", "ACodeOfTheFuture")

    assert (await world.mapping(instance)).instance_id == instance
    assert world.sent("DescribeInstances")[-1].params == {"InstanceIds": [instance]}
