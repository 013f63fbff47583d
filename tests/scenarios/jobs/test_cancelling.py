"""A job that is cancelled ends, leaves what it found, and is not started again."""

import asyncio

import pytest

from attachsvc.common.access import Caller, Role
from tests.support.claims import claim, instances, of_a_broker, release
from tests.support.ec2sim import ZONE
from tests.support.jobs import IN_DB, OTHER_ZONE
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)


@pytest.mark.parametrize("after", [None, "CreateSnapshot", "CreateVolume"])
@pytest.mark.parametrize("reply", ["comes", "is lost"])
async def test_a_cancelled_move_leaves_only_its_original(begin, after, reply):
    world, jobs = await begin()
    volume, instance = world.ec2.add_volume(tags=IN_DB), world.ec2.add_instance()
    if after and reply == "is lost":
        world.ec2.lose_reply(after)
    job = await jobs.move(volume, wait=0)
    await world.until(lambda: not after or world.sent(after))

    ended = await jobs.cancel(job.id)

    assert (ended.state, ended.error.code) == ("failed", "cancelled")
    assert "a mistake" in ended.error.detail and await jobs.cancel(job.id) == ended
    assert world.ec2.made_volumes() == world.ec2.snapshots() == []
    assert (await world.attach(volume, instance)).state == "attached"


async def test_a_cancelled_creation_deletes_its_volume(begin):
    world, jobs = await begin()
    world.ec2.create_seconds = 20
    job = await jobs.create(wait=5)

    assert (await jobs.cancel(job.id)).error.code == "cancelled"
    assert world.sent("CreateVolume") and world.ec2.made_volumes() == []


async def test_a_cancelled_snapshot_and_change_say_what_ec2_goes_on_with(begin):
    world, jobs = await begin()
    volume = world.ec2.add_volume()
    world.ec2.lose_zone(ZONE)

    snapshot = await jobs.cancel((await jobs.snapshot(volume, wait=20)).id)
    change = await jobs.cancel((await jobs.change(volume, size_gib=30, wait=20)).id)

    assert "is kept" in snapshot.error.detail
    assert snapshot.snapshot_ids == [each.id for each in world.ec2.snapshots()]
    assert "carries it out all the same" in change.error.detail


async def test_a_move_into_a_lost_zone_ends_and_its_copy_never_counts(begin):
    world, jobs = await begin()
    [instance] = instances(world, 1)
    volume = (await claim(world, instance)).volume_id
    await release(world, instance)
    world.ec2.lose_zone(OTHER_ZONE)
    job = await jobs.move(volume, wait=200)

    ended = await jobs.cancel(job.id, wait=30)
    world.ec2.regain_zone(OTHER_ZONE)
    await asyncio.sleep(70)

    assert f"{job.volume_id} is left behind" in ended.error.detail
    assert (await claim(world, instance)).volume_id == volume


async def test_a_move_ends_soon_although_no_call_for_its_snapshot_is_answered(begin):
    world, jobs = await begin()
    for _ in range(20):
        world.ec2.fail_before("CreateSnapshot")
    job = await jobs.move(world.ec2.add_volume(), wait=40)

    assert "may yet appear" in (await jobs.cancel(job.id, wait=30)).error.detail


async def test_what_is_done_or_deleted_cannot_be_cancelled(begin):
    world, jobs = await begin()
    old = await jobs.settled_volume()
    restored = await jobs.restore(old, world.ec2.add_snapshot(old))
    world.ec2.lose_reply("DeleteVolume")
    deletion = await jobs.delete(old, wait=0)
    await world.until(lambda: world.sent("DeleteVolume"))

    too_late = [await refusal(jobs.cancel(each.id)) for each in (deletion, restored)]

    assert {each.code for each in too_late} == {"not_cancellable"}
    assert f"--from-volume {old}" in too_late[1].detail
    assert (await refusal(jobs.cancel("job-" + "0" * 17))).code == "job_not_found"


async def test_a_deletion_that_a_pause_holds_back_is_cancelled_by_an_admin_only(begin):
    world, jobs = await begin()
    volume = await jobs.settled_volume()
    await world.ask(lambda it: it.fleet.pause("on-call", None))
    job = await jobs.delete(volume, wait=5)

    operator = Caller("on-call", Role.OPERATOR, None, "token")
    assert (await refusal(jobs.cancel(job.id, caller=operator))).code == "forbidden"
    assert (await jobs.cancel(job.id)).error.code == "cancelled"
    await world.ask(lambda it: it.fleet.resume("on-call"))
    await asyncio.sleep(60)
    assert not world.sent("DeleteVolume")


async def test_no_claim_of_the_instance_starts_a_cancelled_move_again_until_released(begin):
    world, jobs = await begin(follow_zone=True, max_volumes=10)
    [old], [new] = instances(world, 1), instances(world, 1, zone=OTHER_ZONE)
    disks = ("data", "log")
    volumes = [(await of_a_broker(world, old, each)).volume_id for each in disks]
    for each in disks:
        await release(world, old, each)
    await asyncio.sleep(15)
    world.ec2.snapshot_seconds = 600
    job_id = (await of_a_broker(world, new, "data", wait=30, queue=True)).job_id
    await of_a_broker(world, new, "log", wait=1, queue=True)

    await jobs.cancel(job_id)
    await world.crash_and_restart()

    for _ in range(3):
        await asyncio.sleep(100)
        refused = [await refusal(of_a_broker(world, new, each, queue=True)) for each in disks]
        assert {(each.code, each.job_id) for each in refused} == {("cancelled", job_id)}
    assert [each.kind for each in jobs.all()].count("move") == 1
    assert [(await of_a_broker(world, old, each)).volume_id for each in disks] == volumes
    for each in disks:
        await release(world, old, each)
    await refusal(release(world, new, "data"))  # it has nothing to detach
    world.ec2.snapshot_seconds = 1
    assert (await of_a_broker(world, new, "data")).state == "attached"


async def test_a_claim_does_not_create_again_what_was_cancelled_but_takes_what_exists(begin):
    world, jobs = await begin()
    [instance], world.ec2.create_seconds = instances(world, 1), 20
    await jobs.cancel((await claim(world, instance, wait=5)).job_id)
    await asyncio.sleep(100)

    assert (await refusal(claim(world, instance))).code == "cancelled"
    volume = await jobs.settled_volume(tags={"role": "primary"})
    assert (await claim(world, instance)).volume_id == volume
