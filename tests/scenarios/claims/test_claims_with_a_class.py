"""Volumes that are created on first use, kept in sets, and that follow their claim."""

import asyncio

import pytest

from tests.support.claims import POOL, PRIMARY, claim, instances, of_a_broker, release
from tests.support.jobs import GROUP, IN_DB, OTHER_ZONE
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)


async def test_a_claim_gets_its_new_volume_although_nobody_asks_again(begin):
    world, _ = await begin()
    [instance] = instances(world, 1)
    world.ec2.lag_reads(9)
    world.ec2.lose_reply("CreateVolume")

    first = await claim(world, instance, wait=0)
    assert (first.state, first.volume_id) == ("attaching", "") and "created" in first.waiting_for
    assert (await claim(world, instance, wait=0)).job_id == first.job_id
    assert (await refusal(claim(world, instance, POOL))).code == "claim_mismatch"
    await world.until(lambda: world.sent("CreateVolume"))
    await world.crash_and_restart()
    await asyncio.sleep(60)

    [volume] = world.ec2.made_volumes()
    assert world.truth(volume, instance)[0] == "attached"
    assert world.ec2.volume(volume).tags.items() >= (PRIMARY | IN_DB).items()
    assert (await claim(world, instance)).volume_id == volume


async def test_rivals_for_a_unique_claim_make_one_volume(begin):
    world, _ = await begin()
    world.ec2.lag_reads(9, at_least=9)
    rivals = [*instances(world, 2), *instances(world, 1, zone=OTHER_ZONE)]

    for _ in range(4):
        await asyncio.gather(*(claim(world, each) for each in rivals), return_exceptions=True)
        await asyncio.sleep(3)

    assert len(world.ec2.made_volumes()) == 1


async def test_per_zone_makes_one_in_each_zone(begin):
    world, _ = await begin(count=2)
    [here], [there] = instances(world, 1), instances(world, 1, zone=OTHER_ZONE)
    await claim(world, here)

    assert "follow_zone" in (await refusal(claim(world, there))).detail
    second = await claim(world, there, per_zone=True)

    assert world.ec2.volume(second.volume_id).zone == OTHER_ZONE


@pytest.mark.parametrize("loss", ["deleted", "untagged"])
@pytest.mark.parametrize("made_by", ["us", "others"])
async def test_a_lost_volume_is_not_replaced_until_an_admin_gives_it_up(begin, loss, made_by):
    world, jobs = await begin()
    old, new = instances(world, 2)
    if made_by == "others":
        world.ec2.add_volume(tags=PRIMARY | IN_DB)
    volume = (await claim(world, old, class_name="db" if made_by == "us" else None)).volume_id
    await release(world, old)
    world.ec2.delete_volume(volume) if loss == "deleted" else world.ec2.set_tags(volume, IN_DB)
    await asyncio.sleep(30)

    error = await refusal(claim(world, new))
    assert error.code == "no_volume_free" and f"volume forget {volume}" in error.detail
    assert (await jobs.forget(volume)).was_remembered

    assert (await claim(world, new)).volume_id != volume


async def test_a_volume_that_appears_while_the_job_is_held_back_bars_the_creation(begin):
    world, jobs = await begin()
    [instance] = instances(world, 1)
    await world.ask(lambda it: it.fleet.pause("on-call", None))
    await claim(world, instance, wait=30)
    theirs = world.ec2.add_volume(tags=PRIMARY | IN_DB, new=True)
    await asyncio.sleep(30)
    await world.ask(lambda it: it.fleet.resume("on-call"))

    assert (await jobs.ended(jobs.all()[0])).error.code == "no_volume_free"
    assert (await claim(world, instance)).volume_id == theirs and world.sent("CreateVolume") == []


async def test_a_pool_grows_to_its_limit_and_then_reuses_what_is_released(begin):
    world, jobs = await begin()
    world.ec2.lag_reads(5)
    runners = instances(world, 6)

    got = await asyncio.gather(*(claim(world, e, POOL) for e in runners), return_exceptions=True)

    assert sorted(getattr(e, "code", "ok") for e in got) == ["class_full"] * 2 + ["ok"] * 4
    await asyncio.sleep(70)
    before, waiting = len(jobs.all()), runners[[hasattr(e, "code") for e in got].index(True)]
    assert (await refusal(claim(world, waiting, POOL))).code == "class_full"
    done = next(each for each in got if not hasattr(each, "code"))
    await release(world, done.instance_id)
    assert (await claim(world, waiting, POOL)).volume_id == done.volume_id
    assert len(jobs.all()) == before


async def test_a_new_volume_comes_before_one_that_is_set_aside(begin):
    world, _ = await begin()
    bad, [runner] = world.ec2.add_volume(tags=POOL | IN_DB), instances(world, 1)
    world.ec2.revoked_keys.add(bad)
    [other] = instances(world, 1)

    got = [(await claim(world, each, POOL)).volume_id for each in (runner, other)]

    assert got == world.ec2.made_volumes() and len(world.sent("AttachVolume")) == 3


@pytest.mark.parametrize(
    ("group", "options", "code"),
    [
        ("ci", {}, "forbidden"),
        ("db", {"class_name": "other"}, "class_not_found"),
        ("db", {"tags": {"attachsvc:replaces": "vol-01234567"}}, "invalid_request"),
        ("db", {"tags": POOL, "same": "attachsvc:class"}, "invalid_request"),
        ("db", {"tags": POOL, "same": GROUP}, "invalid_request"),
    ],
)
async def test_an_agent_creates_only_what_its_class_allows(begin, group, options, code):
    world, jobs = await begin()
    instance = world.ec2.add_instance(tags={GROUP: group})

    assert (await refusal(claim(world, instance, **options))).code == code
    assert jobs.all() == []


async def test_a_failed_creation_is_told_to_those_who_follow_and_not_retried_at_once(begin):
    world, jobs = await begin()
    [instance] = instances(world, 1)
    world.ec2.vanish_when_created()
    await claim(world, instance, wait=0)

    followed = await world.ask(lambda it: it.claims.get(instance, "db", 300))

    assert (followed.state, followed.error.code) == ("failed", "create_failed")
    assert (await refusal(claim(world, instance))).code == "create_failed" and len(jobs.all()) == 1
    await asyncio.sleep(31)
    assert (await claim(world, instance)).state == "attached"


@pytest.mark.parametrize("begun", [False, True])
async def test_a_released_claim_gets_no_volume(begin, begun):
    world, jobs = await begin()
    [instance] = instances(world, 1)
    world.ec2.create_seconds = 20
    if not begun:
        await world.ask(lambda it: it.fleet.pause("on-call", None))
    await claim(world, instance, wait=5)

    assert (await release(world, instance)).state == "detached"

    await jobs.ended(jobs.all()[0])
    await asyncio.sleep(20)
    assert (len(world.ec2.made_volumes()), world.sent("AttachVolume")) == (begun, [])
    assert (await world.ask(lambda it: it.claims.get(instance, "db", 0))).state == "detached"


async def test_brokers_that_start_together_each_get_one_new_set(begin):
    world, _ = await begin(max_volumes=6, count=3)
    world.ec2.lag_reads(9)
    brokers = instances(world, 3)

    got = await asyncio.gather(
        *(of_a_broker(world, e, d) for d in ("data", "log") for e in brokers)
    )

    values = [world.ec2.volume(each.volume_id).tags["broker"] for each in got]
    assert values[:3] == values[3:] == [each.set_value for each in got[:3]]
    assert sorted(values[:3]) == ["0", "1", "2"]


async def test_half_a_set_is_completed_but_a_lost_half_is_not_replaced(begin):
    world, _ = await begin()
    first, second, third = instances(world, 3)
    data = await of_a_broker(world, first, "data")
    world.ec2.terminate(first)
    await asyncio.sleep(30)

    assert data.volume_id in (await refusal(of_a_broker(world, second, "log"))).detail
    assert (await of_a_broker(world, second, "data")).volume_id == data.volume_id
    log = await of_a_broker(world, second, "log")

    assert log.set_value == data.set_value
    world.ec2.terminate(second)
    world.ec2.delete_volume(log.volume_id)
    await asyncio.sleep(30)
    assert log.volume_id in (await refusal(of_a_broker(world, third, "log"))).detail


@pytest.mark.parametrize("end", ["released", "terminated", "stopped"])
@pytest.mark.slow
async def test_a_database_follows_its_role_once_its_holder_lets_go_or_is_down(begin, end):
    world, jobs = await begin(follow_zone=True)
    world.ec2.lag_reads(9)
    [old], [new] = instances(world, 1), instances(world, 1, zone=OTHER_ZONE)
    volume = (await claim(world, old)).volume_id
    await world.report(old, volume)
    await asyncio.sleep(10)
    assert (await refusal(claim(world, new, takeover=True))).code == "no_volume_free"
    assert len(jobs.all()) == 1
    if end == "released":
        await world.report(old)
        await release(world, old)
    else:
        (world.ec2.terminate if end == "terminated" else world.ec2.stop)(old)
        await asyncio.sleep(10)

    moved = await claim(world, new, takeover=True)

    assert world.ec2.volume(moved.volume_id).tags["attachsvc:replaces"] == volume
    assert world.truth(moved.volume_id, new)[0] == "attached" and world.ec2.holders(volume) == []
    [back] = instances(world, 1)
    await asyncio.sleep(10)
    assert (await refusal(claim(world, back))).code == "no_volume_free"


async def test_a_holder_that_comes_back_keeps_its_volume(begin):
    world, jobs = await begin(follow_zone=True)
    [old], [new] = instances(world, 1), instances(world, 1, zone=OTHER_ZONE)
    volume = (await claim(world, old)).volume_id
    world.ec2.stop(old)
    assert (await refusal(claim(world, new))).code == "no_volume_free"
    await claim(world, new, takeover=True, wait=3)

    world.ec2.start(old)

    assert (await world.ask(lambda it: it.claims.get(new, "db", 300))).error.holder == old
    await asyncio.sleep(30)
    assert len(jobs.all()) == 1
    assert world.ec2.holders(volume) == [old] and world.ec2.snapshots() == []


async def test_a_volume_that_is_not_of_a_class_does_not_follow(begin):
    world, jobs = await begin(follow_zone=True)
    world.ec2.add_volume(tags=PRIMARY | IN_DB)

    error = await refusal(claim(world, *instances(world, 1, zone=OTHER_ZONE)))

    assert "attachsvc:class" in error.detail and jobs.all() == []


@pytest.mark.slow
async def test_after_a_restore_a_claim_gets_the_new_volume_even_with_a_lost_database(begin):
    world, jobs = await begin()
    [instance] = instances(world, 1)
    old = (await claim(world, instance)).volume_id
    [snapshot] = (await jobs.snapshot(old)).snapshot_ids
    await release(world, instance)
    new = (await jobs.create(replaces=old, snapshot_id=snapshot)).volume_id

    await world.lose_database()

    assert (await claim(world, instance, prefer=old)).volume_id == new


@pytest.mark.slow
async def test_a_class_deletes_only_the_idle_volumes_of_its_pool(begin):
    world, jobs = await begin(delete_after_idle="5min", max_volumes=9, count=2)
    a, b, c, d = instances(world, 4)
    idle, busy = [(await claim(world, each, POOL)).volume_id for each in (a, b)]
    kept = [busy, (await claim(world, c)).volume_id, (await of_a_broker(world, d, "log")).volume_id]
    kept.append((await jobs.create(tags={"pool": "other"})).volume_id)
    for instance, name in ((a, "db"), (c, "db"), (d, "log")):
        await release(world, instance, name)

    await asyncio.sleep(280)
    assert idle in world.ec2.made_volumes()
    await asyncio.sleep(150)

    assert world.ec2.made_volumes() == kept


async def test_releasing_a_claim_that_failed_leaves_a_later_attachment_alone(begin):
    world, _ = await begin()
    volume, [instance] = world.ec2.add_volume(tags=PRIMARY | IN_DB), instances(world, 1)
    world.ec2.set_state(instance, "pending")
    await claim(world, instance, wait=1)
    world.ec2.set_state(volume, "error")
    await asyncio.sleep(5)
    world.ec2.attach_by_hand(volume, instance)

    assert (await refusal(release(world, instance))).code == "generation_mismatch"
    assert world.sent("DetachVolume") == []
