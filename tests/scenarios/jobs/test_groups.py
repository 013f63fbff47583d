"""Lineage, and a claim with a class, stay within their group."""

import asyncio

import pytest

from attachsvc.common.access import Caller, Role
from attachsvc.service.control.requests import names
from tests.support.jobs import GROUP, IN_DB, OTHER_ZONE
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)

PRIMARY, IN_STAGING = {"role": "primary"}, {GROUP: "staging"}


@pytest.mark.parametrize("its_tags", [IN_DB, {}])
async def test_a_tag_in_another_group_replaces_nothing(begin, its_tags):
    world, _ = await begin()
    named = PRIMARY | {"Name": "orders"}
    live = world.ec2.add_volume(tags=its_tags | named)
    forged = world.ec2.add_volume(tags=IN_STAGING | named | {"attachsvc:replaces": live})
    await asyncio.sleep(130)

    found = await world.ask(lambda it: names.find(it.deps, "volume", "orders"))

    assert {each.id for each in found} == {live, forged}
    instance = world.ec2.add_instance(tags=IN_DB)
    claim = await world.claim("db", instance, PRIMARY, unique=True, class_name="db")
    assert (claim.volume_id, claim.state) == (live, "attached")


@pytest.mark.parametrize("other_tags", [IN_STAGING, {"role": "clone"}])
async def test_moving_a_clone_of_the_live_copy_leaves_that_live(begin, other_tags):
    world, jobs = await begin(max_volumes=10)
    live = (await jobs.move(await jobs.settled_volume(tags=PRIMARY))).volume_id
    clone = world.ec2.add_volume(tags=world.ec2.volume(live).tags | other_tags)

    between = (await jobs.move(clone)).volume_id
    await jobs.move(between, "us-east-1c")
    await jobs.delete(between)
    await asyncio.sleep(130)

    instance = world.ec2.add_instance(zone=OTHER_ZONE, tags=IN_DB)
    claim = await world.claim("db", instance, PRIMARY, unique=True, class_name="db")
    assert claim.volume_id == live


@pytest.mark.parametrize("terms", [{"unique": True}, {"same": "broker"}, {}])
@pytest.mark.parametrize("how_many", [1, 120])
async def test_an_operators_claim_with_a_class_gets_no_other_groups_volume(begin, terms, how_many):
    world, _ = await begin()
    for _ in range(how_many):
        world.ec2.add_volume(tags=IN_STAGING | PRIMARY | {"broker": "0"})
    instance = world.ec2.add_instance(tags=IN_DB)

    claim = await world.claim("db", instance, PRIMARY, class_name="db", **terms)

    assert world.ec2.made_volumes() == [claim.volume_id]
    assert world.ec2.volume(claim.volume_id).tags[GROUP] == "db"


@pytest.mark.slow
async def test_two_groups_that_search_one_large_pool_together_each_get_their_own(begin):
    world, _ = await begin()
    groups = (IN_DB, IN_STAGING)
    for tags in groups * 60:
        world.ec2.add_volume(tags=tags | PRIMARY)
    instances = [world.ec2.add_instance(tags=tags) for tags in groups * 10]

    claims = await asyncio.gather(
        *(world.claim("db", e, PRIMARY, class_name="db") for e in instances)
    )

    assert [world.ec2.volume(e.volume_id).tags[GROUP] for e in claims] == ["db", "staging"] * 10
    assert world.ec2.made_volumes() == []


async def test_a_claim_with_a_class_cannot_name_another_group(begin):
    world, _ = await begin()
    instance = world.ec2.add_instance(tags=IN_DB)

    error = await refusal(world.claim("db", instance, PRIMARY | IN_STAGING, class_name="db"))

    assert error.code == "forbidden" and GROUP in error.detail


async def test_an_instance_that_lacks_its_group_gets_no_blank_volume_for_its_data(begin):
    world, _ = await begin()
    volume, instance = world.ec2.add_volume(tags=IN_DB | PRIMARY), world.ec2.add_instance()

    error = await refusal(world.claim("db", instance, PRIMARY, unique=True, class_name="db"))

    assert volume in error.detail and GROUP in error.detail and world.sent("CreateVolume") == []


async def test_a_failed_moves_copy_is_outdated_by_later_moves_after_a_lost_database(begin):
    world, jobs = await begin(max_volumes=10)
    first = await jobs.settled_volume(tags=PRIMARY)
    second = (await jobs.move(first)).volume_id
    world.ec2.add_volume(tags=world.ec2.volume(second).tags, zone=OTHER_ZONE)
    live = (await jobs.move(second, "us-east-1c")).volume_id
    await world.lose_database()
    await asyncio.sleep(15)

    instance = world.ec2.add_instance(zone="us-east-1c", tags=IN_DB)
    assert (await world.claim("db", instance, PRIMARY, unique=True)).volume_id == live


async def test_an_agent_is_not_forbidden_its_new_volume_by_a_read_that_lags(begin):
    world, _ = await begin()
    world.ec2.create_seconds = world.ec2.attach_seconds = 0
    instance = world.ec2.add_instance(tags=IN_DB)
    terms = {"class_name": "db", "caller": Caller("agent", Role.AGENT, instance)}
    first = await world.claim("db", instance, PRIMARY, **terms)
    lag = world.settings.settle_time - 0.1
    world.ec2.lag_reads(lag, at_least=lag, action="DescribeVolumes")

    again = await world.claim("db", instance, PRIMARY, **terms)

    assert (again.volume_id, again.state) == (first.volume_id, "attached")
