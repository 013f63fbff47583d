"""A dataset changes instance whole, and only for a claim that still stands."""

import asyncio

import pytest

from tests.support.claims import claim, follow, instances, of_a_broker, release
from tests.support.jobs import OTHER_ZONE
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)
DISKS = ("log", "index")


async def broker_with_a_set(world):
    [broker] = instances(world, 1)
    return broker, [(await of_a_broker(world, broker, each)).volume_id for each in DISKS]


async def test_a_takeover_attaches_nothing_until_the_whole_set_has_left(begin):
    world, _ = await begin()
    broker, (log, index) = await broker_with_a_set(world)
    [successor] = instances(world, 1)
    world.ec2.set_times(index, detach=60)
    world.ec2.stop(broker)

    taking = asyncio.create_task(of_a_broker(world, successor, "log", takeover=True))
    await world.until(lambda: world.truth(log, successor))

    assert not world.truth(index, broker)
    assert (await taking).volume_id == log


@pytest.mark.parametrize("queue", [False, True])
async def test_a_holder_that_comes_back_first_gets_its_whole_set_again(begin, queue):
    world, _ = await begin()
    broker, volumes = await broker_with_a_set(world)
    [successor] = instances(world, 1)
    world.ec2.stop(broker)
    world.ec2.let_through("DetachVolume")
    world.ec2.throttle("DetachVolume", times=6)

    asked = (
        of_a_broker(world, successor, each, takeover=True, queue=queue, wait=120) for each in DISKS
    )
    taking = asyncio.gather(*asked, return_exceptions=True)
    await world.until(lambda: len(world.ec2.data_volumes(broker)) == 1)
    world.ec2.start(broker)

    assert all(each.queued if queue else each.code == "no_volume_free" for each in await taking)
    assert not world.ec2.data_volumes(successor)
    assert [(await of_a_broker(world, broker, each)).volume_id for each in DISKS] == volumes


@pytest.mark.parametrize("has_begun", [False, True])
async def test_a_release_ends_a_move_unless_ec2_has_heard_of_it(begin, has_begun):
    world, jobs = await begin(follow_zone=True)
    [holder], [successor] = instances(world, 1), instances(world, 1, zone=OTHER_ZONE)
    volume = (await claim(world, holder)).volume_id
    await release(world, holder)
    if not has_begun:
        world.ec2.throttle("CreateSnapshot", times=5)
    job_id = (await claim(world, successor, wait=1)).job_id
    await world.until(lambda: world.sent("CreateSnapshot"))

    await release(world, successor)
    await asyncio.sleep(900)

    [job] = (each for each in jobs.all() if each.id == job_id)
    assert job.state == ("done" if has_begun else "failed")
    assert (world.ec2.made_volumes() == [volume]) != has_begun
    assert not world.ec2.data_volumes(successor)


async def test_a_problem_that_a_job_caused_names_the_job(begin):
    world, jobs = await begin()
    [instance] = instances(world, 1)
    world.ec2.refuse("CreateVolume", "UnauthorizedOperation")

    error = await refusal(claim(world, instance))

    assert [error.job_id] == [each.id for each in jobs.all()]


async def test_a_takeover_detaches_nothing_for_a_move_that_its_class_has_no_room_for(begin):
    world, _ = await begin(follow_zone=True, max_volumes=1)
    [holder], [successor] = instances(world, 1), instances(world, 1, zone=OTHER_ZONE)
    volume = (await claim(world, holder)).volume_id
    world.ec2.stop(holder)

    error = await refusal(claim(world, successor, takeover=True))

    assert error.code == "class_full" and world.truth(volume, holder)


async def test_a_queued_takeover_that_ec2_refuses_says_why_and_rests_between_tries(begin):
    world, _ = await begin()
    broker, _ = await broker_with_a_set(world)
    [successor] = instances(world, 1)
    world.ec2.stop(broker)
    world.ec2.refuse("DetachVolume", "UnauthorizedOperation", times=10_000)

    await of_a_broker(world, successor, "log", takeover=True, queue=True, wait=1)
    await world.until(lambda: world.sent("DetachVolume"))
    await asyncio.sleep(3)
    answer = await follow(world, successor, "log")
    await asyncio.sleep(100)

    assert answer.queued and "UnauthorizedOperation" in answer.waiting_for
    assert len(world.sent("DetachVolume")) <= 2 * 110 / (2 * world.settings.settle_time) + 2
