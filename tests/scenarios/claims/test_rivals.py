"""Requests that compete with a job, or with another claim, for one volume or set."""

import asyncio

import pytest

from tests.support.ec2sim import ZONE
from tests.support.jobs import IN_DB, OTHER_ZONE
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)
OF_CLASS = IN_DB | {"attachsvc:class": "db", "attachsvc:set": "cluster"}


def claim(world, instance, disk, *, unique=True, **tags):
    options = {"same": "cluster", "class_name": "db", "unique": unique}
    return world.claim(disk, instance, {"disk": disk} | tags, **options)


@pytest.mark.parametrize("rival", ["attach", "snapshot", "change", "move"])
async def test_a_copy_is_its_jobs_even_before_the_job_has_learned_its_id(begin, rival):
    world, jobs = await begin()
    old, instance = world.ec2.add_volume(), world.ec2.add_instance(zone=OTHER_ZONE)
    world.ec2.create_seconds = world.ec2.snapshot_seconds = 0
    world.ec2.lose_reply("CreateVolume")
    job = await jobs.move(old, wait=0)
    [copy] = await world.until(world.ec2.made_volumes)
    ask = {
        "attach": lambda: world.attach(copy, instance),
        "snapshot": lambda: jobs.snapshot(copy),
        "change": lambda: jobs.change(copy, size_gib=20),
        "move": lambda: jobs.move(copy, "us-east-1c"),
    }[rival]

    assert (await refusal(ask())).code == "volume_busy"

    assert (await jobs.ended(job)).state == "done"
    await ask()


async def test_a_new_volume_does_not_follow_a_claim_before_its_job_has_learned_its_id(begin):
    world, jobs = await begin(follow_zone=True)
    first, second = (world.ec2.add_instance(tags=IN_DB, zone=each) for each in (ZONE, OTHER_ZONE))
    terms = {"class_name": "db", "unique": True}
    world.ec2.create_seconds = world.ec2.snapshot_seconds = 0
    world.ec2.lose_reply("CreateVolume")
    claiming = asyncio.ensure_future(world.claim("data", first, {"disk": "data"}, **terms))
    [volume] = await world.until(world.ec2.made_volumes)

    error = await refusal(world.claim("data", second, {"disk": "data"}, **terms))

    assert error.code == "volume_busy"
    assert (await claiming).volume_id == volume and len(jobs.all()) == 1


async def test_a_volume_does_not_follow_its_claim_to_an_instance_that_has_another_set(begin):
    world, jobs = await begin(follow_zone=True)
    world.ec2.add_volume(tags=OF_CLASS | {"disk": "data", "cluster": "a"})
    world.ec2.add_volume(tags=OF_CLASS | {"disk": "log", "cluster": "b"}, zone=OTHER_ZONE)
    instance = world.ec2.add_instance(tags=IN_DB, zone=OTHER_ZONE)
    await claim(world, instance, "log")

    error = await refusal(claim(world, instance, "data"))

    assert "cluster=b" in error.detail and jobs.all() == []


async def test_no_volume_joins_a_set_that_is_being_moved_away(begin):
    world, jobs = await begin()
    data = world.ec2.add_volume(tags=OF_CLASS | {"disk": "data", "cluster": "a"})
    instance = world.ec2.add_instance(tags=IN_DB)
    await jobs.move(data, wait=0)

    error = await refusal(claim(world, instance, "log", cluster="a"))

    assert data in error.detail and len(jobs.all()) == 1


@pytest.mark.parametrize("unique", [False, True])
async def test_a_volume_joins_a_set_of_another_zone_only_once_the_set_has_followed(begin, unique):
    world, jobs = await begin(follow_zone=True)
    data = world.ec2.add_volume(tags=OF_CLASS | {"disk": "data", "cluster": "a"})
    instance = world.ec2.add_instance(tags=IN_DB, zone=OTHER_ZONE)

    error = await refusal(claim(world, instance, "log", unique=unique, cluster="a"))
    assert data in error.detail and jobs.all() == []

    for disk in ("data", "log"):
        assert (await claim(world, instance, disk, unique=unique, cluster="a")).set_value == "a"
        await asyncio.sleep(15)


async def test_a_repeated_claim_does_not_take_back_a_part_of_a_set_that_has_gone_to_another(begin):
    world, _ = await begin({"reconcile_interval": 3600})
    tags = IN_DB | {"cluster": "a"}
    data, _ = (world.ec2.add_volume(tags=tags | {"disk": disk}) for disk in ("data", "log"))
    first, second = (world.ec2.add_instance(tags=IN_DB) for _ in range(2))
    await claim(world, first, "data")
    await asyncio.sleep(15)
    world.ec2.detach_by_hand(data)
    await claim(world, second, "log")

    assert (await refusal(claim(world, first, "data"))).code == "no_volume_free"
    assert world.ec2.holders(data) == []
