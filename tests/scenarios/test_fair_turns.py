"""One group's burst holds up no other, and what cannot be served in time is told so truly."""

import asyncio

import pytest

from attachsvc.common.access import Caller, Role
from attachsvc.common.tags import GROUP_TAG
from attachsvc.service import fairness
from attachsvc.service.store.batches import BATCH_SIZE
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)

TRANSITION = 2.5


def pair_of(world, group, *, attached=False):
    instance = world.ec2.add_instance(tags={GROUP_TAG: group})
    return world.ec2.add_volume(tags={GROUP_TAG: group}, on=attached and instance), instance


def agent_of(instance):
    return Caller(f"agent:{instance}", Role.AGENT, instance, "token")


async def timed(world, request):
    began = world.now()
    return await request, world.now() - began


@pytest.mark.parametrize("verb", ["attach", "detach"])
@pytest.mark.slow
async def test_a_call_in_another_group_passes_a_burst_which_keeps_its_order(start, verb):
    world = await start(mutation_burst=2, mutation_rate=4)
    world.ec2.attach_seconds = world.ec2.detach_seconds = TRANSITION
    ask = getattr(world, verb)
    runners = [pair_of(world, "ci", attached=verb == "detach") for _ in range(40)]
    database = pair_of(world, "db", attached=verb == "detach")
    await world.ask(lambda it: it.inventory.sweep())  # until then an attach needs one more read
    for each in runners:
        await ask(*each, wait=0.05)

    answer, seconds = await timed(world, ask(*database))

    assert answer.state == f"{verb}ed"
    assert seconds < 1.5 * TRANSITION
    await asyncio.sleep(10)
    order = [each.params["VolumeId"] for each in world.sent(verb.title())]
    assert order.index(database[0]) < 15
    assert [each for each in order if each != database[0]] == [volume for volume, _ in runners]


@pytest.mark.slow
async def test_two_bursts_share_the_calls_evenly(start):
    world = await start(mutation_burst=1, mutation_rate=2)
    first, second = ([pair_of(world, group) for _ in range(15)] for group in ("a", "b"))
    for each in first + second:
        await world.attach(*each, wait=0)

    await asyncio.sleep(10)

    volumes = [each.params["VolumeId"] for each in world.sent("AttachVolume")]
    assert 16 <= len(volumes) < 30
    assert abs(2 * len(set(volumes) & dict(second).keys()) - len(volumes)) <= 3


async def test_a_read_in_another_group_is_in_the_next_batch(start):
    world = await start()
    observer = world.service.deps.observer
    (_, runner), (volume, database) = pair_of(world, "ci"), pair_of(world, "db")
    await asyncio.gather(world.mapping(runner), world.mapping(database))

    observer.directory.work_for(runner)
    flood = [observer.volumes.want(f"vol-{number:017x}") for number in range(4000)]
    observer.directory.work_for(database)
    read, seconds = await timed(world, observer.volumes.read(volume))

    assert read.value.id == volume and seconds < 0.5
    assert sum(each.done() for each in flood) < 1000


async def test_a_write_in_another_group_passes_those_that_wait_for_the_database(start):
    world = await start()
    (_, runner), database = pair_of(world, "ci"), pair_of(world, "db")
    await asyncio.gather(world.mapping(runner), world.mapping(database[1]))
    await asyncio.sleep(0.5)  # until the first sweep has written, so that the store is idle
    deps = world.service.deps

    deps.observer.directory.work_for(runner)
    flood = [deps.tasks.spawn(deps.store.write(lambda tx: None)) for _ in range(500)]
    assert not (await world.attach(*database, wait=0)).finished

    assert sum(each.done() for each in flood) <= 2 * BATCH_SIZE  # those of two transactions


async def test_a_new_instance_passes_the_new_instances_that_make_another_claim(start):
    world = await start()
    volume, database = pair_of(world, "db")
    deps = world.service.deps

    deps.observer.directory.work_for(world.ec2.add_instance(), "cache")
    flood = [deps.observer.instances.want(f"i-{number:017x}") for number in range(4000)]
    answer = await world.claim("data", database, {GROUP_TAG: "db"}, wait=0)

    assert answer.volume_id == volume
    assert sum(each.done() for each in flood) < 1000


async def test_new_instances_get_only_a_few_turns_whatever_their_claims_are_named(start):
    world = await start()
    directory, groups = world.service.deps.observer.directory, set()
    instance = world.ec2.add_instance(tags={GROUP_TAG: "ci"})

    for number in range(1000):
        directory.work_for(instance, f"claim-{number}")
        groups.add(fairness.current_group())
    await world.mapping(instance)

    assert 1 < len(groups) <= 8
    assert fairness.current_group() == "ci"


async def test_a_wait_that_runs_out_tells_what_the_request_is_waiting_for_by_then(start):
    world = await start(mutation_burst=1, mutation_rate=0.1)
    await world.attach(*pair_of(world, "ci"))

    answer = await world.attach(*pair_of(world, "ci"), wait=2)

    assert answer.waiting_for == "its turn at EC2's rate limit for AttachVolume"


async def test_a_wait_ends_on_time_while_the_database_is_too_busy_to_be_read(start, monkeypatch):
    world = await start()
    world.ec2.attach_seconds = 60
    request = asyncio.create_task(timed(world, world.attach(*pair_of(world, "ci"), wait=2)))
    await asyncio.sleep(1)

    monkeypatch.setattr(world.service.deps.store, "read", lambda *_, **__: asyncio.Future())
    answer, seconds = await request

    assert answer.state == "attaching" and seconds < 3


@pytest.mark.slow
async def test_a_full_backlog_refuses_only_the_group_that_filled_it(start):
    world = await start(max_unfinished=20)
    world.ec2.attach_seconds = 60
    for _ in range(20):
        await world.attach(*pair_of(world, "ci"), wait=0)

    refused = await refusal(world.attach(*pair_of(world, "ci"), wait=0))
    assert refused.code == "too_many_requests" and refused.retry_after
    for group in "abcde":
        assert not (await world.attach(*pair_of(world, group), wait=0)).finished
    for group in "af":  # the first has had its part, and for the second the extra room is used up
        refused = await refusal(world.attach(*pair_of(world, group), wait=0))
        assert refused.code == "too_many_requests"


async def test_what_our_own_queue_holds_up_is_answered_within_its_wait(start):
    world = await start(poll_share=0.001)
    accepted, shed = pair_of(world, "ci"), pair_of(world, "ci")
    for _ in range(2):
        await world.ask(lambda it: it.volumes.get(world.ec2.add_volume()))

    (error, seconds), (answer, other_seconds) = await asyncio.gather(
        timed(world, refusal(world.attach(*shed, wait=5, caller=agent_of(shed[1])))),
        timed(world, world.attach(*accepted, wait=5)),
    )

    assert error.code == "too_many_requests" and error.retry_after and "busy" in error.detail
    assert not answer.finished
    assert max(seconds, other_seconds) < 5.1
    assert (await refusal(world.ask(lambda it: it.volumes.get(shed[0])))).code == error.code


async def test_ec2_is_blamed_when_it_is_silent(start):
    world = await start()
    volume, instance = pair_of(world, "ci")
    world.ec2.outage = "silent"

    request = world.attach(volume, instance, wait=5, caller=agent_of(instance))
    error, seconds = await timed(world, refusal(request))

    assert (error.code, error.detail) == ("unavailable", "EC2 did not answer within 5 s")
    assert seconds < 5.1
