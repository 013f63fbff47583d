"""What happens in a story. An action is `async def action(story, instance, volume)`.

To add one, give it weights below. Each story draws one weight for each action, so that some
stories have much of it and some have none.
"""

import asyncio

from tests.simulation.actions import agents, callers, fleet, mishaps

STEPS = 30
WEIGHTS = {
    callers.attach: (30,),
    callers.detach: (25,),
    callers.claim: (5,),
    callers.fail_over: (0, 0, 6),
    agents.report: (0, 10, 30),
    agents.format_disk: (0, 0, 15),
    agents.approve_format: (0, 0, 1),
    agents.revoke_token: (4,),
    fleet.switch_power: (0, 8),
    fleet.meddle: (0, 0, 8),
    fleet.regroup: (0, 5),
    mishaps.spoil_next_call: (0, 10, 20),
    mishaps.break_ec2: (0, 6),
    mishaps.break_service: (0, 6),
    mishaps.step_clock: (0, 0, 5),
}


async def play(story):
    weights = {action: story.random.choice(each) for action, each in WEIGHTS.items()}
    if not story.revokes_tokens:
        weights[agents.revoke_token] = 0
    await play_steps(story, weights, STEPS, story.random.choice((0.2, 1, 2)), _start)


def _start(story, action):
    return action(story, story.random.choice(story.instances), story.random.choice(story.volumes))


async def play_steps(story, weights, count, pace, start, act=""):
    """Start the actions at random moments. Some are still going on when this returns."""
    random = story.random
    for step, action in enumerate(random.choices(list(weights), list(weights.values()), k=count)):
        story.begin_part(f"{act}{step}")
        story.spawn(start(story, action))
        await asyncio.sleep(random.expovariate(1 / pace))
