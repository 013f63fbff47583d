"""An agent's sight of a disk says when to read EC2, and never what is true."""

import asyncio

import pytest

from attachsvc.common.access import Caller, Role
from attachsvc.service.control.requests import groups

pytestmark = pytest.mark.looptime(noop_cycles=0)
GROUP = {"attachsvc:group": "db"}


def describes(world):
    return len(world.sent("Describe"))


async def with_agent(start, **settings):
    world = await start(reconcile_interval=3600, **settings)
    instance, volume = world.ec2.add_instance(tags=GROUP), world.ec2.add_volume(tags=GROUP)
    await world.report(instance, disks=[])
    await asyncio.sleep(1)
    return world, instance, volume


async def lateness(world, request, volume, instance, state, hint):
    """How long after EC2 had finished the answer came."""
    answer = asyncio.ensure_future(request)
    await world.until(lambda: (world.truth(volume, instance) or (None,))[0] == state)
    finished = world.now()
    await hint()
    await answer
    return world.now() - finished


@pytest.mark.parametrize("seconds", [1, 2.5, 4])
@pytest.mark.parametrize("replicas", [1, 2])
async def test_a_hinted_attach_and_detach_are_quick_and_take_few_reads(start, seconds, replicas):
    world, instance, volume = await with_agent(start, shared=replicas > 1)
    world.ec2.attach_seconds = world.ec2.detach_seconds = seconds
    on = await world.start() if replicas > 1 else None
    agent = Caller("agent", Role.AGENT, instance_id=instance, token_id="t")
    for ask, state, disks in ((world.attach, "attached", [volume]), (world.detach, None, [])):
        before = describes(world)

        def hint(disks=disks):
            return world.report(instance, disks=disks, on=on)

        request = ask(volume, instance, caller=agent, on=on)
        late = await lateness(world, request, volume, instance, state, hint)
        await asyncio.sleep(30)

        assert late < 0.35 and describes(world) - before <= 5


async def test_a_hint_that_never_comes_costs_only_time(start):
    world, instance, volume = await with_agent(start)
    request = world.attach(volume, instance)

    assert (
        await lateness(world, request, volume, instance, "attached", lambda: asyncio.sleep(0)) < 3.3
    )


async def test_an_early_hint_proves_nothing_and_quickens_the_polls(start):
    world, instance, volume = await with_agent(start)
    world.ec2.attach_seconds = 62
    answer = asyncio.ensure_future(world.attach(volume, instance))
    await asyncio.sleep(60)

    await world.report(instance, disks=[volume])

    await asyncio.sleep(1.5)
    assert not answer.done()
    assert (
        await lateness(world, answer, volume, instance, "attached", lambda: asyncio.sleep(0)) < 0.4
    )


@pytest.mark.parametrize("disks", [None, []], ids=["no hints", "a stopped instance"])
async def test_polls_stay_quick_where_no_hint_can_come(start, disks):
    world, instance, volume = await with_agent(start)
    await world.report(instance, disks=disks)
    if disks is not None:
        world.ec2.stop(instance)
        await asyncio.sleep(60)
    world.ec2.attach_seconds = 1
    request = world.attach(volume, instance)

    assert (
        await lateness(world, request, volume, instance, "attached", lambda: asyncio.sleep(0)) < 0.4
    )


@pytest.mark.parametrize("ahead", [0, 3])
async def test_a_change_by_hand_shows_within_seconds(start, ahead):
    world, instance, volume = await with_agent(start)
    world.ec2.attach_seconds = world.ec2.detach_seconds = ahead

    world.ec2.attach_by_hand(volume, instance, "/dev/sdf")
    await world.report(instance, disks=[volume])
    await asyncio.sleep(ahead + 2.5)
    assert (await world.entry(volume, instance)).state == "attached"

    world.ec2.detach_by_hand(volume, instance)
    await world.report(instance, disks=[])
    await asyncio.sleep(ahead + 2.5)
    assert await world.entry(volume, instance) is None


@pytest.mark.slow
async def test_an_agent_that_cries_wolf_changes_nothing_and_costs_few_reads(start):
    world, instance, volume = await with_agent(start)
    before = describes(world)

    for turn in range(101):
        await world.report(instance, disks=[] if turn % 2 else [volume])
        await asyncio.sleep(0.1)
    assert describes(world) - before <= 6
    await asyncio.sleep(600)

    assert describes(world) - before <= 12 and await world.entry(volume, instance) is None


async def test_the_reads_that_check_an_agents_group_serve_its_attach_too(start):
    world, instance, volume = await with_agent(start)
    agent = Caller("agent", Role.AGENT, instance_id=instance, token_id="t")
    before = len(world.ec2.calls)

    await world.attach(volume, instance, caller=agent)

    first = [each.action for each in world.ec2.calls[before : before + 3]]
    assert sorted(first[:2]) + first[2:] == ["DescribeInstances", "DescribeVolumes", "AttachVolume"]


async def test_they_do_not_if_the_volume_has_changed_since_they_began(start, monkeypatch):
    world, instance, volume = await with_agent(start)
    agent = Caller("agent", Role.AGENT, instance_id=instance, token_id="t")
    other, check = world.ec2.add_instance(), groups.check

    async def overtaken(*arguments, **options):
        membership = await check(*arguments, **options)
        await world.attach(volume, other, wait=0)
        return membership

    monkeypatch.setattr(groups, "check", overtaken)

    await world.attach(volume, instance, caller=agent, wait=0)

    (record,) = (each for each in world.records() if each.instance_id == instance)
    assert record.fresh_after == record.attach.at
