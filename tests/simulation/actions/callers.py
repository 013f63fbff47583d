"""Requests to attach, claim and detach. Each is noted, and followed until it is over."""

import asyncio
import contextlib

from attachsvc.common.access import ANYONE
from attachsvc.common.errors import Code, Error
from attachsvc.service.core.attachment.record import Pair
from tests.simulation.actions import agents, fleet
from tests.simulation.notes import Request
from tests.simulation.story import POOL
from tests.support.replica import Killed

CLAIM = "cache"


async def attach(story, instance, volume):
    by_agent = is_by_agent(story, instance)
    options = story.some(takeover=0.25, shared=0.3, restore=0.02 if by_agent else 0.5)
    if story.random.random() < 0.25:
        options["device"] = story.random.choice(("f", "/dev/sdf", "xvdf", "/dev/sdg"))
    await send(story, "attach", instance, volume, options, by_agent=by_agent)


async def detach(story, instance, volume):
    if story.random.random() < 0.7 and (holders := story.ec2.holders(volume)):
        instance = holders[0]
    if story.random.random() < 0.03:
        volume = story.ec2.root_volume(instance) or volume
    options = story.some(force=0.05, override=0.05)
    await send(story, "detach", instance, volume, options, by_agent=is_by_agent(story, instance))


async def claim(story, instance, _):
    options = story.some(takeover=0.4)
    await send(story, "claim", instance, None, options, by_agent=is_by_agent(story, instance))


async def fail_over(story, instance, volume):
    """The holder stops or hibernates, another reaches for its volume, and it comes back."""
    holder = next((each for each in story.ec2.holders(volume) if each != instance), None)
    if holder and story.ec2.instance_state(holder) == "running":
        fleet.stop_somehow(story, holder)
        story.spawn(fleet.start_later(story, holder, story.random.choice((1, 3, 12))))
    by_agent = is_by_agent(story, instance)
    await send(story, "attach", instance, volume, {"takeover": True}, by_agent=by_agent)


def is_by_agent(story, instance):
    lucky = story.random.random() < story.agent_share
    return lucky and story.ec2.instance_state(instance) == "running"


async def send(story, kind, instance, volume, options, *, by_agent=False, wait=None):
    """The request, once it is over. None if its agent could not log in."""
    world, on = story.world, story.any_replica()
    caller = await agents.caller_for(story, instance, on) if by_agent else ANYONE
    if caller is None:
        return None
    request = Request(kind, instance, volume, options, by_agent, story.now())
    story.notes.requests.append(request)
    wait = story.random.choice((0, 1, 15, 15, 15)) if wait is None else wait
    arguments = (CLAIM, instance, POOL) if kind == "claim" else (volume, instance)
    try:
        request.reply = await getattr(world, kind)(
            *arguments, wait=wait, on=on, caller=caller, **options
        )
        request.volume = request.reply.volume_id
    except Error as error:
        request.reply = error
    except Killed:
        pass
    request.ended = story.now()
    if request.unanswered:
        await outwait_frozen_replicas(story)
    if request.accepted or request.unanswered:
        async with story.following[instance, request.volume]:  # one long poll at a time is cheaper
            await _follow(story, request)
    request.closed = story.now()
    if request.succeeded:
        await _look_at_mapping(story, request, on)
    return request


async def _follow(story, request):
    pair = Pair(request.instance, request.volume)
    if request.volume:
        request.end = await until_over(story, lambda it: it.attachments.get(pair, 300))
    if request.kind == "claim":  # it may go on to another volume
        last = await until_over(story, lambda it: it.claims.get(request.instance, CLAIM, 300))
        request.last_volume = last and last.volume_id
        if request.accepted and not request.volume and last:  # it was between two volumes
            request.end, request.volume = last, last.volume_id
        elif last and last.error and request.end and request.end.state == "detached":
            request.end = last  # its last volume was still leaving, and it found no other


async def until_over(story, get):
    """The finished attachment, or None if the service knows of none."""
    while (found := await look_up(story, get)) and not found.finished:
        pass
    return found


async def look_up(story, get):
    """The first answer that any replica gives, or None if the service knows of no attachment."""
    while True:
        try:
            return await story.world.ask(get, story.any_replica())
        except (Error, Killed) as error:
            if getattr(error, "code", None) == Code.ATTACHMENT_NOT_FOUND:
                return None
            await asyncio.sleep(1)
            await story.may_start.wait()


async def outwait_frozen_replicas(story):
    """One that has said `unavailable` may yet store the request."""
    while True:
        await asyncio.sleep(1)
        if not any(e.kind == "freeze" and e.ended > story.now() - 1 for e in story.notes.troubles):
            return


async def _look_at_mapping(story, request, on):
    with contextlib.suppress(Error, Killed):
        mapping = await story.world.mapping(request.instance, on=on)
        same = (each for each in mapping.devices if each.volume_id == request.volume)
        request.entry = next(same, None)
        request.entry_at = None if mapping.stale else story.now()
