"""What agents report of their mounts: what it costs, what it bars, and how long it is believed."""

import asyncio

import pytest

from attachsvc.common.access import Caller, Role
from attachsvc.service.store.attachment.mounts import Query
from tests.support.exchanges import recorded_exchanges, writes_in
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)


def line(volume, state="mounted", used=500, reason=""):
    place = {"workload": "db", "path": "/db", "volume_id": volume}
    return place | {"state": state, "reason": reason, "size_bytes": 1000, "used_bytes": used}


async def attached(world, name="db-1"):
    instance = world.ec2.add_instance(tags={"Name": name})
    volume = world.ec2.add_volume()
    await world.attach(volume, instance)
    return instance, volume


async def listed(world, on=None, **query):
    return (await world.ask(lambda it: it.mounts.page(Query(**query), 100), on)).items


async def states(world, on=None):
    return [each.state for each in await listed(world, on)]


@pytest.fixture
def sent():
    with recorded_exchanges() as exchanges:
        yield exchanges


def writes(sent):
    """The tables written to, but for those that keep the lease and the time."""
    return {table for table, _ in writes_in(sent)} - {"lease", "meta"}


@pytest.mark.parametrize("with_revision", [True, False])
async def test_repeats_and_small_changes_in_usage_are_not_written(start, sent, with_revision):
    world = await start()
    instance, volume = await attached(world)
    first = await world.report(instance, volume, mounts=[line(volume)], filesystems=[volume])
    same = {"filesystems": [volume], "revision": first.revision if with_revision else None}
    await asyncio.sleep(60)
    sent.clear()

    for used in (503, 497, 509, 500, 501):
        await asyncio.sleep(60)
        assert (
            await world.report(instance, volume, mounts=[line(volume, used=used)], **same) == first
        )

    [mount] = await listed(world)
    assert not writes(sent) and mount.state == "mounted"
    assert mount.reported_at.timestamp() == pytest.approx(world.now(), abs=1)
    await world.report(instance, volume, mounts=[line(volume, used=510)], **same)
    assert writes(sent) and (await listed(world))[0].used_bytes == 510


async def test_becoming_nearly_full_shows_at_once_and_does_not_flap(start):
    world = await start()
    instance, volume = await attached(world)
    full = []

    for used in (899, 901, 899, 890):
        await world.report(instance, volume, mounts=[line(volume, used=used)] * 2)
        full.append((await world.service.fleet.status()).full_volumes)

    assert full == [0, 1, 1, 0]


@pytest.mark.parametrize(
    "fence", [{"mounts": [], "supersede": True}, {}], ids=["asked", "no mounts"]
)
async def test_a_delayed_report_cannot_undo_an_unchanged_one(start, fence):
    world = await start()
    instance, volume = await attached(world)
    revision = (await world.report(instance, volume)).revision

    await world.report(instance, volume, revision=revision, **fence)

    assert (await refusal(world.report(instance, revision=revision))).code == "revision_mismatch"


async def test_a_repeat_learns_that_its_volume_is_being_taken(start):
    world = await start()
    instance, volume = await attached(world)
    for _ in range(3):
        assert (await world.report(instance, volume)).mountable == [volume]

    await world.detach(volume, instance, override=True, wait=0)

    assert (await world.report(instance, volume)).mountable == []


async def test_silence_is_told_truly_across_a_crash(start):
    world = await start()
    (dead, _), (alive, _) = pairs = sorted([await attached(world), await attached(world)])
    reports = {instance: {"mounts": [line(volume)]} for instance, volume in pairs}
    for minute in range(8):
        for instance in (alive, dead) if minute < 2 else (alive,):
            await world.report(instance, **reports[instance])
        await asyncio.sleep(60)
    before = await world.service.fleet.status()
    assert await states(world) == ["silent", "mounted"]

    await world.crash_and_restart()

    assert await states(world) == ["silent", "unknown"]
    after = await world.service.fleet.status()
    assert (after.silent_agent_list, after.unheard_agents) == (before.silent_agent_list, 1)
    assert [(e.instance_id, e.instance_name) for e in after.silent_agent_list] == [(dead, "db-1")]
    for instance in (alive, dead):
        await world.report(instance, **reports[instance])
    assert await states(world) == ["mounted", "mounted"]


async def test_every_replica_knows_whom_the_others_hear(start, sent):
    world = await start(shared=True, lease_term=120)
    leader, other = world.replica, await world.start()
    instance, volume = await attached(world)
    await world.report(instance, volume, mounts=[line(volume)], on=other)
    await asyncio.sleep(10)
    sent.clear()

    for _ in range(5):
        await world.report(instance, volume, mounts=[line(volume)], on=other)
        await asyncio.sleep(60)

    assert await states(world, leader) == ["mounted"] and not writes(sent)
    await asyncio.sleep(130)
    assert await states(world, leader) == await states(world, other) == ["silent"]


async def test_a_silent_agents_failure_is_listed_as_silent(start):
    world = await start()
    instance, volume = await attached(world)
    await world.report(instance, mounts=[line(volume, "failed", reason="it is blank")])
    assert len(await listed(world, state="failed")) == 1

    await asyncio.sleep(181)

    [mount] = await listed(world, state="silent")
    assert "failed: it is blank" in mount.reason and not await listed(world, state="failed")
    world.ec2.terminate(instance)
    await asyncio.sleep(130)
    assert not await listed(world)


async def test_a_held_disk_bars_a_detach_until_it_is_overridden(start):
    world = await start()
    instance = world.ec2.add_instance()
    volume = world.ec2.add_volume(on=instance)

    reply = await world.report(instance, held=[{"volume_id": volume, "by": "swap"}])

    error = await refusal(world.detach(volume, instance))
    assert error.code == "volume_mounted" and "held by swap" in error.detail
    assert reply.mountable == (await world.service.reports.last(instance)).mounted == []
    told = await world.service.volumes.explain(volume)
    assert told.attachments[0].held_by == "swap" and "held by swap" in told.advice
    assert (await world.detach(volume, instance, override=True)).state == "detached"


async def test_a_disk_that_becomes_held_stops_a_detach_that_was_accepted(start):
    world = await start()
    instance, volume = await attached(world)
    await world.service.fleet.pause("ann", None)
    detaching = asyncio.ensure_future(refusal(world.detach(volume, instance)))
    await asyncio.sleep(5)

    await world.report(instance, held=[{"volume_id": volume, "by": "LVM"}])
    await world.service.fleet.resume("ann")

    assert (await detaching).code == "volume_mounted" and not world.sent("DetachVolume")


async def test_a_held_disk_leaves_a_stopped_instance(start):
    world = await start()
    instance, volume = await attached(world)
    await world.report(instance, held=[{"volume_id": volume, "by": "LVM"}])
    world.ec2.stop(instance)
    await asyncio.sleep(60)

    assert (await world.detach(volume, instance)).state == "detached"


@pytest.mark.parametrize("standby", [False, True])
async def test_explain_knows_at_once_that_the_holder_has_stopped(start, standby):
    world = await start(reconcile_interval=3600, shared=standby)
    instance, volume = await attached(world)
    await world.report(instance, volume)
    world.ec2.stop(instance)
    await asyncio.sleep(60)

    replica = await world.start() if standby else world.replica
    told = await replica.service.volumes.explain(volume)

    assert told.attachments[0].instance_state == "stopped"
    assert "--takeover" in told.next_command


async def test_dropping_a_held_disk_for_the_agent_goes_on_the_record(start):
    world = await start()
    instance, volume = await attached(world)
    await world.report(instance, held=[{"volume_id": volume, "by": "LVM"}])

    await world.report(instance, caller=Caller("bob", Role.OPERATOR, token_id="t"))

    assert [each.kind for each in world.events()][-1] == "report_overruled"
