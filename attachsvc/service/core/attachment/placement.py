"""Whether a volume may be attached now, and where: the guards of AttachVolume."""

from collections import Counter
from dataclasses import replace

from attachsvc.common.errors import Code, Problem
from attachsvc.common.letters import Letter, letter_of, parse_letter
from attachsvc.common.tags import GROUP_TAG, JOB_TAG
from attachsvc.service.core import reads
from attachsvc.service.core.attachment import takeover
from attachsvc.service.core.attachment.calls import with_call
from attachsvc.service.core.attachment.drift import contradicted
from attachsvc.service.core.attachment.instance import free_slots, unrecorded
from attachsvc.service.core.attachment.record import AttachmentCall, AttachRequest, Phase, Record
from attachsvc.service.core.attachment.requests import (
    OUTDATED_ATTACH,
    barred,
    group_problem,
    unknown_problem,
)
from attachsvc.service.core.attachment.steps import Change, PlanInput, Step, change, fail_attach
from attachsvc.service.core.calls import Action, AttachVolume
from attachsvc.service.core.observation import (
    DELETED_STATES,
    ObservedInstance,
    ObservedVolume,
    Read,
)
from attachsvc.service.core.steps import Look, Send, Wait


def plan(given: PlanInput) -> Step:
    """The AttachVolume call if every guard passes, or else the step that has to come first."""
    record, request, volume = given.record, given.record.attach, given.read.value
    assert request is not None
    if problem := _ruled_out(given, request):
        return fail_attach(record, problem)
    read = given.instance(record.instance_id)
    if read is None:
        return Look(reads.instances(record.instance_id))
    if read.value is None:
        return _unknown(given, record.instance_id, read.at)
    if volume is None:
        return _unknown(given, record.volume_id, given.read.at)
    # After a lost reply, only its tag tells that a job is still making the volume.
    if (job_id := volume.tags.get(JOB_TAG)) in given.stored.running_jobs:
        detail = f"{volume.id} is being made by the job {job_id}"
        return fail_attach(record, Problem(Code.VOLUME_BUSY, detail))
    if obstacle := _unfit(request, volume, read.value) or _not_ready(volume, read.value):
        return _stopped_by(record, obstacle)
    if given.lineage_check:
        return given.lineage_check
    held = takeover.check(given, request, volume)
    if held is not None and not isinstance(held, takeover.Eviction):
        return held
    device = _place(given, request, read)
    if not isinstance(device, str):
        return _stopped_by(record, device)
    reserved = _reserved(given, request, volume, read.value, device)
    if held:
        return change(reserved) + takeover.evict(given, request, held)
    return _await_late_detach(given, device) or given.hold() or _send(given, reserved, device)


def _ruled_out(given: PlanInput, request: AttachRequest) -> Problem | None:
    """Why no call may be sent, whatever EC2 shows."""
    if given.stored.attach_is_outdated:
        return OUTDATED_ATTACH
    if request.stuck and (request.device or len(request.stuck) >= given.rules.stuck_letters):
        return _stuck_everywhere(given.record, request)
    return barred(given.stored.bar, request)


def _stopped_by(record: Record, obstacle: Problem | Wait) -> Step:
    return obstacle if isinstance(obstacle, Wait) else fail_attach(record, obstacle)


def _unknown(given: PlanInput, unknown_id: str, read_at: float) -> Step:
    """Wait for an id that EC2 does not show, until no lagging read can be the reason."""
    assert given.record.attach is not None
    if read_at < given.record.attach.at + given.rules.settle_time:
        reason = f"EC2 does not show {unknown_id} yet; it may be new"
        is_instance = unknown_id == given.record.instance_id
        return Wait(reason, also=reads.instances(unknown_id) if is_instance else ())
    return fail_attach(given.record, unknown_problem(unknown_id))


def _unfit(
    request: AttachRequest, volume: ObservedVolume, instance: ObservedInstance
) -> Problem | None:
    """Why this instance cannot have this volume, however long it waits."""
    groups = {volume.tags.get(GROUP_TAG), instance.tags.get(GROUP_TAG)}
    if request.group is not None and groups != {request.group}:
        return group_problem(volume.id)
    if instance.ending:
        return Problem(Code.INSTANCE_TERMINATED, f"{instance.id} is {instance.state}")
    if volume.zone != instance.zone:
        detail = f"{volume.id} is in {volume.zone}, but {instance.id} is in {instance.zone}"
        return Problem(Code.ZONE_MISMATCH, detail)
    if volume.state in DELETED_STATES:
        return Problem(Code.VOLUME_NOT_FOUND, f"{volume.id} is {volume.state}")
    if volume.state == "error":
        detail = f"EC2 has {volume.id} in the state error"
        return Problem(Code.ATTACH_FAILED, detail, blames_volume=True)
    return None


def _not_ready(volume: ObservedVolume, instance: ObservedInstance) -> Wait | None:
    if instance.state in ("pending", "stopping"):
        return Wait(f"{instance.id} is {instance.state}", also=reads.instances(instance.id))
    return Wait(f"{volume.id} is creating") if volume.state == "creating" else None


def _place(
    given: PlanInput, request: AttachRequest, read: Read[ObservedInstance]
) -> str | Problem | Wait:
    """The device to use, or why the instance has no room."""
    instance, neighbours = read.value, list(given.stored.neighbours)
    assert instance is not None
    occupants = {
        each.volume_id: each.letter for each in unrecorded(instance, read.at, neighbours)
    } | {each.volume_id: each.letter for each in neighbours if each.occupies_slot}
    occupants.pop(given.record.volume_id, None)
    taken = {letter: f"taken by {volume_id}" for volume_id, letter in occupants.items()}
    for each in neighbours:
        reserved = f"reserved for an attach of {each.volume_id} that may still land"
        taken = dict.fromkeys(each.may_land(Action.ATTACH, given.now), reserved) | taken
    taken[instance.root_letter] = "that of the root device"

    if free_slots(instance, len(occupants)) == 0:
        detail = f"{instance.id} ({instance.type}) takes {instance.limit} volumes, and has them"
        found: str | Problem = Problem(Code.INSTANCE_FULL, detail)
    else:
        found = _device(given, request, instance, taken)
    if isinstance(found, Problem) and (suspects := contradicted(neighbours, instance, read.at)):
        reason = f"checking whether {suspects[0]} has left {instance.id}, as EC2 suggests"
        return Wait(reason, also=reads.instances(instance.id))  # the reconciler gets that read too
    return found


def _device(
    given: PlanInput,
    request: AttachRequest,
    instance: ObservedInstance,
    taken: dict[Letter | None, str],
) -> str | Problem:
    record, names = given.record, given.rules.names
    if request.device:
        letter = parse_letter(request.device)
        if letter in taken:
            detail = f"the letter {letter} on {instance.id} is {taken[letter]}"
            return Problem(Code.DEVICE_IN_USE, detail)
        return names.spell(request.device, windows=instance.windows)
    # A late detach names its device, so another letter is out of its reach.
    avoided = {*taken, *request.refused, *request.stuck, *record.may_land(Action.DETACH, given.now)}
    kept = [record.device] if record.phase is Phase.RESERVED and record.device else []
    for device in (*kept, *record.may_land(Action.ATTACH, given.now).values()):
        if letter_of(device) not in avoided:
            return device
    if name := names.choose(given.stored.instance.letters, avoided):
        return names.spell(name, windows=instance.windows)
    return Problem(Code.INSTANCE_FULL, f"{instance.id} has no usable device name left")


def _await_late_detach(given: PlanInput, device: str) -> Wait | None:
    """The wait for an unanswered detach that could hit an attach on this device, if any."""
    if letter_of(device) not in given.record.may_land(Action.DETACH, given.now):
        return None
    return Wait(
        f"a DetachVolume for {device} got no answer and may land for up to 15 minutes; "
        "another device would not have to wait"
    )


def _reserved(
    given: PlanInput,
    request: AttachRequest,
    volume: ObservedVolume,
    instance: ObservedInstance,
    device: str,
) -> Record:
    record = given.record
    return replace(
        record,
        phase=Phase.RESERVED,
        device=device,
        card=record.card if record.phase is Phase.RESERVED else _card(given, instance),
        generation=request.generation,
        managed=True,
        made_by_our_call=True,
        in_unique_indexes=True,
        shared=request.shared and volume.multi_attach,
        has_other_holders=False,
        encrypted=volume.encrypted,
        delete_on_termination=None,
        nitro=instance.nitro,
        attach_time=None,
        present_at=None,
    )


def _card(given: PlanInput, instance: ObservedInstance) -> int | None:
    """The EBS card that has the fewest volumes, or None if the instance has only one."""
    if instance.cards <= 1:
        return None
    cards = {each.volume_id: each.card for each in instance.attachments}
    cards |= {each.volume_id: each.card for each in given.stored.neighbours if each.occupies_slot}
    load = Counter(card or 0 for card in cards.values())
    return min(range(instance.cards), key=lambda card: load[card])


def _send(given: PlanInput, reserved: Record, device: str) -> Send[Change]:
    call = AttachmentCall(Action.ATTACH, device, given.now, card=reserved.card)
    record = with_call(replace(reserved, phase=Phase.ATTACHING), call, given.rules)
    letters = given.stored.instance.letters.touched(parse_letter(device))
    return Send(
        AttachVolume(record.volume_id, record.instance_id, device, record.card),
        Change((record,), letters=letters),
        also=reads.instances(record.instance_id),
    )


def _stuck_everywhere(record: Record, request: AttachRequest) -> Problem:
    detail = (
        f"{record.volume_id} stayed attaching on {record.instance_id} at "
        f"{', '.join(request.stuck)} and was detached again; the instance may be full, or need "
        "a reboot"
    )
    return Problem(Code.ATTACH_FAILED, detail)
