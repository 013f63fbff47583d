"""Requests for claims and jobs. Each is noted with its reply."""

import asyncio

from attachsvc import wire
from attachsvc.common.access import ANYONE
from attachsvc.common.errors import Error
from attachsvc.service.control.requests.jobs.accepting import JobRequest
from tests.simulation.actions import agents, callers
from tests.simulation.notes import Request
from tests.simulation.volumes.story import CLASS, Ask
from tests.support.replica import Killed

_WAITS = (0, 2, 30, 30)
_POLL, _PATIENCE = 5, (0, 4, 10, 25)  # seconds, of a caller whose claim may have to wait its turn


async def _ask(story, request, call, on=None):
    story.notes.requests.append(request)
    try:
        request.reply = await story.world.ask(call, on or story.any_replica())
    except Error as error:
        request.reply = error
    except Killed:
        pass
    request.ended = story.now()
    return request


def _wait(story):
    return story.random.choice(_WAITS) if story.calm_from is None else 120


async def claim(
    story,
    instance,
    disk,
    *,
    workload=None,
    class_name=CLASS,
    patience=None,
    releases=None,
    **options,
):
    """Once it is over, `volume` is the one that it got, if any.

    If it has to wait its turn, it is asked after for `patience` seconds. Then it is released, or
    else abandoned.
    """
    workload, wait, on, caller = workload or story.workload, _wait(story), story.any_replica(), None
    if callers.is_by_agent(story, instance):
        caller = await agents.caller_for(story, instance, on)
    if class_name == CLASS:
        options = story.some(queue=story.queue_share) | options
    if options.get("queue"):
        wait = min(wait, _POLL)
    options = workload.terms | options
    body = wire.ClaimRequest(tags=workload.tags_of(disk), class_name=class_name, **options)
    options |= {"disk": disk, "tags": body.tags, "class": class_name}
    request = Request("claim", instance, None, options, bool(caller), story.now())
    patience = story.random.choice(_PATIENCE) if patience is None else patience
    releases = story.random.random() < 0.7 if releases is None else releases

    def put(it):
        asking = it.claims.claim(caller or ANYONE, instance, disk, body, wait)
        return _noted(story, request, wait, asking)

    await _ask(story, request, put, on)
    await _follow(story, request, patience, releases=releases)
    if getattr(told := request.end or request.reply, "state", None) == "attached":
        request.volume = told.volume_id
    return request


async def release(story, instance, disk):
    wait = _wait(story)
    request = Request("release", instance, None, {"disk": disk}, False, story.now())
    await _ask(story, request, lambda it: it.claims.release(ANYONE, instance, disk, wait))
    await _follow(story, request)
    return request


async def _follow(story, request, patience=0, *, releases=False):
    instance, name, found = request.instance, request.options["disk"], request.reply
    wait = _POLL if story.queue_share else 300

    def get(it):
        return _noted(story, request, wait, it.claims.get(instance, name, wait))

    if request.unanswered:
        await callers.outwait_frozen_replicas(story)
        found = request.end = await callers.look_up(story, get)
    while (request.accepted or request.unanswered) and found and not found.finished:
        if found.queued and story.now() >= request.began + patience:
            if releases:
                await release(story, instance, name)
            await story.claims.end_of_wait(instance, name)
        found = request.end = await callers.look_up(story, get)
    request.closed = story.now()


async def _noted(story, request, wait, asking):
    story.asks.append(ask := Ask(request.instance, request.options["disk"], story.now(), wait))
    try:
        found = await asking
        ask.answered = True
        return found
    finally:
        ask.ended = story.now()


async def _job(story, kind, volume, options, start, key=None):
    """One that has no answer is repeated if it has a key. Its job ends without being followed."""
    asked = JobRequest("on-call", _wait(story), "a drill", key)
    for _ in range(3):
        request = Request(kind, None, volume, options, False, story.now())
        await _ask(story, request, lambda it: start(it.volume_jobs, asked))
        if request.refused and not request.unanswered:
            request.closed = request.ended
        if not (key and request.unanswered):
            break
        await asyncio.sleep(1)
    return request


def create(story, zone, class_name=CLASS):
    order = f"{story.random.getrandbits(64):x}"
    body = wire.CreateVolumeRequest(class_name=class_name, zone=zone, tags={"order": order})
    options = {"order": order, "class": class_name}
    return _job(story, "create", None, options, lambda it, a: it.create(ANYONE, body, a), order)


def change(story, volume, size):
    body = wire.ChangeVolumeRequest(size_gib=size)
    return _job(story, "change", volume, {"size": size}, lambda it, a: it.change(volume, body, a))


def snapshot(story, volumes):
    body, options = wire.SnapshotRequest(volume_ids=volumes), {"volumes": volumes}
    return _job(story, "snapshot", volumes[0], options, lambda it, a: it.snapshot(body, a))


def restore(story, volume, snapshot=None, **more):
    """`snapshot` is an id or "latest". `more` are other fields, such as from_volume."""
    body = wire.CreateVolumeRequest(replaces=volume, snapshot_id=snapshot, reason="a drill", **more)
    options = {"from": snapshot} | more
    return _job(story, "restore", volume, options, lambda it, a: it.create(ANYONE, body, a))


async def cancel(story, job_id):
    request, wait = Request("cancel", None, None, {"job": job_id}, False, story.now()), _wait(story)
    await _ask(story, request, lambda it: it.jobs.cancel(ANYONE, job_id, "a drill", wait))
    request.closed = request.ended
    return request


def move(story, volume, zone):
    return _job(story, "move", volume, {"zone": zone}, lambda it, a: it.move(volume, zone, a))


def delete(story, id):
    """A volume or a snapshot."""
    name = "delete" if id.startswith("vol-") else "delete_snapshot"
    return _job(story, "delete", id, {}, lambda it, a: getattr(it, name)(id, a))


def forget(story, volume):
    return _job(story, "forget", volume, {}, lambda it, a: it.forget(a.actor, volume, a.reason))
