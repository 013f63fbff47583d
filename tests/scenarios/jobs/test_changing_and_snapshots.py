"""Modifications and snapshots, neither of which has an idempotency token."""

import asyncio

import pytest

from attachsvc.service.control.requests.jobs import accepting
from attachsvc.service.store.job import jobs as stored_jobs
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)
UNANSWERED = ["lose_call", "lose_reply", "fail_after"]


@pytest.mark.parametrize("fault", ["let_through", *UNANSWERED])
async def test_a_change_is_made_once_and_done_only_when_usable(begin, fault):
    world, jobs = await begin()
    volume = world.ec2.add_volume()
    world.ec2.lag_reads(9)
    getattr(world.ec2, fault)("ModifyVolume")

    await jobs.change(volume, size_gib=20)

    assert (world.ec2.modification(volume).state, world.ec2.volume(volume).size) == (
        "optimizing",
        20,
    )
    assert len(world.sent("ModifyVolume")) == 1 + (fault == "lose_call")


async def test_a_change_that_is_needless_or_impossible_costs_no_call(begin):
    world, jobs = await begin(max_size="30GiB")
    volume = world.ec2.add_volume(size=20, tags={"attachsvc:class": "db"})

    assert (await jobs.change(volume, size_gib=20, type="gp3")).state == "done"
    assert (
        "cannot make a volume smaller" in (await refusal(jobs.change(volume, size_gib=19))).detail
    )
    assert (await refusal(jobs.change(volume, size_gib=31))).code == "class_full"
    world.ec2.modify_by_hand(volume, Size=21)
    assert "still optimizing" in (await refusal(jobs.change(volume, size_gib=25))).detail
    assert world.sent("ModifyVolume") == []


async def test_a_change_of_type_keeps_the_volumes_speed(begin):
    world, jobs = await begin()
    world.ec2.optimize_seconds = 0
    volume = world.ec2.add_volume(size=2000)
    world.ec2.modify_by_hand(volume, VolumeType="gp2")

    await jobs.change(volume, type="gp3")

    changed = world.ec2.volume(volume)
    assert (changed.type, changed.iops, changed.throughput) == ("gp3", 6000, 250)


@pytest.mark.slow
async def test_the_fifth_change_of_a_day_says_when_the_next_is_possible(begin):
    world, jobs = await begin()
    world.ec2.optimize_seconds, volume = 0, world.ec2.add_volume()
    for size in (10, 11, 12, 13):
        await jobs.change(volume, size_gib=size)

    error = await refusal(jobs.change(volume, size_gib=14))

    assert "the next is possible at 2027-01-16 08:00 UTC" in error.detail


@pytest.mark.parametrize("fault", ["let_through", *UNANSWERED])
@pytest.mark.slow
async def test_several_volumes_are_taken_at_one_moment_and_no_others(begin, fault):
    world, jobs = await begin()
    ec2 = world.ec2
    instance = ec2.add_instance()
    data, log, _ = (ec2.add_volume(on=instance) for _ in range(3))
    ec2.lag_reads(9)
    getattr(ec2, fault)("CreateSnapshots")

    job = await jobs.snapshot(log, data, tags={"why": "upgrade"})

    taken = [ec2.snapshot(each) for each in job.snapshot_ids]
    assert [(e.volume, e.state, e.tags["why"]) for e in taken] == [
        (each, "completed", "upgrade") for each in (log, data)
    ]
    assert len(ec2.snapshots()) == 2 and taken[0].started_at == taken[1].started_at


async def test_volumes_of_different_instances_are_not_snapshotted_together(begin):
    world, jobs = await begin()
    volumes = [world.ec2.add_volume(on=world.ec2.add_instance()) for _ in range(2)]

    error = await refusal(jobs.snapshot(*volumes))

    assert "one instance" in error.detail and world.ec2.snapshots() == []


async def test_a_second_snapshot_waits_out_ec2s_gap_but_not_the_first(begin):
    world, jobs = await begin()
    world.ec2.snapshot_seconds, volume = 200, world.ec2.add_volume()
    first = await jobs.snapshot(volume, wait=2)

    second = await jobs.snapshot(volume, wait=40)

    assert first.state == second.state == "running" and len(world.ec2.snapshots()) == 2


async def test_a_snapshot_that_ends_in_error_fails_its_job(begin):
    world, jobs = await begin()
    world.ec2.spoil_snapshot()

    error = await refusal(jobs.snapshot(world.ec2.add_volume()))

    assert error.code == "snapshot_failed" and world.ec2.snapshots()[0].id in error.detail


@pytest.mark.slow
async def test_a_snapshot_that_is_pending_for_an_hour_costs_at_most_200_describes(begin):
    world, jobs = await begin({"reconcile_interval": 86400})
    world.ec2.snapshot_seconds, volume = 3600, world.ec2.add_volume()
    await asyncio.sleep(1)
    before = len(world.sent("Describe"))

    job = await jobs.snapshot(volume, wait=3700)

    assert job.state == "done" and len(world.sent("Describe")) - before <= 200


async def test_without_the_permission_to_read_snapshots_none_is_taken_and_all_else_is_well(begin):
    world, jobs = await begin()
    world.ec2.denied.add("DescribeSnapshots")

    job = await jobs.snapshot(world.ec2.add_volume(), wait=5)

    assert "ec2:DescribeSnapshots" in job.waiting_for and world.ec2.snapshots() == []
    assert (await world.ask(lambda it: it.fleet.status())).ec2_problem is None


async def test_a_clock_that_a_reboot_puts_forward_does_not_cut_the_wait_for_a_snapshot(begin):
    world, jobs = await begin()
    world.ec2.lag_reads(9, at_least=9)
    world.ec2.fail_after("CreateSnapshot")
    job = await jobs.snapshot(world.ec2.add_volume(), wait=2)

    world.replica.kill()
    world.reboot()
    world.step_clock("host", 3600)
    await world.start()

    assert (await jobs.ended(job)).state == "done" and len(world.sent("CreateSnapshot")) == 1


async def test_a_key_that_joined_a_running_job_still_gives_it_after_its_end(begin):
    world, jobs = await begin()
    volume = world.ec2.add_volume()
    job = await jobs.snapshot(volume, key="first", wait=0)
    assert (await jobs.snapshot(volume, key="second", wait=0)).id == job.id
    await jobs.ended(job)

    for key in ("first", "second"):
        assert (await jobs.snapshot(volume, key=key)).id == job.id
    assert (await refusal(jobs.create(key="second"))).code == "invalid_request"
    assert len(world.ec2.snapshots()) == 1


async def test_a_job_takes_only_so_many_keys_and_they_go_when_it_is_pruned(begin, monkeypatch):
    monkeypatch.setattr(accepting, "MOST_KEYS", 2)
    world, jobs = await begin()
    volume = world.ec2.add_volume()
    await world.ask(lambda it: it.fleet.pause("on-call", None))
    [job, *_] = [await jobs.snapshot(volume, key=key, wait=0) for key in ("a", "b", "a", None)]

    error = await refusal(jobs.snapshot(volume, key="c", wait=0))
    assert error.code == "volume_busy" and job.id in error.detail

    await world.ask(lambda it: it.fleet.resume("on-call"))
    await jobs.ended(job)
    world.transact(lambda tx: stored_jobs.prune(tx, tx.now + 1, 10))
    assert (await jobs.snapshot(volume, key="b")).id != job.id


@pytest.mark.parametrize("meanwhile", ["one leaves", "another comes"])
async def test_a_job_names_every_snapshot_that_its_late_call_took(begin, meanwhile):
    world, jobs = await begin()
    ec2, instance = world.ec2, world.ec2.add_instance()
    data, log = ec2.add_volume(on=instance), ec2.add_volume(on=instance)
    ec2.attach_seconds = ec2.detach_seconds = 0.1
    ec2.land_late("CreateSnapshots", 5)
    job = await jobs.snapshot(data, log, wait=1)
    if meanwhile == "one leaves":
        ec2.detach_by_hand(log)
    else:
        ec2.attach_by_hand(ec2.add_volume(), instance, "/dev/sdp")

    await asyncio.sleep(1200)

    job = await world.service.jobs.get(job.id, 0)
    assert job.state == ("failed" if meanwhile == "one leaves" else "done")
    assert set(job.snapshot_ids) == {each.id for each in ec2.snapshots()}
    assert len(job.snapshot_ids) == (1 if meanwhile == "one leaves" else 3)
