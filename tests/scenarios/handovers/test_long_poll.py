"""The long poll by which agents hear of the service's requests."""

import asyncio

import pytest

pytestmark = pytest.mark.looptime(noop_cycles=0)


def poll(world, instance, seen, wait=50, on=None):
    return world.ask(lambda it: it.agent_requests.poll(instance, seen, wait, by_agent=True), on)


async def test_a_request_reaches_an_agent_that_polls_another_replica(open_site):
    site = await open_site(settings={"shared": True})
    await site.standby()
    site.holder.kill()
    world, holder, follower = site.world, site.holder.instance, await site.world.start()
    idle = await poll(world, holder, None, on=follower)
    polling = asyncio.ensure_future(poll(world, holder, idle.version, on=follower))

    job = await site.hand_over(wait=1)

    [request] = polling.result().items
    assert (request.kind, request.volume_ids) == ("release", [site.volume])
    assert await poll(world, holder, polling.result().version, on=follower) == idle
    assert (await site.jobs.ended(job)).error


async def test_idle_polls_read_nothing_and_each_agent_holds_only_one(start, monkeypatch):
    world, instances = await start(), [f"i-{each:017x}" for each in range(50)]
    version, reads = (await poll(world, instances[0], None)).version, []
    read = world.replica.store.read
    monkeypatch.setattr(
        world.replica.store, "read", lambda work, **more: reads.append(work) or read(work, **more)
    )

    earlier, later = (
        [asyncio.ensure_future(poll(world, each, version)) for each in instances] for _ in range(2)
    )
    await asyncio.sleep(1)

    assert all(each.done() for each in earlier) and not any(each.done() for each in later)
    await asyncio.wait(later)
    assert not [each for each in reads if each.__module__.endswith("agent_requests")]
