"""Corrections for what happened in EC2 without us. They follow it, and never undo it."""

from collections.abc import Mapping
from dataclasses import replace

from attachsvc.core.attachment.events import event_on
from attachsvc.core.attachment.evidence import conclusive_at, own_attachment
from attachsvc.core.attachment.instance import Instance, unrecorded
from attachsvc.core.attachment.record import Phase, Record
from attachsvc.core.attachment.steps import Change, Rules, change
from attachsvc.core.events import Event, Kind
from attachsvc.core.observation import (
    ObservedAttachment,
    ObservedInstance,
    ObservedVolume,
    Read,
    attachment_in,
)


def parted(record: Record, read: Read[ObservedVolume], now: float, rules: Rules) -> Record:
    """The record once a conclusive read has shown that its attachment is gone."""
    # An attachment in such a read is a later one, and nothing is gained by doubting it.
    replaced = attachment_in(read, record.instance_id)
    settled_at = min(read.at, record.settled_at) if replaced else now + rules.settle_time
    return replace(record.entering(Phase.APART), settled_at=settled_at)


def detached_by_others(record: Record, now: float) -> Record:
    """Their detach is as armed as one of ours, so it is watched until it ends."""
    leaving = replace(record.entering(Phase.DETACHING), landed=True, timed_from=now)
    return replace(leaving, phase_before_detach=record.phase)


def correct(record: Record, read: Read[ObservedVolume], now: float, rules: Rules) -> Change | None:
    """The correction that a read of its volume calls for in an attached record, if any."""
    if record.phase is not Phase.ATTACHED:
        return None
    own = own_attachment(record, read, rules)
    if own and own.leaving:
        event = event_on(record, Kind.DRIFT, "someone else is detaching it")
        return change(detached_by_others(record, now), event)
    same = own is not None and _bare(own.device) == _bare(record.device)
    if same or read.at < max(record.settled_at, conclusive_at(record, rules)):
        return None
    event = event_on(record, Kind.DRIFT, "it was detached, and not by this service")
    return change(parted(record, read, now, rules), event)


def contradicted(records: list[Record], instance: ObservedInstance | None, at: float) -> list[str]:
    """The volumes that we hold to be attached, but that a read of the instance does not show so."""
    shown = {each.volume_id: each for each in instance.attachments} if instance else {}
    return [
        record.volume_id
        for record in records
        if record.phase is Phase.ATTACHED
        and at >= record.settled_at
        and _outline(shown.get(record.volume_id)) != (record.letter or record.device, "attached")
    ]


def surprises(stored: Instance, records: list[Record], read: Read[ObservedInstance]) -> set[str]:
    """The volumes on which a read of the instance differs from its mapping."""
    suspects = set(contradicted(records, read.value, read.at)) | _respelled(records, read)
    if stored.observed is None:
        return suspects
    before, after = _foreign(stored, records, read)
    return suspects | {
        volume_id
        for volume_id in before.keys() | after.keys()
        if _outline(before.get(volume_id)) != _outline(after.get(volume_id))
    }


def _respelled(records: list[Record], read: Read[ObservedInstance]) -> set[str]:
    """Another name for the same letter means that someone has detached and attached it anew."""
    shown = {each.volume_id: each.device for each in read.value.attachments} if read.value else {}
    return {
        record.volume_id
        for record in records
        if record.phase is Phase.ATTACHED and read.at >= record.settled_at
        if _bare(shown.get(record.volume_id)) != _bare(record.device)
    }


def _bare(device: str | None) -> str | None:
    return device and device.removeprefix("/dev/")  # Describes can leave it out


def absorb(
    stored: Instance,
    records: list[Record],
    read: Read[ObservedInstance],
    volumes: Mapping[str, Read[ObservedVolume]],
) -> tuple[Instance, list[Event]]:
    """The instance as the read shows it, save for surprises that `volumes` do not confirm."""
    latest = read.value or stored.observed
    if latest is None or read.at < stored.observed_at:
        return stored, []
    before, after = _foreign(stored, records, read)
    kept, events = [], []
    for volume_id in sorted(before.keys() | after.keys()):
        old, new = before.get(volume_id), after.get(volume_id)
        if stored.observed is not None and _outline(old) != _outline(new):
            if _confirms(volumes.get(volume_id), stored.id, new):
                events.append(_drift_event(stored.id, old, new))
            else:
                new = old
        kept += [new] if new else []
    observed = replace(latest, attachments=tuple(kept))
    if observed == stored.observed and not events:
        return stored, []
    return replace(stored, observed=observed, observed_at=read.at), events


def _foreign(
    stored: Instance, records: list[Record], read: Read[ObservedInstance]
) -> tuple[dict[str, ObservedAttachment], dict[str, ObservedAttachment]]:
    shown = unrecorded(read.value, read.at, records) if read.value else []
    before = {each.volume_id: each for each in stored.foreign(records)}
    return before, {each.volume_id: each for each in shown}


def _outline(attachment: ObservedAttachment | None) -> tuple[str | None, str] | None:
    if attachment is None:
        return None
    state = "detaching" if attachment.leaving else attachment.state
    return attachment.letter or attachment.device, state


def _confirms(
    read: Read[ObservedVolume] | None, instance_id: str, expected: ObservedAttachment | None
) -> bool:
    if read is None:
        return False
    shown = attachment_in(read, instance_id)
    if shown and expected and shown.state == "busy":  # DescribeInstances has no such state
        return shown.letter == expected.letter
    return _outline(shown) == _outline(expected)


def _drift_event(
    instance_id: str, old: ObservedAttachment | None, new: ObservedAttachment | None
) -> Event:
    either = new or old
    assert either is not None
    state = new.state if new else "detached"
    return Event(
        Kind.DRIFT,
        f"it is now {state}, and not by this service",
        instance_id=instance_id,
        volume_id=either.volume_id,
        device=either.device,
    )
