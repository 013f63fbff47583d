"""What goes wrong with EC2, the guests, the service's processes and its database."""

import asyncio
import contextlib

from attachsvc.common.errors import Error
from tests.support.ec2sim.faults import MUTATIONS
from tests.support.replica import Killed


async def spoil_next_call(story, *_):
    ec2, random = story.ec2, story.random
    action = random.choice(MUTATIONS)
    if random.random() < 0.6:
        ec2.land_late(action, random.uniform(*ec2.late_seconds))
    else:
        getattr(ec2, random.choice(("fail_before", "fail_after")))(action)


async def break_ec2(story, instance, volume):
    ec2, random = story.ec2, story.random
    seconds = random.choice((1, 4, 12))
    match random.choice(("outage", "other zone", "dead letter", "busy", "key")):
        case "outage":
            with story.trouble("outage"):
                ec2.outage = random.choice((True, "silent", "503"))
                await asyncio.sleep(seconds)
                ec2.outage = False
        case "other zone":  # reads of instances by filter then fail in ours too
            with story.trouble("outage"):
                ec2.disrupted_zones, ec2.disruption = (
                    {"us-east-1b"},
                    random.choice(("503", "silent")),
                )
                await asyncio.sleep(seconds)
                ec2.disrupted_zones = set()
        case "dead letter":
            ec2.kill_letter(instance, *random.sample(("aa", "ab", "ac", "ad", "f"), 3))
        case "busy" if ec2.attachment(volume, instance):
            ec2.hold(volume, instance)
            await asyncio.sleep(seconds)
            ec2.release(volume, instance)
        case "key":
            ec2.revoked_keys.add(volume)
            await asyncio.sleep(seconds)
            ec2.revoked_keys.discard(volume)


async def break_service(story, *_):
    world, replica, seconds = story.world, story.any_replica(), story.random.choice((1, 4, 9))
    match story.random.choice(("kill", "stop", "freeze", "database", "pause")):
        case "kill" if replica.alive:
            story.kill(replica)
        case "stop" if replica.alive and not replica.store.changes.closing:
            with story.trouble("stop"), contextlib.suppress(Killed):
                await replica.serve(replica.service.stop())
                story.kill(replica)
        case "freeze":
            with story.trouble("freeze"):
                replica.store.freeze(seconds)
                await asyncio.sleep(seconds)
        case "database":
            with story.trouble("database"):
                world.set_database_away(True)
                await asyncio.sleep(seconds)
                world.set_database_away(False)
        case "pause":
            await pause(story, replica, seconds)


async def step_clock(story, *_):
    """Either way. Sometimes the host also reboots, and only the wall clock says for how long."""
    world, random = story.world, story.random
    by = random.choice((-3600, -120, -3, 3, 120, 3600))
    world.step_clock(random.choice(("host", "database")) if world.shared else "host", by)
    story.notes.clock_steps.append((story.now(), by))
    if random.random() < 0.4:
        if random.random() < 0.5:
            world.reboot()
            story.notes.reboots.append(story.now())
        for replica in [each for each in world.replicas if each.alive]:
            story.kill(replica)


async def pause(story, replica, seconds):
    with story.trouble("pause"):
        with contextlib.suppress(Error, Killed):
            await story.world.ask(lambda it: it.fleet.pause("simulation", None), replica)
        await asyncio.sleep(seconds)
        await resume(story)


async def resume(story):
    while True:
        with contextlib.suppress(Error, Killed):
            on = story.any_replica()
            return await story.world.ask(lambda it: it.fleet.resume("simulation"), on)
        await asyncio.sleep(1)
        await story.may_start.wait()
