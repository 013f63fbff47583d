"""Short plots around one handover, each of which chance alone would seldom bring about."""

import asyncio

from tests.simulation.actions import mishaps
from tests.simulation.checks.past import SLACK
from tests.simulation.handovers import actions

_HEARD_OF = 2 * SLACK + 1  # seconds after which the checks expect the service to know of a thing


async def play(story):
    if story.twist and await actions.until(story, lambda: story.fleet.running, 60):
        story.begin_part("twist")
        await globals()[story.twist](story)


async def pause_first(story):
    story.spawn(mishaps.pause(story, story.any_replica(), _HEARD_OF + 10))
    await asyncio.sleep(_HEARD_OF)
    await _hand_over(story)


async def lose_the_standbys(story):
    """Their agents die, while their claims go on waiting."""
    for agent in (each for each in story.fleet.agents.values() if not each.run):
        story.spawn(actions.kill_agent_for(story, agent, _HEARD_OF + 30))
    await asyncio.sleep(_HEARD_OF)
    await _hand_over(story)


async def think_again(story):
    """The handover is cancelled when the program has stopped, as its volumes begin to leave."""
    holder = story.fleet.agents[story.fleet.runs[-1].instance]
    story.spawn(_hand_over(story))
    if await actions.until(story, lambda: not holder.mounted, 60, every=0.05):
        await asyncio.sleep(0.2)
        await actions.cancel(story)


async def come_apart(story):
    """A standby gets one of two datasets, and the holder keeps the other."""
    await story.fleet.agents[story.fleet.runs[-1].instance].lose("index")


async def go_far(story):
    """Every standby is in the other zone."""
    await _hand_over(story)


def _hand_over(story):
    run = story.fleet.runs[-1]
    return actions.hand_over(story, run.instance, next(iter(run.volumes.values())))
