"""A move's copy is as blank as its original. A restore's never is."""

import asyncio
import uuid

import pytest

from tests.support.ec2sim import ZONE
from tests.support.jobs import IN_DB, OTHER_ZONE
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)

UUID = uuid.UUID(int=1)


async def attached(world, volume):
    instance = world.ec2.add_instance(zone=world.ec2.volume(volume).zone, tags=IN_DB)
    await world.attach(volume, instance)
    return volume, instance


async def test_a_blank_volume_can_be_formatted_after_any_number_of_moves(begin):
    world, jobs = await begin()
    volume = await jobs.settled_volume()
    pair = await attached(world, volume)
    await world.report(pair[1], volume)
    await world.report(pair[1])
    await world.detach(*pair)
    for zone in (OTHER_ZONE, ZONE):
        volume = (await jobs.move(volume, zone)).volume_id

    grant = await world.grant_format(*await attached(world, volume), uuid=UUID, noise=True)

    assert grant.uuid == UUID and not grant.approved


@pytest.mark.parametrize("past", ["no agent reported it", "older than the database"])
async def test_the_copy_of_one_that_only_may_be_blank_needs_an_admins_word(begin, past):
    world, jobs = await begin()
    if past == "older than the database":
        volume = world.ec2.add_volume(tags=IN_DB)
    else:
        await world.detach(*await attached(world, volume := await jobs.settled_volume()))
    pair = await attached(world, (await jobs.move(volume)).volume_id)

    assert "allow-format" in (await refusal(world.grant_format(*pair, uuid=UUID))).detail
    await world.grant_format(*pair, approve=True)
    assert (await world.grant_format(*pair, uuid=UUID)).uuid == UUID


@pytest.mark.parametrize("past", ["had a filesystem", "restored", "restored and moved"])
async def test_any_other_copy_is_never_formatted(begin, past):
    world, jobs = await begin()
    volume = await jobs.settled_volume()
    if past == "had a filesystem":
        _, instance = await attached(world, volume)
        await world.report(instance, volume, filesystems=[volume])
        await world.report(instance)
        await world.detach(volume, instance)
    else:
        snapshot = world.ec2.add_snapshot(volume)
        volume = (await jobs.create(replaces=volume, snapshot_id=snapshot)).volume_id
        await asyncio.sleep(15)
    if past != "restored":
        volume = (await jobs.move(volume)).volume_id

    refused = await refusal(world.grant_format(*await attached(world, volume), approve=True))

    assert "came from the snapshot" in refused.detail
