"""Claims on a pool that does not fit on one page: what they get, and what they cost."""

import asyncio

import pytest

from attachsvc.common.tags import GROUP_TAG
from attachsvc.service.core.claim.searches import SMALL_POOL
from attachsvc.service.store.attachment import instances
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)

POOL = {"pool": "cache"}


def exhausted(world, size=SMALL_POOL + 20):
    """Each holder, and its volume."""
    holders = [world.ec2.add_instance() for _ in range(size)]
    return {each: world.ec2.add_volume(tags=POOL, on=each) for each in holders}


def searches(world):
    return [each for each in world.sent("DescribeVolumes") if "tag:pool" in str(each.params)]


@pytest.mark.slow
async def test_claims_share_a_search_and_read_no_more_of_the_pool_than_they_need(start):
    world = await start()
    for _ in range(1500):
        world.ec2.add_volume(tags=POOL)
    await world.ask(lambda it: it.fleet.pause("test", "only the choices matter"))
    runners = [world.ec2.add_instance() for _ in range(120)]

    replies = await asyncio.gather(*(world.claim("c", each, POOL, wait=0) for each in runners))
    assert len(searches(world)) == 3  # one page shows the pool to be large, and two serve all
    replies.append(await world.claim("c", world.ec2.add_instance(), POOL, wait=0))

    assert len(searches(world)) == 4
    assert len({each.volume_id for each in replies}) == 121


@pytest.mark.parametrize("size", [5, 700])
async def test_a_refusal_takes_three_describes_and_tracks_no_holder(start, size):
    world = await start()
    instance, _ = world.ec2.add_instance(), exhausted(world, size)
    await refusal(world.claim("c", instance, POOL))
    before = len(world.sent("Describe"))

    assert (await refusal(world.claim("c", instance, POOL))).retryable

    assert len(world.sent("Describe")) - before == 3
    assert world.transact(instances.tracked) == [instance]


async def test_a_large_pool_gives_what_is_here_then_what_is_preferred_then_what_is_new(start):
    world = await start()
    holder, own = exhausted(world).popitem()
    *_, preferred = sorted(world.ec2.add_volume(tags=POOL) for _ in range(2))

    assert (await world.claim("c", holder, POOL)).volume_id == own
    assert (await world.claim("d", holder, POOL, prefer=preferred)).volume_id == preferred
    await world.claim("e", holder, POOL)
    await refusal(world.claim("f", holder, POOL))
    new = world.ec2.add_volume(tags=POOL, new=True)
    assert (await world.claim("f", holder, POOL)).volume_id == new


@pytest.mark.parametrize("how", ["released", "terminating", "stopped"])
async def test_an_exhausted_pool_gives_a_volume_that_is_on_its_way_out(start, how):
    world = await start()
    holder, volume = exhausted(world).popitem()
    if how == "released":
        await world.detach(volume, holder, wait=0)
    elif how == "terminating":
        world.ec2.terminate(holder, seconds=5)
    else:
        world.ec2.stop(holder)

    claimed = await world.claim("c", world.ec2.add_instance(), POOL, takeover=how == "stopped")

    assert (claimed.state, claimed.volume_id) == ("attached", volume)


async def test_a_large_pool_uses_a_volume_that_was_set_aside_last(start):
    world = await start()
    exhausted(world)
    bad, good, spare = sorted(world.ec2.add_volume(tags=POOL) for _ in range(3))
    world.ec2.revoked_keys.add(bad)

    got = [(await world.claim("c", world.ec2.add_instance(), POOL)).volume_id for _ in range(2)]
    world.ec2.revoked_keys.clear()
    got.append((await world.claim("c", world.ec2.add_instance(), POOL)).volume_id)

    assert got == [good, spare, bad]


async def test_one_groups_searches_neither_hold_up_another_nor_outlast_their_wait(start):
    world = await start()
    runners = [world.ec2.add_instance(tags={GROUP_TAG: "ci"}) for _ in range(80)]
    database, volume = (
        world.ec2.add_instance(tags={GROUP_TAG: "db"}),
        world.ec2.add_volume(tags=POOL),
    )
    began = world.now()
    flood = asyncio.gather(
        *(refusal(world.claim("c", each, {"job": each}, wait=8)) for each in runners)
    )
    await asyncio.sleep(1)

    assert (await world.claim("c", database, POOL, wait=0)).state == "attaching"

    assert world.now() - began < 2.5
    errors = await flood
    assert world.now() - began < 10.5
    assert {each.code for each in errors} == {"no_volume_free", "too_many_requests"}
    assert all(each.retry_after for each in errors if each.code == "too_many_requests")
    await world.get(volume, database)
    await asyncio.sleep(0.5)  # a search that has had its turn is still made
    asked = len(world.sent("DescribeVolumes"))
    await asyncio.sleep(20)
    assert not [e for e in world.sent("DescribeVolumes")[asked:] if "tag:job" in str(e.params)]
