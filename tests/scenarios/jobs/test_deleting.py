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


async def test_a_volume_with_copied_tags_is_not_ours_nor_is_any_after_a_lost_database(begin):
    world, jobs = await begin()
    ours = await jobs.settled_volume()
    lookalike = world.ec2.add_volume(tags=world.ec2.volume(ours).tags)

    assert (await refusal(jobs.delete(lookalike))).code == "not_ours"
    await world.lose_database()
    assert (await refusal(jobs.delete(ours))).code == "not_ours"
    assert world.sent("DeleteVolume") == []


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


async def test_only_its_own_snapshots_are_deleted(begin):
    world, jobs = await begin()
    volume = world.ec2.add_volume()
    [ours] = (await jobs.snapshot(volume)).snapshot_ids
    lookalike = world.ec2.add_snapshot(volume, tags=world.ec2.snapshot(ours).tags)

    assert (await refusal(jobs.delete_snapshot(lookalike))).code == "not_ours"
    assert (await refusal(jobs.delete_snapshot("snap-00000000"))).code == "snapshot_not_found"
    assert (await jobs.delete_snapshot(ours)).state == "done"
    assert [each.id for each in world.ec2.snapshots()] == [lookalike]


async def test_a_class_deletes_what_a_move_left_once_its_time_has_passed(begin):
    world, jobs = await begin(delete_replaced_after="10min")
    old = await jobs.settled_volume()
    new = (await jobs.move(old)).volume_id

    await asyncio.sleep(590)
    assert world.ec2.made_volumes() == [old, new] and len(world.ec2.snapshots()) == 1
    await asyncio.sleep(200)

    assert world.ec2.made_volumes() == [new] and world.ec2.snapshots() == []
    assert [each.actor for each in jobs.all()[2:]] == ["attachsvc"] * 2


async def test_a_class_keeps_the_old_copy_if_the_live_one_is_lost(begin):
    world, jobs = await begin(delete_replaced_after="5min")
    old = await jobs.settled_volume()
    world.ec2.delete_volume((await jobs.move(old)).volume_id)

    await asyncio.sleep(600)

    assert world.ec2.made_volumes() == [old] and len(world.ec2.snapshots()) == 1
