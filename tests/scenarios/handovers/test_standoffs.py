"""Two instances that each hold a dataset for which the other waits."""

import asyncio

import pytest

from tests.support.stand_ins import A_SET, DATABASE, TWO_DATASETS

pytestmark = [pytest.mark.slow, pytest.mark.looptime(noop_cycles=0)]
INDEX = {"index": TWO_DATASETS["index"]}


def attached_to(site):
    return [e.params["InstanceId"] for e in site.ec2.calls if e.action == "AttachVolume"]


async def wanted_back(site, agent, disk):
    return (await site.world.ask(lambda it: it.claims.get(agent.instance, disk, 0))).wanted_back


@pytest.mark.parametrize("zone", ["us-east-1a", "us-east-1b"])
@pytest.mark.parametrize(
    ("kept", "lost"), [(DATABASE, INDEX), (A_SET, INDEX), (INDEX, A_SET)], ids=",".join
)
async def test_the_later_instance_gives_its_part_to_the_earlier(open_site, kept, lost, zone):
    site = await open_site(kept | lost, count=2)
    standbys = [await site.standby(zone=zone), await site.standby()]

    await site.holder.lose(*lost)

    await site.assert_rests_with(site.holder)
    assert standbys[0].instance in attached_to(site)
    assert [each.mounted for each in standbys] == [{}, {}]


async def test_only_the_later_instance_is_asked_and_only_for_what_the_earlier_waits_for(open_site):
    site = await open_site(TWO_DATASETS, count=3)
    standby = await site.standby(
        claims=TWO_DATASETS | {"own": INDEX["index"] | {"tags": {"a": "b"}}}
    )
    await site.world.until(lambda: standby.mounted, within=60)
    standby.kill()

    await site.holder.lose("index")
    await asyncio.sleep(20)

    assert await wanted_back(site, standby, "db") == [site.runs[0].volumes["index"]]
    assert await wanted_back(site, site.holder, "index") == []


@pytest.mark.parametrize("claims", [DATABASE, TWO_DATASETS], ids=["one dataset", "two"])
async def test_after_a_notice_no_part_passes_an_earlier_standby_in_another_zone(open_site, claims):
    site = await open_site(claims, count=2)
    far, near = await site.standby(zone="us-east-1b"), await site.standby()

    site.holder.give_notice()

    await site.assert_rests_with(far)
    assert near.instance not in attached_to(site)
