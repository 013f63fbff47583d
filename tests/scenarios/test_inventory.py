"""The inventory follows EC2, and costs no write while nothing changes."""

import asyncio

import pytest

from attachsvc.common.tags import CLASS_TAG, GROUP_TAG
from attachsvc.service.store.dataset.inventory import Query

pytestmark = pytest.mark.looptime(noop_cycles=0)

CI = {GROUP_TAG: "ci"}


async def listed(world, **filters):
    page = await world.ask(lambda it: it.volumes.page(Query(1000, **filters)))
    return {each.volume_id: each for each in page.items}


async def test_a_sweep_lists_what_has_a_group_and_forgets_what_is_gone(start):
    world = await start()
    idle = world.ec2.add_volume(tags=CI | {"Name": "old cache"}, size=500)
    held = world.ec2.add_volume(tags=CI, on=(holder := world.ec2.add_instance()))
    deleted, untagged = (world.ec2.add_volume(tags=CI) for _ in range(2))
    world.ec2.add_volume(tags={"Name": "not ours"})
    await asyncio.sleep(61)
    before = await listed(world)
    assert set(before) == {idle, held, deleted, untagged}

    world.ec2.delete_volume(deleted)
    world.ec2.set_tags(untagged, {})
    await asyncio.sleep(120)

    after = await listed(world)
    assert set(after) == {idle, held}
    assert (after[idle].name, after[idle].size_gib, after[idle].type) == ("old cache", 500, "gp3")
    assert after[idle].idle_since == before[idle].idle_since is not None
    assert after[idle].observed_at > before[idle].observed_at
    assert [each.instance_id for each in after[held].attachments] == [holder]
    assert after[held].idle_since is None


async def test_a_sweep_that_finds_nothing_new_writes_nothing(start):
    world = await start()
    world.ec2.page_limit = 40
    for number in range(150):
        world.ec2.add_volume(tags=CI, on=world.ec2.add_instance() if number % 2 else None)
    await world.ask(lambda it: it.inventory.sweep())
    writes = []
    world.on_write = lambda *_: writes.append(world.now())
    await asyncio.sleep(1)

    await world.ask(lambda it: it.inventory.sweep())

    assert not writes
    assert len(await listed(world)) == 150


async def test_a_sweep_that_fails_removes_nothing(start):
    world = await start()
    volume = world.ec2.add_volume(tags=CI)
    await asyncio.sleep(61)
    world.ec2.denied.add("DescribeVolumes")
    await asyncio.sleep(200)

    assert world.now() - (await listed(world))[volume].observed_at.timestamp() > 180


async def test_our_own_changes_show_at_once_and_no_lagging_sweep_undoes_them(start):
    world = await start()
    volume, instance = world.ec2.add_volume(tags=CI), world.ec2.add_instance()
    await world.attach(volume, instance)
    assert list(await listed(world, state="in-use")) == [volume]
    await asyncio.sleep(30)

    await world.detach(volume, instance)
    freed_at = world.now()
    await listed(world)
    world.ec2.lag_reads(9, at_least=8)
    await world.ask(lambda it: it.inventory.sweep())

    found = (await listed(world, state="available"))[volume]
    assert found.idle_since.timestamp() == pytest.approx(freed_at, abs=1)


async def test_filters_are_literal_and_all_must_match(start):
    world = await start()
    odd = world.ec2.add_volume(tags=CI | {"a=b": '100%_\n"', CLASS_TAG: "db"})
    lower = world.ec2.add_volume(tags=CI | {"role": "pg"}, zone="us-east-1b")
    upper = world.ec2.add_volume(tags=CI | {"role": "PG", "other": "pg2"})
    await asyncio.sleep(61)

    for filters, expected in (
        ({"tags": ("role=pg",)}, {lower}),
        ({"tags": ("role=PG", "other=pg2")}, {upper}),
        ({"tags": ("role=pg", "other=pg2")}, set()),
        ({"tags": ("other=pg",)}, set()),
        ({"tags": ("role=%",)}, set()),
        ({"tags": ('a=b=100%_\n"',)}, {odd}),
        ({"class_name": "db"}, {odd}),
        ({"zone": "us-east-1b"}, {lower}),
        ({"after": min(odd, lower, upper)}, {odd, lower, upper} - {min(odd, lower, upper)}),
    ):
        assert set(await listed(world, **filters)) == expected, filters
