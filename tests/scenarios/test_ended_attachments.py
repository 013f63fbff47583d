"""What was true of one attachment ends with it: an agent's rights, its claim, and who asked."""

import asyncio

import pytest

from attachsvc.common.access import Caller, Role
from attachsvc.common.tags import GROUP_TAG
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)

CI, DB = {GROUP_TAG: "ci"}, {GROUP_TAG: "db"}
ALICE, BOB = (Caller(name, Role.OPERATOR, None, name) for name in ("alice", "bob"))


def in_one_group(world):
    instance = world.ec2.add_instance(tags=CI)
    return instance, world.ec2.add_volume(tags=CI), Caller("agent", Role.AGENT, instance, "1")


@pytest.mark.parametrize("attacher", ["hand", "operator"])
@pytest.mark.parametrize("end", ["agent", "operator", "hand", "hand, unnoticed", "failure"])
@pytest.mark.slow
async def test_an_agent_has_no_right_to_a_later_attachment(start, end, attacher):
    world = await start(reconcile_interval=3600)
    instance, volume, agent = in_one_group(world)
    if end == "failure":
        world.ec2.refuse("AttachVolume", "UnauthorizedOperation")
        await refusal(world.attach(volume, instance, caller=agent))
    else:
        await world.attach(volume, instance, caller=agent)
    if end in ("agent", "operator"):
        await world.detach(volume, instance, caller=agent if end == "agent" else BOB)
    elif end != "failure":
        world.ec2.detach_by_hand(volume)
    await asyncio.sleep(30)
    if end == "hand":
        await world.mapping(instance, fresh=True)
    world.ec2.set_tags(volume, DB)
    if attacher == "hand":
        world.ec2.attach_by_hand(volume, instance)
    else:
        await world.attach(volume, instance, caller=BOB)
    await asyncio.sleep(30)

    assert (await refusal(world.detach(volume, instance, caller=agent))).code == "forbidden"
    assert world.ec2.holders(volume) == [instance]


@pytest.mark.parametrize("own", [True, False])
async def test_a_queued_detach_needs_the_group_at_its_call_unless_it_is_the_agents_own(start, own):
    world = await start()
    instance, volume, agent = in_one_group(world)
    await world.attach(volume, instance, caller=agent if own else BOB)
    await world.attach(volume, instance, caller=ALICE)  # a repeat takes no right away
    await world.service.fleet.pause("bob", None)
    await world.detach(volume, instance, caller=agent, wait=0)
    world.ec2.set_tags(volume, DB)
    await asyncio.sleep(30)

    await world.service.fleet.resume("bob")

    assert (await world.get(volume, instance)).state == ("detached" if own else "attached")


async def test_an_agent_detaches_what_others_attached_within_its_group(start):
    world = await start()
    instance, volume, agent = in_one_group(world)
    world.ec2.attach_by_hand(volume, instance)

    assert (await world.detach(volume, instance, caller=agent)).state == "detached"


async def test_an_ended_claim_does_not_come_back_with_someone_elses_attachment(start):
    world = await start()
    instance, volume, _ = in_one_group(world)
    await world.claim("data", instance, CI)
    await world.detach(volume, instance)
    await asyncio.sleep(30)
    world.ec2.attach_by_hand(volume, instance)
    await world.service.fleet.pause("bob", None)

    await world.detach(volume, instance, wait=5)

    assert (await world.entry(volume, instance)).claim is None


async def asked(world, volume):
    told = await world.service.volumes.explain(volume)
    return {each.attachment.state: each.asked_by for each in told.attachments}


async def test_explain_names_who_asked_for_the_state_that_it_shows(start):
    world = await start()
    instance, volume, _ = in_one_group(world)
    await world.attach(volume, instance, caller=ALICE)
    assert await asked(world, volume) == {"attached": "alice"}

    world.ec2.refuse("DetachVolume", "UnauthorizedOperation")
    await refusal(world.detach(volume, instance, caller=BOB))
    assert await asked(world, volume) == {"attached": "alice"}

    await world.detach(volume, instance, caller=BOB, wait=0)
    assert await asked(world, volume) == {"detaching": "bob"}
    await asyncio.sleep(30)
    assert await asked(world, volume) == {"detached": "bob"}

    world.ec2.attach_by_hand(volume, instance)
    assert await asked(world, volume) == {"attached": None}

    await world.attach(volume, instance, caller=ALICE)
    await asyncio.sleep(30)
    world.ec2.detach_by_hand(volume, seconds=5)
    assert await asked(world, volume) == {"detaching": None}
    await asyncio.sleep(120)
    assert await asked(world, volume) == {"detached": None}


async def test_a_detach_for_a_takeover_was_asked_for_by_the_taker(start):
    world = await start()
    old, volume, _ = in_one_group(world)
    await world.attach(volume, old, caller=ALICE)
    world.ec2.stop(old)

    await world.attach(volume, world.ec2.add_instance(), caller=BOB, takeover=True, wait=5)

    assert await asked(world, volume) == {"detaching": "bob", "attaching": "bob"}


async def test_a_detach_that_finds_anothers_attachment_gone_takes_it_off_the_mapping(start):
    world = await start(reconcile_interval=3600)
    instance = world.ec2.add_instance()
    volume = world.ec2.add_volume(on=instance)
    assert (await world.entry(volume, instance)).state == "attached"
    world.ec2.detach_by_hand(volume)
    await asyncio.sleep(30)

    assert (await world.detach(volume, instance)).state == "detached"

    assert await world.entry(volume, instance) is None
    assert (await world.get(volume, instance)).state == "detached"
