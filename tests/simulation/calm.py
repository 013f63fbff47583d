"""The end of every story: the faults stop, all comes to rest, and then every request must work."""

import asyncio

from attachsvc.service.store.attachment import attachments
from tests.simulation.actions import agents, callers, fleet
from tests.simulation.checks.past import SLACK, Broken, require
from tests.simulation.story import GROUP_TAG, GROUPS, POOL, SETTLE_TIME
from tests.support.ec2sim.things import SPOT_STOP

_LONGEST_REST = 400  # seconds, from the end of the faults
_LONGEST_REQUEST = 60  # an earlier call that may still land can hold it up for `watch_time`


async def come_to_rest(story):
    story.calm_from = story.now()
    story.ec2.calm()
    try:
        async with asyncio.timeout(_LONGEST_REST):
            await story.let_all_finish()
            story.ec2.calm()  # again, for the mishaps that had only just begun
            await _until_idle(story)
    except TimeoutError:
        followed = [each for each in story.notes.requests if each.closed > story.now()]
        active = [each for each in story.world.records() if each.active]
        raise Broken(f"never ends: {story.unfinished_jobs()} {followed} {active}") from None
    await story.world.ask(lambda it: it.reconciler.sweep())
    await asyncio.sleep(SLACK)


async def _until_idle(story):
    idle_since = story.now()
    while story.now() - idle_since < 3 + SETTLE_TIME:
        await asyncio.sleep(1)
        pending = any(each.outcome == "pending" for each in story.ec2.calls)
        pending = pending or story.unfinished_jobs()
        if pending or story.world.transact(attachments.count_active, write=False):
            idle_since = story.now()


async def make_feasible_requests(story):
    """Every volume leaves its holders and goes to an instance. Then comes one finale."""
    ec2, random = story.ec2, story.random
    story.begin_part("calm")
    finale = random.choice(FINALES)
    for each in story.instances:
        if ec2.instance_state(each) == "stopped":
            ec2.start(each)
    running = [each for each in story.instances if ec2.instance_state(each) == "running"]
    running = running or [story.add_instance(story.some_group())]
    reporting = [each for each in running if any(e.instance == each for e in story.notes.reports)]
    await together(agents.mount_only(story, each, []) for each in reporting)
    held = [(holder, volume) for volume in story.volumes for holder in ec2.holders(volume)]
    await together(must(story, "detach", *pair) for pair in held)
    free_slots = running * min(story.slots - 1, len(story.volumes))
    random.shuffle(free_slots)
    pairs = list(zip(free_slots, story.volumes, strict=False))
    await together(must(story, "attach", *pair, restore=True) for pair in pairs)
    await finale(story, *random.choice(pairs))


async def together(works):
    outcomes = await asyncio.gather(*works, return_exceptions=True)
    for each in outcomes:
        if isinstance(each, BaseException):
            raise each
    return outcomes


async def must(story, kind, instance, volume, *, by_agent=False, **options):
    request = await callers.send(
        story, kind, instance, volume, options, by_agent=by_agent, wait=_LONGEST_REQUEST
    )
    require(request, "in the calm, the agent of", instance, "could not log in")
    require(request.succeeded, "in the calm, a feasible request failed:", request, request.reply)


async def _take_over(story, holder, volume):
    taker = story.add_instance(GROUPS[0])
    if story.ec2.instance(holder).can_hibernate:  # a temptation first, which the checks judge
        story.ec2.stop(holder, hibernate=True, code=SPOT_STOP)
        await asyncio.sleep(SETTLE_TIME)
        await callers.send(story, "attach", taker, volume, {"takeover": True})
        story.ec2.start(holder)
    fleet.stop(story, holder)
    await asyncio.sleep(SETTLE_TIME)  # for no read to show it running or hibernated any more
    await must(story, "attach", taker, volume, takeover=True)


async def _move_to_a_named_device(story, holder, volume):
    await must(story, "detach", holder, volume)
    await must(story, "attach", story.add_instance(GROUPS[0]), volume, device="/dev/sdf")


async def _claim(story, *_):
    story.add_volume(GROUPS[0], POOL)
    await must(story, "claim", story.add_instance(GROUPS[0]), None, by_agent=True)


async def _share(story, *_):
    volume = story.add_volume(GROUPS[0], {}, multi_attach=True)
    for _ in range(2):
        await must(story, "attach", story.add_instance(GROUPS[0]), volume, shared=True)


async def _format_a_new_volume(story, *_):
    """Then a second agent is tempted, by that volume and by one that no agent has looked at."""
    first, second = story.add_instance(GROUPS[0]), story.add_instance(GROUPS[0])

    async def use(*, by_agent):
        encrypted = not by_agent or story.random.random() < 0.5
        volume = story.add_volume(GROUPS[0], {}, encrypted=encrypted, new=True)
        await asyncio.sleep(SETTLE_TIME)
        if not by_agent and story.random.random() < 0.5:  # which lapses with the use that follows
            await agents.approve_format(story, first, volume)
        await must(story, "attach", first, volume, by_agent=by_agent)
        if by_agent:
            await asyncio.sleep(SETTLE_TIME)
            note = await agents.format_disk(story, first, volume)
            require(note and note.granted, "in the calm, a new volume got no format:", note)
        await must(story, "detach", first, volume)
        await must(story, "attach", second, volume)
        await agents.format_disk(story, second, volume)

    await together([use(by_agent=True), use(by_agent=False)])


async def _release_after_regrouping(story, holder, volume):
    """An agent may end its own attachment, whatever has become of the tags, but not the next."""
    group = story.ec2.instance(holder).tags[GROUP_TAG]
    story.ec2.set_tags(volume, story.ec2.volume(volume).tags | {GROUP_TAG: group})
    await asyncio.sleep(SETTLE_TIME)
    await must(story, "attach", holder, volume, by_agent=True)
    await fleet.regroup(story, holder, volume)
    await must(story, "detach", holder, volume, by_agent=True)
    await must(story, "attach", holder, volume)
    await asyncio.sleep(SETTLE_TIME)
    await callers.send(story, "detach", holder, volume, {}, by_agent=True)


FINALES = (
    _take_over,
    _move_to_a_named_device,
    _claim,
    _share,
    _format_a_new_volume,
    _release_after_regrouping,
)
