"""What must be true of every story. It is judged by EC2's history and the callers' own notes.

Someone's change by hand, an attach that EC2 undoes, or a call that lands late, cannot be seen for
as long as reads lag. Only near such a moment may an answer be about the recent past.
"""

import asyncio
import math
from collections import Counter
from itertools import pairwise

from attachsvc.core.errors import Code, Error
from attachsvc.core.steps import GUARD_AGE
from tests.simulation.story import SETTINGS, SETTLE_TIME
from tests.support.ec2sim.things import letter

_SLACK = 1.0  # for a reply or a call that is on its way
_BLIND = SETTLE_TIME + GUARD_AGE + _SLACK


class Broken(AssertionError):
    pass


def require(condition, *what):
    if not condition:
        raise Broken(" ".join(map(str, what)))


async def come_to_rest(story):
    """Once the faults have stopped every request ends, and every mapping equals EC2."""
    world, quiet = story.world, 0
    for _ in range(200):
        await asyncio.sleep(2)
        pending = any(each.outcome == "pending" for each in world.ec2.calls)
        quiet = 0 if pending or any(each.active for each in world.records()) else quiet + 2
        if quiet > 3 + SETTLE_TIME:
            break
    else:
        require(False, "never ends:", [each for each in world.records() if each.active])
    await world.ask(lambda it: it.reconciler.sweep())
    await asyncio.sleep(_SLACK)
    for replica in (each for each in world.replicas if each.alive):
        for instance in story.instances:
            mapping = await world.mapping(instance, on=replica)
            told = sorted((each.volume_id, each.device, each.state) for each in mapping.devices)
            true = sorted(
                (e.volume, e.device, e.state) for e in world.ec2.instance(instance).attachments
            )
            require(told == true, "the mapping of", instance, "is", told, "but EC2 has", true)
        pacers = replica.service.deps.ec2.pacers
        held = {name: each._held for name, each in pacers.items() if "Describe" not in name}
        require(not any(held.values()), "tokens leaked:", held)


def check_store(story):
    """After every write: no letter and no volume is held twice."""
    ours = [each for each in story.world.records() if each.in_unique_indexes]
    letters = Counter((each.instance_id, each.letter) for each in ours)
    volumes = Counter(each.volume_id for each in ours if each.holds_volume and not each.shared)
    twice = [key for counts in (letters, volumes) for key, count in counts.items() if count > 1]
    require(not twice, "held twice:", twice)


def check_history(story):
    for violation in story.ec2.violations:
        hidden = violation.kind == "second_spelling" and (
            violation.other.by == "hand" or _was_late(violation.call)
        )
        require(hidden, "EC2 was misused:", violation)
    for request in story.requests:
        if getattr(request.reply, "finished", False):
            _check_answer(story, request)
            _check_cache(story, request)
        elif isinstance(request.reply, Error) and request.reply.code == Code.VOLUME_IN_USE:
            _check_refusal(story, request)
    for call in story.ec2.calls:
        if call.action == "DetachVolume":
            _check_detach(story, call)
        elif call.action == "AttachVolume":
            _check_attach(story, call)
    _check_leaks(story)


def _pair_of(call):
    return call.params["VolumeId"], call.params["InstanceId"]


def _was_late(call):
    return call.fault == "land_late"


def _unseen_since(story, volume, moment):
    """`moment`, or earlier if something happened near it that no read had to show yet."""
    surprises = [at for at, each, _ in story.by_hand if each == volume]
    surprises += [
        call.landed_at
        for call in story.ec2.calls
        if _was_late(call) and call.took_effect and call.params["VolumeId"] == volume
    ]
    surprises += [
        at
        for instance in story.instances
        for (_, before), (at, after) in pairwise(story.ec2.history(volume, instance))
        if before and before.state == "attaching" and after is None
    ]
    near = any(moment - _BLIND - 3 <= at <= moment + _SLACK for at in surprises)
    return moment - SETTLE_TIME if near else moment


def _evidence_from(story, request):
    """A request that joins an identical one shares the reads that were made for that one."""
    kind = "detach" if request.kind == "detach" else "attach"
    joined = [
        max(each.began, request.began - GUARD_AGE - _SLACK)
        for each in _asked(story, kind, request.volume, request.instance)
        if each.ended >= request.began or not _is_final(each.reply)
    ]
    return _unseen_since(story, request.volume, min(joined))


def _states(story, volume, instance, start, end):
    """What the pair was at any moment from start to end."""
    changes = story.ec2.history(volume, instance)
    ends = [since for since, _ in changes[1:]] + [math.inf]
    return [
        state
        for (since, state), until in zip(changes, ends, strict=True)
        if since <= end and until >= start
    ]


def _check_answer(story, request):
    reply, start = request.reply, _evidence_from(story, request)
    states = _states(story, request.volume, request.instance, start, request.ended)
    if request.kind == "detach":
        require(reply.state == "detached" and None in states, "untrue:", request, states)
        return
    true = any(each and (each.state, each.device) == ("attached", reply.device) for each in states)
    require(reply.state == "attached" and true, "untrue:", request, states)
    wanted = request.options.get("device")
    require(not wanted or letter(wanted) == reply.letter, "the wrong device:", request)
    for call in story.ec2.calls:
        if call.action == "DetachVolume" and _pair_of(call) == (request.volume, request.instance):
            armed = call.took_effect and call.at < request.began and call.landed_at > request.ended
            excused = _was_mimicked(story, call)
            require(not armed or excused, "attached with this detach yet to land:", call, request)


def _was_mimicked(story, call):
    """While it was on its way, someone did the same by hand. No read tells the two apart."""
    if not (_was_late(call) and call.took_effect):
        return False
    device = letter(call.params["Device"])
    return any(
        (each.action, each.pair, letter(each.device)) == (call.action, _pair_of(call), device)
        and call.at - _BLIND <= each.at <= call.landed_at
        for each in story.meddling
    )


def _check_refusal(story, request):
    holder = request.reply.holder
    if request.volume and holder:
        start = _evidence_from(story, request)
        states = _states(story, request.volume, holder, start, request.ended)
        require(any(states), "refused for a holder that had let go:", request)


def _check_cache(story, request):
    """The mapping agrees with an answer at once, unless the pair has been on the move again."""
    if (
        request.entry_at is None
        or _unseen_since(story, request.volume, request.ended) < request.ended
    ):
        return
    opposite = "attach" if request.kind == "detach" else "detach"
    others = _asked(story, opposite, request.volume, request.instance)
    others += _takeovers(story, request.volume) if opposite == "detach" else []
    if any(each.began <= request.entry_at and each.ended >= request.began - 1 for each in others):
        return
    state = request.entry.state if request.entry else "detached"
    require(state == request.reply.state, "the cache lags behind:", request)


def _asked(story, kind, volume, instance):
    kinds = ("attach", "claim") if kind == "attach" else (kind,)
    return [
        each
        for each in story.requests
        if each.kind in kinds and each.instance == instance
        if each.kind == "claim" or each.volume == volume
    ]


def _takeovers(story, volume):
    return [
        each
        for each in story.requests
        if each.options.get("takeover") and (each.kind == "claim" or each.volume == volume)
    ]


def _standing(story, kind, volume, instance, at):
    """The requests that could still be open: not answered, nor overtaken by one that was."""
    opposite = "attach" if kind == "detach" else "detach"
    overtaken = max(
        (
            each.began
            for each in _asked(story, opposite, volume, instance)
            if each.volume == volume and getattr(each.reply, "finished", False) and each.ended < at
        ),
        default=-math.inf,
    )
    return [
        each
        for each in _asked(story, kind, volume, instance)
        if each.began <= at and each.ended >= overtaken
        if each.ended >= at - _SLACK or not _is_final(each.reply)
    ]


def _is_final(reply):
    if isinstance(reply, Error):
        return reply.code != Code.UNAVAILABLE
    return reply is not None and reply.finished


def _check_attach(story, call):
    require(_standing(story, "attach", *_pair_of(call), call.at), "attached unasked:", call)


def _check_detach(story, call):
    (volume, instance), ec2 = _pair_of(call), story.ec2
    asked = _standing(story, "detach", volume, instance, call.at)
    forced = call.params.get("Force")
    require(not forced or any(each.options.get("force") for each in asked), "forced unasked:", call)
    if not call.took_effect:
        return
    target = ec2.attachment(volume, instance, at=call.landed_at - 1e-5)
    was_down = any(ec2.is_down(instance, at=call.at - ago / 10) for ago in range(int(_BLIND * 10)))
    takeover = was_down and any(each.began < call.at for each in _takeovers(story, volume))
    recent = _states(story, volume, instance, call.at - _BLIND, call.at)
    overdue = call.at - target.attach_time >= SETTINGS["attach_timeout"]
    stuck = target.by == "call" and overdue and any(e and e.state == "attaching" for e in recent)
    withdrawn = _landed_late(story, target) and _asked(story, "attach", volume, instance)
    replaced = target.attach_time > call.at - _BLIND and target.by == "hand"
    require(asked or takeover or stuck or withdrawn or replaced, "detached unasked:", call)
    overridden = any(each.options for each in asked)
    for mount in story.mounts:
        live = mount.serial == target.serial and mount.began < call.landed_at < mount.ended
        require(not live or overridden or replaced, "detached while mounted:", call, mount)


def _landed_late(story, attachment):
    return any(
        _was_late(call) and call.took_effect and call.landed_at == attachment.attach_time
        for call in story.ec2.calls
    )


def _check_leaks(story):
    """Whatever our calls attached and is still there, someone wants, and the service owns."""
    records = {(each.volume_id, each.instance_id): each for each in story.world.records()}
    for volume in story.volumes:
        for attachment in story.ec2.volume(volume).attachments:
            if attachment.by != "call" or any(
                _was_mimicked(story, call) and call.landed_at == attachment.attach_time
                for call in story.ec2.calls
            ):
                continue
            pair = volume, attachment.instance
            record = records.get(pair)
            require(
                record and record.occupies_slot and record.managed, "leaked:", attachment, record
            )
            done = [
                each.began
                for each in _asked(story, "detach", *pair)
                if getattr(each.reply, "finished", False)
            ]
            wanted = any(e.ended >= max(done, default=0) for e in _asked(story, "attach", *pair))
            kept = record.error and record.error.code == Code.VOLUME_MOUNTED
            require(wanted or kept, "still attached after its detach:", attachment)
