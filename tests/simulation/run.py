"""Runs one seed: the story, the calm at its end, and the checks."""

import asyncio
from dataclasses import dataclass

from tests.simulation import actions, calm, checks
from tests.simulation.checks import state
from tests.simulation.checks.past import Broken, Past
from tests.simulation.narration import narrate, note_new_events
from tests.simulation.speed.loop import TimerLoop
from tests.simulation.story import Story
from tests.support.world import logged_crashes, wipe


@dataclass(frozen=True)
class Verdict:
    seed: int
    failures: list  # the first complaint of each check
    lines: list  # the whole story in order, if it was asked for
    requests: int
    restarts: int


def run(database, seed, *, narrated=False):
    wipe(database)
    with asyncio.Runner(loop_factory=TimerLoop) as runner, logged_crashes() as crashes:
        return runner.run(_judge(database, seed, narrated, crashes))


async def _judge(database, seed, narrated, crashes):
    story, failures = Story(database, seed), []

    def apply(check, subject):
        try:
            check(subject)
        except Broken as broken:
            failures.append(str(broken))

    def on_write(replica, moment):
        if moment == "after" and not failures:
            apply(state.check_store, story)
        if moment == "after" and narrated:
            note_new_events(story)
        story.maybe_crash(replica)

    story.world.on_write = on_write
    asyncio.get_running_loop().set_exception_handler(lambda _, context: crashes.append(context))
    try:
        await _tell(story)
    except Broken as broken:
        failures.append(str(broken))
    finally:
        await story.close()
    past = Past(story)
    for check in checks.OF_HISTORY:
        apply(check, past)
    lines = narrate(story) if narrated else []
    restarts = len(story.world.replicas) - story.replica_count
    return Verdict(seed, [*map(str, crashes), *failures], lines, len(past.requests), restarts)


async def _tell(story):
    for _ in range(story.replica_count):
        await story.start_replica()
    await actions.play(story)
    await calm.come_to_rest(story)
    await state.check_mappings(story)
    state.check_leaks(Past(story))
    await calm.make_feasible_requests(story)
