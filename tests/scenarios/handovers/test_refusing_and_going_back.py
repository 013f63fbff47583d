"""A handover that cannot go through stops nothing, or else the holder gets its dataset back."""

import asyncio

import pytest

from tests.support.jobs import IN_DB, OTHER_ZONE
from tests.support.stand_ins import A_SET, TWO_DATASETS
from tests.support.world import refusal

pytestmark = [pytest.mark.slow, pytest.mark.looptime(noop_cycles=0)]


async def assert_refused_for(site, words):
    error = await refusal(site.hand_over())
    assert error.code == "no_successor" and words in error.detail, error.detail
    assert site.runs == [site.holder.run] and site.world.sent("DetachVolume") == []


async def test_without_a_successor_nothing_is_stopped(open_site):
    site = await open_site()
    await assert_refused_for(site, "start one with the same workload file")


async def test_a_successor_has_to_wait_for_all_of_the_workload(open_site):
    site = await open_site(TWO_DATASETS, count=2)
    await site.standby({"db": TWO_DATASETS["db"]})

    await assert_refused_for(site, f"no claim that could have {site.holder.mounted['index']}")


async def test_a_class_that_does_not_follow_keeps_its_zone(open_site):
    site = await open_site(follow_zone=False)
    await site.standby(zone=OTHER_ZONE)

    await assert_refused_for(site, f"it is in {OTHER_ZONE}")


async def test_an_instance_with_a_notice_is_no_successor(open_site):
    site = await open_site()
    (await site.standby()).notice = "the instance is going into a warm pool"

    await assert_refused_for(site, "warm pool")


async def test_an_instance_whose_agent_is_dead_is_no_successor(open_site):
    site = await open_site()
    (await site.standby()).kill()

    await assert_refused_for(site, "its agent does not answer")


async def test_a_claim_that_no_agent_stands_behind_is_no_successor(open_site):
    site = await open_site()
    instance = site.ec2.add_instance(tags=IN_DB)
    await site.world.claim("db", instance, {"disk": "db"}, unique=True, queue=True, wait=1)
    await site.world.mapping(instance)

    await assert_refused_for(site, "its agent does not report")


async def test_an_instance_without_a_free_slot_is_no_successor(open_site):
    site = await open_site()
    site.ec2.add_type("t.full", 1)
    await site.standby(type="t.full")

    await assert_refused_for(site, "room for 0 more volumes")


async def test_a_volume_that_both_mount_by_its_id_is_not_left_behind(open_site):
    site = await open_site()
    by_id, standby = site.ec2.add_volume(tags=IN_DB), await site.standby()
    await site.world.attach(by_id, site.holder.instance)
    site.holder.other_mounts = standby.other_mounts = [by_id]
    await asyncio.sleep(61)

    await assert_refused_for(site, f"it also needs {by_id}")


async def test_a_class_that_is_too_full_for_the_move_stops_nothing(open_site):
    site = await open_site(max_volumes=1)
    await site.standby(zone=OTHER_ZONE)

    assert (await refusal(site.hand_over())).code in ("class_full", "no_successor")
    assert site.runs == [site.holder.run] and site.ec2.snapshots() == []


async def test_the_successor_is_checked_again_after_the_early_snapshot(open_site):
    site = await open_site()
    successor, site.ec2.snapshot_seconds = await site.standby(zone=OTHER_ZONE), 600
    job = await site.hand_over(wait=300)

    successor.give_notice()

    assert (await site.jobs.ended(job)).error.code == "no_successor"
    assert site.runs == [site.holder.run] and site.ec2.snapshots() == []


@pytest.mark.parametrize("dies", ["before", "while stopping"])
async def test_a_silent_holder_fails_the_job_and_is_never_stopped_for_it_later(open_site, dies):
    site = await open_site()
    await site.standby()
    site.holder.stop_seconds = 100
    if dies == "before":
        site.holder.kill()
    job = await site.hand_over(wait=5)
    site.holder.kill()

    error = (await site.jobs.ended(job)).error
    assert error.code == "release_failed" and "is silent" in error.detail
    assert f"stop-instances --force --instance-ids {site.holder.instance}" in error.detail

    site.holder.start()
    await site.assert_rests_with(site.holder)
    assert len(site.runs) == 1


async def test_a_holder_whose_agent_takes_no_requests_keeps_its_workload(open_site):
    site = await open_site()
    await site.standby()
    site.holder.kill()
    site.holder.takes_requests = False
    site.holder.start()
    await asyncio.sleep(1)

    assert "no agent that takes requests" in (await refusal(site.hand_over())).detail


async def test_a_stop_that_fails_fails_the_job_and_holds_up_no_later_release(open_site):
    site = await open_site()
    standby, site.holder.stop_fails = await site.standby(), True

    error = await refusal(site.hand_over())

    assert error.code == "release_failed" and "the stop hook exited with 1" in error.detail
    assert site.world.sent("DetachVolume") == []
    site.holder.stop_fails = False
    site.holder.give_notice()
    await site.world.until(lambda: standby.run, within=30)


@pytest.mark.parametrize("what", ["pause", "notice", "cancel"])
async def test_what_happens_while_the_program_stops_leaves_it_with_the_holder(open_site, what):
    site = await open_site()
    successor, site.holder.stop_seconds = await site.standby(), 30
    job = await site.hand_over(wait=10)

    if what == "pause":
        await site.world.ask(lambda it: it.fleet.pause("on-call", None))
    elif what == "notice":
        successor.give_notice()
    else:
        await site.cancel(job)

    await site.world.until(lambda: len(site.runs) == 2)
    await site.assert_rests_with(site.holder)
    assert (await site.jobs.ended(job)).error and site.world.sent("DetachVolume") == []


@pytest.mark.parametrize("claims", [None, A_SET], ids=["one", "set"])
@pytest.mark.parametrize("during", ["DetachVolume", "CreateSnapshot", "CreateVolume"])
async def test_after_a_cancel_the_holder_gets_it_back_ahead_of_the_queue(open_site, claims, during):
    site = await open_site(*filter(None, [claims]))
    await site.standby(**{} if during == "DetachVolume" else {"zone": OTHER_ZONE})
    await site.standby()
    site.ec2.detach_seconds = site.ec2.snapshot_seconds = site.ec2.create_seconds = 20
    job = await site.hand_over(wait=0)
    await site.world.until(lambda: not site.holder.run)
    before = len(site.world.sent(during))
    await site.world.until(lambda: len(site.world.sent(during)) > before)

    assert (await site.cancel(job)).error.code == "cancelled"

    await site.assert_rests_with(site.holder)
    assert site.ec2.snapshots() == [] and site.runs[0].volumes == site.holder.mounted


@pytest.mark.parametrize(
    ("action", "zone"),
    [("DetachVolume", "us-east-1a"), ("AttachVolume", "us-east-1a"), ("CreateVolume", OTHER_ZONE)],
)
async def test_after_a_refusal_by_ec2_the_holder_gets_it_back(open_site, action, zone):
    site = await open_site()
    await site.standby(zone=zone)
    await site.standby()
    site.ec2.refuse(action, "UnauthorizedOperation")

    assert action in (await refusal(site.hand_over())).detail

    await site.assert_rests_with(site.holder)


async def test_the_dataset_stays_the_holders_although_its_first_attach_fails(open_site):
    site = await open_site()
    await site.standby()
    site.ec2.detach_seconds = 20
    job = await site.hand_over(wait=5)
    site.ec2.refuse("AttachVolume", "UnauthorizedOperation")

    await site.cancel(job)

    await site.assert_rests_with(site.holder)
    assert len(site.runs) == 2


async def test_a_restore_that_fails_gives_the_holder_its_old_volume(open_site):
    site = await open_site()
    [snapshot] = (await site.jobs.snapshot(site.volume)).snapshot_ids
    await site.standby()
    site.ec2.refuse("CreateVolume", "InvalidParameterValue")

    await refusal(site.jobs.create(replaces=site.volume, snapshot_id=snapshot, stop=True))

    await site.assert_rests_with(site.holder)


async def test_a_restore_with_stop_is_refused_if_the_holder_could_not_have_the_copy(open_site):
    site = await open_site()
    by_id = await site.jobs.settled_volume()
    await site.world.attach(by_id, site.holder.instance)
    for volume, more, words in (
        (by_id, {}, "by its id or from a pool"),
        (site.volume, {"zone": OTHER_ZONE}, "has to be in us-east-1a"),
    ):
        [snapshot] = (await site.jobs.snapshot(volume)).snapshot_ids
        restoring = site.jobs.create(replaces=volume, snapshot_id=snapshot, stop=True, **more)

        assert words in (await refusal(restoring)).detail


async def test_a_dataset_is_not_kept_for_good_for_a_holder_that_does_not_come_back(open_site):
    site = await open_site()
    standby, site.ec2.detach_seconds = await site.standby(), 20
    job = await site.hand_over(wait=5)
    site.holder.kill()

    await site.cancel(job)

    await asyncio.sleep(120)
    assert not standby.mounted
    await site.assert_rests_with(standby)


async def test_a_job_that_the_service_slept_through_stops_nothing(open_site):
    site = await open_site()
    await site.standby()
    site.holder.kill()
    job = await site.hand_over(wait=5)
    site.world.replica.kill()
    site.holder.start()

    await asyncio.sleep(20 * 60)
    await site.world.start()

    assert (await site.jobs.ended(job)).error.code == "expired"
    await site.assert_rests_with(site.holder)
    assert len(site.runs) == 1
