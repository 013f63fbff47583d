"""Runs seeds, one after another on one database."""

import asyncio
from dataclasses import dataclass

import looptime

from tests.simulation import checks
from tests.simulation.story import Story
from tests.support.world import EPOCH, logged_crashes, wipe


@dataclass(frozen=True)
class Verdict:
    seed: int
    failure: str | None
    lines: list  # the whole story in order, if it was asked for
    requests: int
    kills: int


def run(database, seed, *, narrate=False):
    wipe(database)
    with asyncio.Runner(loop_factory=_fast_loop) as runner:
        return runner.run(_judge(database, seed, narrate))


def _fast_loop():
    return looptime.new_event_loop(start=0, noop_cycles=0, _enabled=True)


async def _judge(database, seed, narrate):
    story, failures = Story(database, seed), []
    crash_maybe = story.world.on_write

    def on_write(replica, moment):
        if moment == "after":
            try:
                checks.check_store(story)
            except checks.Broken as broken:
                failures.append(str(broken))
        crash_maybe(replica, moment)

    story.world.on_write = on_write
    asyncio.get_running_loop().set_exception_handler(
        lambda _, context: failures.append(str(context))
    )
    with logged_crashes() as crashes:
        try:
            await story.tell()
            await checks.come_to_rest(story)
            checks.check_history(story)
        except checks.Broken as broken:
            failures.append(str(broken))
        finally:
            await story.world.close()
    failure = next(iter([*map(str, crashes), *failures]), None)
    kills = len(story.world.replicas) - story.replica_count
    return Verdict(seed, failure, _narrate(story) if narrate else [], len(story.requests), kills)


def _narrate(story):
    ec2, lines = story.ec2, []
    for number, each in enumerate(story.requests):
        lines.append(
            (
                each.began,
                f"request {number}: {each.kind} {each.volume} {each.instance} {each.options}",
            )
        )
        state = getattr(each.reply, "state", None) or getattr(each.reply, "code", "no reply")
        lines.append((each.ended or each.began, f"reply {number}: {state}"))
    for each in ec2.calls:
        if not each.action.startswith("Describe"):
            params = " ".join(map(str, each.params.values()))
            lines.append(
                (each.at, f"call: {each.action} {params} {each.fault or ''} {each.outcome}")
            )
    for each in story.world.events():
        lines.append(
            (each.at.timestamp(), f"event: {each.volume_id} {each.instance_id} {each.detail}")
        )
    for each in story.mounts:
        lines.append(
            (each.began, f"mounted: {each.volume} {each.instance} until {each.ended - EPOCH:.3f}")
        )
    for volume in story.volumes:
        for instance in story.instances:
            for since, now in ec2.history(volume, instance)[1:]:
                state = f"{now.state} {now.device} by {now.by}" if now else "gone"
                lines.append((since, f"EC2: {volume} {instance} {state}"))
    return [f"{at - EPOCH:8.3f} {text}" for at, text in sorted(lines, key=lambda each: each[0])]
