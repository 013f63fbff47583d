"""It deletes only what it made, only while that is detached, and only as asked."""

import asyncio

import pytest

from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)


@pytest.mark.parametrize("fault", ["let_through", "lose_call", "lose_reply", "fail_after"])
async def test_its_own_volume_is_deleted_even_just_after_it_was_made(begin, fault):
    world, jobs = await begin(max_volumes=1)
    world.ec2.lag_reads(9)
    getattr(world.ec2, fault)("DeleteVolume")
    volume = (await jobs.create()).volume_id

    assert (await jobs.delete(volume)).state == "done"

    assert world.ec2.made_volumes() == []
    [event] = [each for each in world.events(volume_id=volume) if each.kind == "volume_deleted"]
    assert (event.actor, event.reason) == ("on-call", "a drill")


async def test_an_admin_deletes_what_has_the_tag_of_a_job_even_after_a_lost_database(begin):
    world, jobs = await begin()
    ours, others = await jobs.settled_volume(), world.ec2.add_volume(tags={"role": "primary"})
    await world.lose_database()

    assert (await refusal(jobs.delete(others))).code == "not_ours"
    assert world.sent("DeleteVolume") == []
    assert (await jobs.delete(ours)).state == "done" and world.ec2.made_volumes() == []


@pytest.mark.parametrize("change", ["attached", "untagged"])
async def test_the_guards_are_checked_again_just_before_the_call(begin, change):
    world, jobs = await begin()
    volume = await jobs.settled_volume()
    await world.ask(lambda it: it.fleet.pause("on-call", None))
    job = await jobs.delete(volume, wait=20)
    if change == "attached":
        world.ec2.attach_by_hand(volume, world.ec2.add_instance())
    else:
        world.ec2.set_tags(volume, {})
    await asyncio.sleep(20)

    await world.ask(lambda it: it.fleet.resume("on-call"))

    code = "volume_in_use" if change == "attached" else "not_ours"
    assert (await jobs.ended(job)).error.code == code and world.sent("DeleteVolume") == []


@pytest.mark.slow
async def test_nothing_attaches_a_volume_while_an_unanswered_delete_may_land(begin):
    world, jobs = await begin()
    volume, instance = await jobs.settled_volume(), world.ec2.add_instance()
    world.ec2.land_late("DeleteVolume", 300)
    world.ec2.refuse("DeleteVolume", "UnauthorizedOperation", times=100)

    job = await jobs.delete(volume, wait=120)

    assert (await refusal(world.attach(volume, instance))).code == "volume_busy"
    assert (await jobs.ended(job)).state == "done" and world.sent("AttachVolume") == []


async def test_a_delete_waits_for_an_attach_that_may_still_land(begin):
    world, jobs = await begin()
    volume, instance = await jobs.settled_volume(), world.ec2.add_instance()
    world.ec2.land_late("AttachVolume", 200)
    await world.attach(volume, instance, wait=2)
    assert (await refusal(jobs.delete(volume))).code == "volume_in_use"
    await world.detach(volume, instance)

    job = await jobs.delete(volume, wait=60)

    assert "may still land" in job.waiting_for and world.sent("DeleteVolume") == []
    assert (await jobs.ended(job)).state == "done"


async def test_only_snapshots_with_the_tag_of_a_job_are_deleted(begin):
    world, jobs = await begin()
    volume = world.ec2.add_volume()
    [ours], others = (await jobs.snapshot(volume)).snapshot_ids, world.ec2.add_snapshot(volume)
    await world.lose_database()

    assert (await refusal(jobs.delete_snapshot(others))).code == "not_ours"
    assert (await refusal(jobs.delete_snapshot("snap-00000000"))).code == "snapshot_not_found"
    assert (await jobs.delete_snapshot(ours)).state == "done"
    assert [each.id for each in world.ec2.snapshots()] == [others]


async def test_a_short_wait_is_not_told_that_the_service_is_busy_while_reads_may_lag(begin):
    world, jobs = await begin()
    volume = (await jobs.create()).volume_id
    world.ec2.delete_volume(volume)

    assert (await jobs.delete(volume, wait=0)).state == "running"
