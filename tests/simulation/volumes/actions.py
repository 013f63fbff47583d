"""What happens in a story of volumes. An action is `async def action(story, instance, volume)`."""

import asyncio

from tests.simulation.actions import agents, callers, fleet, mishaps, play_steps
from tests.simulation.notes import ByHand
from tests.simulation.seeds import is_brief
from tests.simulation.story import GROUPS, SETTINGS
from tests.simulation.volumes import requests
from tests.simulation.volumes.past import REPLACES_TAG
from tests.simulation.volumes.story import KEPT_FOR, MAX_SIZE, SET_KEY, ZONES
from tests.support.ec2sim.faults import VOLUME_CALLS

STEPS = 6
_COPYING_CALLS = ("CreateVolume", "CreateSnapshot")


async def claim(story, instance, *_, **options):
    """For all of the workload's disks, or now and then for one."""
    disks, options = story.workload.disks, options or story.some(takeover=0.5)
    if story.random.random() < 0.25:
        disks = [story.random.choice(disks)]
    await asyncio.gather(*(requests.claim(story, instance, each, **options) for each in disks))


async def rush(story, *_):
    await asyncio.gather(*(claim(story, each) for each in story.instances))


async def release(story, instance, volume):
    holder = next(iter(story.ec2.holders(volume)), instance)
    if story.agents[holder].mounts:
        await agents.mount_only(story, holder, [])
    await asyncio.gather(*(requests.release(story, holder, e) for e in story.workload.disks))


async def fail_over(story, instance, volume):
    """The holder lets go, stops or hibernates, and another claims. The holder may come back."""
    holder = next(iter(story.ec2.holders(volume)), instance)
    zone = story.ec2.instance(holder).zone
    others = [each for each in story.instances if each != holder]
    other = story.random.choice(
        [*others, *(e for e in others if story.ec2.instance(e).zone != zone)]
    )
    luck, disks = story.random.random(), story.workload.disks
    if luck < 0.25 and len(disks) > 1:  # of only a part of its set, which tempts a neighbour
        await requests.release(story, holder, story.random.choice(disks))
        other = story.add_instance(GROUPS[0], zone)
    elif luck < 0.4:
        await release(story, holder, volume)
    elif story.ec2.instance_state(holder) == "running":
        fleet.stop_somehow(story, holder)
        story.spawn(fleet.start_later(story, holder, story.random.choice((4, 15, 15))))
        await asyncio.sleep(2)
    _disturb(story, holder, volume)
    await claim(story, other, takeover=True)


async def attach(story, _, volume):
    """By its id, as an operator who does not know of any job or copy."""
    if instance := beside(story, volume):
        await callers.send(story, "attach", instance, volume, {})


async def create(story, *_):
    await requests.create(story, story.random.choice(ZONES))


async def change(story, _, volume):
    await requests.change(story, volume, story.random.choice((12, MAX_SIZE, MAX_SIZE + 1)))


async def snapshot(story, _, volume):
    """With the others of its instance."""
    holder = next(iter(story.ec2.holders(volume)), None)
    others = story.ec2.data_volumes(holder).values() if holder else ()
    return await requests.snapshot(story, list(dict.fromkeys((volume, *others))))


async def restore(story, instance, volume):
    if (await snapshot(story, instance, volume)).accepted:
        await asyncio.sleep(6)
    if taken := [each.id for each in story.ec2.snapshots() if each.volume == volume]:
        await _make_way(story, instance, volume)
        await requests.restore(story, volume, story.random.choice((taken[-1], "latest")))


async def undo(story, instance, volume):
    """Restore it from the volume that it replaced."""
    if earlier := story.ec2.first_version(volume).tags.get(REPLACES_TAG):
        await _make_way(story, instance, volume)
        await requests.restore(story, volume, from_volume=earlier)


async def cancel(story, *_):
    """Mostly a job that is running."""
    if ids := story.unfinished_jobs() or list(story.jobs)[-1:]:
        await requests.cancel(story, story.random.choice(ids))


async def move(story, instance, volume):
    zone = story.ec2.volume(volume).zone
    await _make_way(story, instance, volume)
    await requests.move(story, volume, next(each for each in ZONES if each != zone))


async def delete(story, instance, volume):
    if (taken := story.ec2.snapshots()) and story.random.random() < 0.4:
        await requests.delete(story, story.random.choice(taken).id)
    else:
        await _make_way(story, instance, volume)
        await requests.delete(story, volume)


async def _make_way(story, instance, volume):
    """Mostly it is released first, or detached if no claim has it."""
    if story.ec2.holders(volume) and story.random.random() < 0.9:
        await release(story, instance, volume)
        for holder in story.ec2.holders(volume):
            await callers.send(story, "detach", holder, volume, {})
    _disturb(story, instance, volume)


def _disturb(story, instance, volume):
    """Left to chance, few faults and rivals would fall within the seconds that a job takes."""

    async def later(action, seconds):
        await asyncio.sleep(seconds)
        await action(story, instance, story.random.choice((volume, volume, story.volumes[-1])))

    random = story.random
    if random.random() < 0.4:
        story.spawn(later(spoil_next_call, 0))
    if random.random() < 0.6:
        action = random.choice((attach, claim, cancel, meddle, meddle, mishaps.break_service))
        story.spawn(later(action, random.uniform(0, 8)))


async def meddle(story, _, volume):
    if (instance := beside(story, volume)) and story.ec2.volume(volume).state == "available":
        await fleet.meddle(story, instance, volume)


async def lose(story, instance, volume):
    """Someone deletes or untags it, and then it is claimed. An admin may have given it up."""
    await release(story, instance, volume)
    found = story.ec2.volume(volume)
    if found is None or found.status != "available":
        return
    if story.random.random() < 0.5:
        story.ec2.delete_volume(volume)
    else:
        dropped = ("disk", *story.random.choice(((), (SET_KEY,))))
        story.ec2.set_tags(volume, {k: v for k, v in found.tags.items() if k not in dropped})
    story.notes.by_hand.append(ByHand("Lose", volume, None, None, story.now()))
    if story.random.random() < 0.3:
        await requests.forget(story, volume)
    await asyncio.sleep(story.random.choice((0, 5)))
    await claim(story, instance)


async def spoil_next_call(story, *_):
    ec2, random = story.ec2, story.random
    action = random.choice(random.choice((_COPYING_CALLS, _COPYING_CALLS, VOLUME_CALLS)))
    fault = random.choice(("land_late", "fail_before", "fail_after", "lose_reply", "refuse"))
    details = {
        "land_late": [random.uniform(*ec2.late_seconds)],
        "refuse": ["InvalidParameterValue"],
    }
    getattr(ec2, fault)(action, *details.get(fault, ()))


def beside(story, volume):
    found = story.ec2.volume(volume)
    near = [e for e in story.instances if found and story.ec2.instance(e).zone == found.zone]
    return story.random.choice(near) if near else None


WEIGHTS = {
    claim: (6,),
    rush: (0, 5),
    release: (4,),
    fail_over: (3, 15),
    attach: (0, 4),
    create: (0, 5),
    change: (0, 5),
    snapshot: (0, 2),
    restore: (2, 10),
    undo: (0, 5),
    move: (3, 15),
    cancel: (0, 0, 8),
    delete: (0, 6),
    meddle: (0, 0, 6),
    lose: (0, 8),
    spoil_next_call: (0, 10, 20),
    agents.report: (0, 0, 5),
    fleet.switch_power: (0, 0, 5),
    mishaps.spoil_next_call: (0, 0, 6),
    mishaps.break_ec2: (0, 5),
    mishaps.break_service: (0, 12),
    mishaps.step_clock: (0, 0, 3),
}


async def play(story):
    """The workload starts, and the rest follows once it has a volume, or has had its chance."""
    random = story.random
    if random.random() < 0.3:
        await spoil_next_call(story)
    first = story.spawn(random.choice((claim, claim, rush))(story, story.instances[0]))
    await asyncio.wait([first], timeout=random.choice((2, 15, 15, 15)))
    weights = {action: random.choice(each) for action, each in WEIGHTS.items()}
    steps = 1 if is_brief(story.seed) else STEPS
    await play_steps(story, weights, steps, random.choice((1, 4, 8)), start)
    if story.rules.keys() - {"follow_zone"} and random.random() < 0.6:
        await wait_for_expiry()


async def wait_for_expiry():
    await asyncio.sleep(KEPT_FOR + 2 * SETTINGS["reconcile_interval"])


async def start(story, action):
    """Mostly on one of the newest volumes. While there is none, all that can happen is a claim."""
    instance, volumes = story.random.choice(story.instances), story.existing_volumes()
    if story.random.random() < 0.7:
        volumes = volumes[-2:]
    if volumes:
        await action(story, instance, story.random.choice(volumes))
    else:
        await claim(story, instance)
