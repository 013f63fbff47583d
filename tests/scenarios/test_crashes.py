"""Kills at every write, and replicas that hand over."""

import asyncio
import itertools

import pytest

from tests.support.replica import Killed
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)


@pytest.mark.slow
async def test_a_kill_at_any_write_of_a_move_loses_nothing_and_repeats_nothing(start):
    for fatal in itertools.count():
        world = await start(watch_time=30)
        world.ec2.lag_reads(8)
        old, new, volume = (
            world.ec2.add_instance(),
            world.ec2.add_instance(),
            world.ec2.add_volume(),
        )
        writes = itertools.count()
        world.on_write = lambda replica, _, n=writes, at=fatal: next(n) == at and replica.kill()

        for request, instance in ((world.attach, old), (world.detach, old), (world.attach, new)):
            reply = await _to_the_end(world, request, volume, instance)
            truth = ("attached", reply.device) if request == world.attach else None
            assert (reply.error, world.truth(volume, instance)) == (None, truth)

        effects = [each.action for each in world.ec2.calls if each.took_effect]
        assert effects == ["AttachVolume", "DetachVolume", "AttachVolume"]
        survived = len(world.replicas) == 1 and world.replicas[0].alive
        await world.close()
        if survived:
            break
    assert fatal > 25


async def _to_the_end(world, request, volume, instance):
    """The request is repeated only if it was never acknowledged."""
    accepted = False
    while True:
        if not any(each.alive for each in world.replicas):
            await world.start()
        try:
            accepted = accepted or await request(volume, instance, wait=0)
            return await world.get(volume, instance)
        except Killed:
            continue


async def test_a_stop_answers_waiting_callers_and_stores_the_call_on_the_wire(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    waiting = asyncio.ensure_future(world.attach(volume, instance))
    await world.until(lambda: world.sent("AttachVolume"))

    await world.replica.stop()

    assert (await waiting).state == "attaching"
    [record] = world.records()
    assert record.call.result.outcome == "accepted"


@pytest.mark.parametrize(("how", "within"), [("kill", 10), ("stop", 1)])
async def test_another_replica_takes_over(start, how, within):
    world = await start(shared=True)
    leader, follower = world.replica, await world.start()
    await asyncio.sleep(3)
    assert not follower.service.leadership.held

    leader.kill() if how == "kill" else await leader.stop()

    await world.until(lambda: follower.service.leadership.held, within=within)
    assert (await world.attach(world.ec2.add_volume(), world.ec2.add_instance())).finished


@pytest.mark.parametrize("term", [3, 30])
async def test_a_dead_leader_keeps_the_lease_for_its_term(start, term):
    world = await start(shared=True, lease_term=term)
    leader, follower = world.replica, await world.start()
    await asyncio.sleep(2 * term)
    assert leader.service.leadership.held

    leader.kill()
    await asyncio.sleep(term / 2)

    assert not follower.service.leadership.held
    await world.until(lambda: follower.service.leadership.held, within=term)


@pytest.mark.slow
async def test_a_leader_that_wakes_after_its_lease_sends_nothing(start):
    world = await start(shared=True)
    leader, follower = world.replica, await world.start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()

    def freeze_once_the_call_is_recorded(replica, moment):
        if moment == "after" and replica is leader and any(e.call for e in world.records()):
            leader.store.freeze(60)

    world.on_write = freeze_once_the_call_is_recorded
    await world.attach(volume, instance, on=follower)
    await world.detach(volume, instance, on=follower)
    await asyncio.sleep(120)

    assert len(world.sent("AttachVolume")) == 1
    assert not leader.service.leadership.held
    assert await world.entry(volume, instance, on=leader) is None


async def test_without_the_database_mappings_are_stale_and_work_resumes_after(start):
    world = await start(shared=True)
    quiet, busy, volume = world.ec2.add_instance(), world.ec2.add_instance(), world.ec2.add_volume()
    await world.mapping(quiet)
    waiting = asyncio.ensure_future(world.attach(volume, busy))
    await world.until(lambda: world.sent("AttachVolume"))
    world.set_database_away(True)

    assert (await world.mapping(quiet)).stale
    assert (await refusal(world.detach(volume, quiet))).code == "unavailable"
    await asyncio.sleep(30)
    world.set_database_away(False)

    assert (await waiting).state == "attached"
    assert not (await world.mapping(quiet)).stale


@pytest.mark.parametrize("failed_reads", [0, 10])
async def test_an_attach_that_landed_before_a_long_outage_is_not_undone_after_it(
    start, failed_reads
):
    world = await start()
    volume, instance = world.ec2.add_volume(), world.ec2.add_instance()
    world.ec2.land_late("AttachVolume", 60)
    await world.attach(volume, instance, wait=0)
    await world.until(lambda: world.sent("AttachVolume"))
    await world.ask(lambda it: it.fleet.pause("on-call", None))  # so the call is not repeated
    await asyncio.sleep(40)

    world.replica.kill()
    await asyncio.sleep(20 * 60)
    world.ec2.fail_before("DescribeVolumes", failed_reads)
    await world.start()
    await world.ask(lambda it: it.fleet.resume("on-call"))
    await asyncio.sleep(200)

    assert world.sent("DetachVolume") == [] and world.truth(volume, instance)[0] == "attached"


async def test_a_detach_that_ec2_finished_during_a_long_outage_succeeds(start):
    world = await start()
    volume, instance = world.ec2.add_volume(), world.ec2.add_instance()
    await world.attach(volume, instance)
    await world.detach(volume, instance, override=True, wait=0)
    await world.until(lambda: world.sent("DetachVolume"))

    await world.crash_and_restart(after=20 * 60)
    await asyncio.sleep(60)

    [record] = world.records()
    assert (record.state, record.is_revoked, record.error) == ("detached", True, None)


async def test_a_detach_just_after_a_long_outage_does_not_expire_with_an_earlier_one(start):
    world = await start()
    volume, instance = world.ec2.add_volume(), world.ec2.add_instance()
    await world.attach(volume, instance)
    world.ec2.lose_call("DetachVolume")
    await world.detach(volume, instance, force=True, wait=0)
    await world.until(lambda: world.sent("DetachVolume"))

    await world.crash_and_restart(after=20 * 60)

    assert (await world.detach(volume, instance)).state == "detached"
    assert [bool(each.params.get("Force")) for each in world.sent("DetachVolume")] == [True, False]


async def test_an_attach_that_is_still_stuck_after_a_long_outage_is_detached_and_expires(start):
    world = await start()
    volume, instance = world.ec2.add_volume(), world.ec2.add_instance()
    world.ec2.hang_attach()
    world.ec2.lose_call("DetachVolume")
    await world.attach(volume, instance, wait=0)
    await world.until(lambda: world.sent("DetachVolume"))

    await world.crash_and_restart(after=20 * 60)

    record = await world.get(volume, instance, wait=2000)
    assert (record.state, record.error.code) == ("failed", "expired")
    assert list(world.ec2.holders(volume)) == []
    assert (await world.attach(volume, instance)).state == "attached"
    first, second = world.sent("AttachVolume")
    assert first.params["Device"] != second.params["Device"]


async def test_a_stuck_attach_that_finished_during_a_long_outage_succeeds(start):
    world = await start()
    volume, instance = world.ec2.add_volume(), world.ec2.add_instance()
    world.ec2.set_times(volume, attach=900)
    world.ec2.lose_call("DetachVolume")
    await world.attach(volume, instance, wait=0)
    await world.until(lambda: world.sent("DetachVolume"))

    await world.crash_and_restart(after=20 * 60)
    await asyncio.sleep(60)

    [record] = world.records()
    assert (record.state, record.error, len(world.sent("DetachVolume"))) == ("attached", None, 1)


@pytest.mark.parametrize("minutes", [10, 20])
async def test_a_plain_detach_after_an_outage_keeps_an_admins_revocation(start, minutes):
    world = await start()
    volume, instance = world.ec2.add_volume(), world.ec2.add_instance()
    await world.attach(volume, instance)
    world.ec2.lose_reply("DetachVolume")
    await world.detach(volume, instance, force=True, wait=0)
    await world.until(lambda: world.sent("DetachVolume"))

    await world.crash_and_restart(after=minutes * 60)
    await world.detach(volume, instance)

    assert (await refusal(world.attach(volume, instance))).code == "revoked"
