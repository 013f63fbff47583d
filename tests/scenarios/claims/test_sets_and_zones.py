"""The claim keys `per_zone` and `same`."""

import asyncio

import pytest

from attachsvc.common.access import ANYONE
from attachsvc.common.tags import GROUP_TAG
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)

ROLE = {"role": "data"}


def broker(world, number, disks=("data", "log"), tags=None, **options):
    tags = {"broker": str(number)} | (tags or {})
    return [world.ec2.add_volume(tags=tags | {"disk": disk}, **options) for disk in disks]


def claim(world, instance, disk, **options):
    return world.claim(disk, instance, {"disk": disk}, same="broker", **options)


async def test_per_zone_counts_only_the_instances_zone(start):
    world = await start()
    world.ec2.add_volume(tags=ROLE, zone="us-east-1b")
    volume, instance = world.ec2.add_volume(tags=ROLE), world.ec2.add_instance()
    assert "set per_zone" in (await refusal(world.claim("c", instance, ROLE, unique=True))).detail

    claimed = await world.claim("c", instance, ROLE, unique=True, per_zone=True)
    assert claimed.volume_id == volume

    world.ec2.add_volume(tags=ROLE)
    second = world.claim("c", world.ec2.add_instance(), ROLE, unique=True, per_zone=True)
    error = await refusal(second)
    assert error.detail.startswith("2 volumes in us-east-1a have these tags")
    assert "per_zone" not in error.detail


@pytest.mark.slow
async def test_sets_stay_whole_when_all_ask_at_once_on_two_replicas(start):
    world = await start(shared=True)
    await world.start()
    world.ec2.lag_reads(3)
    sets = {str(number): broker(world, number) for number in range(6)}
    instances = [world.ec2.add_instance() for _ in range(7)]

    asks = [
        claim(world, instance, disk, on=world.replicas[(place + side) % 2])
        for side, disk in enumerate(("data", "log"))
        for place, instance in enumerate(instances[:: -1 if side else 1])
    ]
    replies = await asyncio.gather(*asks, return_exceptions=True)

    won = [each for each in replies if getattr(each, "code", None) != "no_volume_free"]
    assert all(each.volume_id in sets[each.set_value] for each in won)
    held = [sorted(world.ec2.data_volumes(each).values()) for each in instances]
    assert sorted(held) == sorted([[], *map(sorted, sets.values())])


async def test_a_set_is_taken_only_once_its_holder_has_let_all_of_it_go(start):
    world = await start()
    (data, _), old, new = broker(world, 0), world.ec2.add_instance(), world.ec2.add_instance()
    await claim(world, old, "log")
    assert "in a set that no other" in (await refusal(claim(world, new, "data"))).detail

    await world.ask(lambda it: it.claims.release(ANYONE, old, "log", 300))

    assert (await claim(world, new, "data")).volume_id == data


async def test_a_takeover_gets_the_whole_set_of_a_holder_that_is_down(start):
    world = await start()
    old, new, third = (world.ec2.add_instance() for _ in range(3))
    data, log = broker(world, 0, on=old)
    assert (await refusal(claim(world, new, "data", takeover=True))).code == "no_volume_free"
    world.ec2.stop(old)

    assert (await claim(world, new, "data", takeover=True)).volume_id == data
    assert (await refusal(claim(world, third, "log", takeover=True))).code == "no_volume_free"
    broker(world, 1)
    assert (await claim(world, new, "log", takeover=True)).volume_id == log


async def test_a_holder_that_comes_back_does_not_race_the_takeover_of_its_set(start):
    world = await start()
    old, new, disks = world.ec2.add_instance(), world.ec2.add_instance(), ("data", "log")
    volumes = broker(world, 0)
    for disk in disks:
        await claim(world, old, disk)
    world.ec2.stop(old)
    world.ec2.detach_seconds = 20
    await asyncio.sleep(60)
    taking = asyncio.gather(*(claim(world, new, disk, takeover=True) for disk in disks))
    await world.until(lambda: len(world.sent("DetachVolume")) == 2)

    world.ec2.start(old)
    for disk in disks:
        error = await refusal(claim(world, old, disk))
        assert (error.code, error.holder) == ("no_volume_free", new)

    assert [each.volume_id for each in await taking] == volumes


async def test_an_instance_keeps_to_its_set_even_if_the_database_is_lost(start):
    world = await start()
    instance = world.ec2.add_instance()
    broker(world, 0)
    broker(world, 1, ["data"], on=instance)
    assert "has the set 'broker=1'" in (await refusal(claim(world, instance, "log"))).detail

    [log] = broker(world, 1, ["log"])
    assert (await claim(world, instance, "log")).volume_id == log
    without_same = world.claim("log", instance, {"disk": "log"})
    assert (await refusal(without_same)).code == "claim_mismatch"


async def test_one_value_in_two_groups_is_two_sets(start):
    world = await start()
    broker(world, 0, tags={GROUP_TAG: "staging"}, on=world.ec2.add_instance())
    data, _ = broker(world, 0, tags={GROUP_TAG: "live"})

    assert (await claim(world, world.ec2.add_instance(), "data")).volume_id == data


async def test_a_search_that_lags_behind_a_new_volume_does_not_split_its_set(start):
    world = await start()
    broker(world, 0, ["data"])
    first, second = world.ec2.add_instance(), world.ec2.add_instance()
    broker(world, 0, ["log"], new=True)
    await claim(world, first, "log", wait=0)
    world.ec2.lag_reads(9, at_least=8)

    assert (await refusal(claim(world, second, "data"))).code == "no_volume_free"
