"""In the calm, what the story left is usable, and a series of feasible jobs must all succeed."""

import asyncio
import math

from tests.simulation import calm
from tests.simulation.checks.past import require
from tests.simulation.story import GROUPS, SETTLE_TIME
from tests.simulation.volumes import requests, twists
from tests.simulation.volumes.past import VolumePast
from tests.simulation.volumes.story import GROW_AT, MAX_SIZE, ROOMY_CLASS, SIZE, ZONES, Workload

_FINALE_CHANCE = 0.35  # one costs about half as much as the story before it


async def make_feasible_requests(story):
    story.begin_part("calm")
    story.ec2.volume_quota = math.inf
    story.ec2.create_seconds = story.ec2.snapshot_seconds = story.ec2.attach_seconds = 0
    finales = story.random.sample(FINALES, k=int(story.random.random() < _FINALE_CHANCE))
    await calm.together(each(story) for each in (*finales, _use_what_is_left))


async def _must(asking):
    request = await asking
    require(request.succeeded, "in the calm, a feasible request failed:", request, request.reply)
    return request.reply


async def _use_what_is_left(story):
    """No job that is over keeps anyone from a live copy. What a class may delete is left out."""
    past = VolumePast(story)
    free = [
        each
        for each in map(story.ec2.volume, story.existing_volumes())
        if each.status == "available" and past.is_live(each.id, story.now())
        if not past.may_expire(each.id)
    ]
    if free:
        volume = story.random.choice(free)
        await calm.must(story, "attach", story.add_instance(GROUPS[0], volume.zone), volume.id)


def _claim(story, instance, workload, disk, **options):
    options |= {"workload": workload, "class_name": ROOMY_CLASS}
    return _must(requests.claim(story, instance, disk, **options))


async def _follow_a_role(story):
    old, new = (story.add_instance(GROUPS[0], zone) for zone in ZONES)
    workload = Workload(("role",), {"unique": True})
    await _claim(story, old, workload, "role")
    story.ec2.stop(old)
    await asyncio.sleep(SETTLE_TIME)
    await _claim(story, new, workload, "role", takeover=True)


async def _hand_over(story):
    """A successor that waits has the volume as soon as EC2 allows, long before its next poll."""
    old, new = (story.add_instance(GROUPS[0]) for _ in range(2))
    workload = Workload(("baton",), {"unique": True})
    await _claim(story, old, workload, "baton")
    await asyncio.sleep(SETTLE_TIME)
    options = {"workload": workload, "class_name": ROOMY_CLASS, "queue": True, "patience": 60}
    waiting = story.spawn(requests.claim(story, new, "baton", **options))
    await asyncio.sleep(story.random.uniform(2, 4))
    require(story.claims.is_waiting(new, "baton"), "in the calm, a successor did not wait:", new)
    await _must(requests.release(story, old, "baton"))
    await asyncio.sleep(SETTLE_TIME)
    require(not story.claims.is_waiting(new, "baton"), "in the calm, a successor idled:", new)
    require((await waiting).got_its_volume, "in the calm, a successor got no volume:", new)


async def _restore_a_set(story):
    instance, workload = story.add_instance(GROUPS[0]), Workload(("a", "b"), {"same": "pair"})
    got = await calm.together(_claim(story, instance, workload, each) for each in workload.disks)
    taken = await _must(requests.snapshot(story, [each.volume_id for each in got]))
    await calm.together(_must(requests.release(story, instance, e)) for e in workload.disks)
    await _must(requests.restore(story, got[0].volume_id, taken.snapshot_ids[0]))


async def _grow_and_delete(story):
    volume = (await _must(requests.create(story, ZONES[0], ROOMY_CLASS))).volume_id
    await _must(requests.change(story, volume, MAX_SIZE))
    await _must(requests.delete(story, volume))


async def _fill_up(story):
    instance, workload = story.add_instance(GROUPS[0]), Workload(("full",), {"unique": True})
    volume = (await _claim(story, instance, workload, "full")).volume_id
    await asyncio.sleep(SETTLE_TIME)
    await twists.report_usage(story, instance, volume, SIZE, GROW_AT + 1)
    await asyncio.sleep(5)
    require(
        story.ec2.volume(volume).size > SIZE, "in the calm, a full volume did not grow:", volume
    )


async def _move(story):
    volume = (await _must(requests.create(story, ZONES[0], ROOMY_CLASS))).volume_id
    [snapshot] = (await _must(requests.move(story, volume, ZONES[1]))).snapshot_ids
    await _must(requests.delete(story, snapshot))


FINALES = (_follow_a_role, _hand_over, _restore_a_set, _grow_and_delete, _move, _fill_up)
