"""A restore or a move leaves one live copy, with every write."""

import asyncio
import itertools

import pytest

from tests.support.jobs import IN_DB, OTHER_ZONE
from tests.support.replica import Killed
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)


def broker(ec2, **more):
    """The two volumes of one set."""
    tags = IN_DB | {"broker": "0", "attachsvc:set": "broker"}
    return [ec2.add_volume(tags=tags | {"disk": disk}, **more) for disk in ("data", "log")]


async def test_a_move_replaces_the_volume_with_its_like_and_keeps_the_old_one(begin):
    world, jobs = await begin()
    ec2, tags = world.ec2, IN_DB | {"role": "primary"}
    old = ec2.add_volume(tags=tags | {"aws:cloudformation:stack": "db"}, size=50, encrypted=True)
    here, there = ec2.add_instance(), ec2.add_instance(zone=OTHER_ZONE)

    job = await jobs.move(old, wait=0)
    assert (await refusal(world.attach(old, here))).code == "volume_busy"
    assert (await refusal(jobs.change(old, size_gib=60))).code == "volume_busy"
    job = await jobs.ended(job)

    new = ec2.volume(job.volume_id)
    assert (new.zone, new.size, new.encrypted, [new.snapshot]) == (
        OTHER_ZONE,
        50,
        True,
        job.snapshot_ids,
    )
    assert new.tags.items() >= (tags | {"attachsvc:replaces": old}).items()
    assert job.replacements == {old: new.id}
    assert (await world.ask(lambda it: it.volumes.get(old))).replaced_by == new.id
    assert (await refusal(world.attach(old, here))).code == "replaced"
    assert (await refusal(jobs.move(old))).code == "replaced"
    assert (await world.attach(new.id, there)).state == "attached"
    assert (await world.attach(old, here, restore=True)).state == "attached"


async def test_an_attached_volume_is_neither_moved_nor_replaced(begin):
    world, jobs = await begin()
    volume = world.ec2.add_volume(on=world.ec2.add_instance(state="stopped"))
    snapshot = world.ec2.add_snapshot(volume)

    for request in (jobs.move(volume), jobs.create(replaces=volume, snapshot_id=snapshot)):
        assert (await refusal(request)).code == "volume_in_use"
    assert jobs.all() == []


@pytest.mark.slow
async def test_a_move_just_after_a_detach_outlasts_the_lagging_reads(begin):
    world, jobs = await begin()
    volume, instance = world.ec2.add_volume(), world.ec2.add_instance()
    world.ec2.lag_reads(9)
    await world.attach(volume, instance)
    await world.detach(volume, instance)

    assert (await jobs.move(volume)).state == "done"


@pytest.mark.parametrize("after", ["CreateSnapshot", "CreateVolume"])
async def test_a_move_is_undone_if_someone_attaches_the_old_volume_meanwhile(begin, after):
    world, jobs = await begin()
    volume, instance = world.ec2.add_volume(), world.ec2.add_instance()
    world.ec2.lose_reply(after)
    job = await jobs.move(volume, wait=0)
    await world.until(lambda: world.sent(after))

    world.ec2.attach_by_hand(volume, instance)

    assert (await jobs.ended(job)).error.code == "volume_in_use"
    assert world.ec2.made_volumes() == world.ec2.snapshots() == []
    assert (await world.attach(volume, instance)).state == "attached"


@pytest.mark.slow
async def test_a_kill_at_any_write_of_a_sets_move_moves_it_once_and_whole(begin):
    for fatal in itertools.count():
        world, jobs = await begin()
        world.ec2.lag_reads(8)
        world.ec2.snapshot_seconds, (data, log) = 5, broker(world.ec2)
        writes = itertools.count()
        world.on_write = lambda replica, _, n=writes, at=fatal: next(n) == at and replica.kill()
        while True:
            try:
                job = await (jobs.ended(jobs.all()[0]) if jobs.all() else jobs.move(data))
                break
            except Killed:
                await world.start()

        assert job.replacements == dict(zip((data, log), world.ec2.made_volumes(), strict=True))
        assert len(world.ec2.snapshots()) == 2
        survived = len(world.replicas) == 1
        await world.close()
        if survived:
            break
    assert fatal > 20


async def test_a_set_whose_second_copy_fails_stays_whole_where_it_was(begin):
    world, jobs = await begin()
    data, log = broker(world.ec2)
    world.ec2.let_through("CreateVolume")
    world.ec2.refuse("CreateVolume", "InvalidParameterValue")

    assert (await refusal(jobs.move(data))).code == "create_failed"

    assert world.ec2.made_volumes() == world.ec2.snapshots() == []
    instance = world.ec2.add_instance()
    assert [(await world.attach(each, instance)).state for each in (data, log)] == ["attached"] * 2


async def test_a_copy_that_cannot_be_deleted_is_named_and_never_goes_live(begin):
    world, jobs = await begin()
    data, _ = broker(world.ec2)
    world.ec2.let_through("CreateVolume")
    world.ec2.refuse("CreateVolume", "InvalidParameterValue")
    world.ec2.denied.add("DeleteVolume")

    error = await refusal(jobs.move(data))
    await asyncio.sleep(130)

    [copy] = world.ec2.made_volumes()
    assert f"{copy} is left behind" in error.detail
    there = world.ec2.add_instance(zone=OTHER_ZONE)
    assert (await refusal(world.attach(copy, there))).code == "replaced"
    assert (await world.attach(data, world.ec2.add_instance())).state == "attached"


@pytest.mark.slow
async def test_a_set_is_restored_whole_or_not_at_all(begin):
    world, jobs = await begin()
    instance = world.ec2.add_instance()
    data, log = broker(world.ec2, on=instance)
    together = (await jobs.snapshot(data, log)).snapshot_ids
    [alone] = (await jobs.snapshot(data)).snapshot_ids
    await world.detach(data, instance)
    error = await refusal(jobs.create(replaces=data, snapshot_id=together[0]))
    assert error.code == "volume_in_use" and log in error.detail
    await world.detach(log, instance)
    assert (await refusal(jobs.create(replaces=data, snapshot_id=alone))).code == "set_incomplete"
    moved = (await jobs.move(data)).replacements

    job = await jobs.create(replaces=moved[log], snapshot_id=together[1])

    restored = [world.ec2.volume(job.replacements[moved[each]]) for each in (data, log)]
    assert [(each.snapshot, each.zone) for each in restored] == [(e, OTHER_ZONE) for e in together]


async def test_scheduled_snapshots_restore_a_set_only_if_they_were_taken_at_one_moment(begin):
    world, jobs = await begin()
    ec2, now = world.ec2, world.now()
    volumes = list((await jobs.move(broker(ec2)[0])).replacements.values())

    def scheduled(*moments):
        """With the tags of their volumes, which name the one job that moved both."""
        pairs = zip(volumes, moments, strict=True)
        return [ec2.add_snapshot(e, tags=ec2.volume(e).tags, started_at=at) for e, at in pairs]

    apart, together = scheduled(now - 90, now - 80), scheduled(now - 70, now - 70)
    error = await refusal(jobs.create(replaces=volumes[0], snapshot_id=apart[0]))
    job = await jobs.create(replaces=volumes[0], snapshot_id=together[0])

    assert error.code == "set_incomplete"
    assert [ec2.volume(job.replacements[each]).snapshot for each in volumes] == together
    again = await jobs.create(replaces=job.volume_id, snapshot_id=together[0])
    assert [ec2.volume(each).snapshot for each in again.replacements.values()] == together


async def test_a_lost_volume_of_its_own_is_restored_with_its_tags(begin):
    world, jobs = await begin(type="io2", iops=4000)
    lost = await jobs.settled_volume(tags={"role": "primary"})
    [snapshot] = (await jobs.snapshot(lost)).snapshot_ids
    world.ec2.delete_volume(lost)

    new = world.ec2.volume((await jobs.create(replaces=lost, snapshot_id=snapshot)).volume_id)

    assert (new.snapshot, new.tags["role"], new.size) == (snapshot, "primary", 10)
    assert world.sent("CreateVolume")[-1].params["Iops"] == 4000


async def test_the_tags_tell_the_live_copy_after_a_lost_database_and_a_deleted_link(begin):
    world, jobs = await begin()
    first = await jobs.settled_volume()
    second = (await jobs.move(first)).volume_id
    third = (await jobs.move(second, "us-east-1a")).volume_id
    await jobs.delete(second)

    await world.lose_database()
    await asyncio.sleep(5)

    instance = world.ec2.add_instance()
    assert (await refusal(world.attach(first, instance))).code == "replaced"
    assert (await world.attach(third, instance)).state == "attached"
