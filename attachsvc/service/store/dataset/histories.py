"""Notes in each volume's history who has had it, so that none that held data is ever formatted."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial

from attachsvc.service.core.attachment.record import Pair, Record
from attachsvc.service.core.dataset import history
from attachsvc.service.core.dataset.history import VolumeHistory
from attachsvc.service.core.dataset.known_volume import KnownVolume
from attachsvc.service.store.dataset import known_volumes
from attachsvc.service.store.transaction import Transaction

Fact = tuple[str, Callable[[VolumeHistory], VolumeHistory]]  # a volume, and how its history changes


def note_attachments(tx: Transaction, records: Collection[Record]) -> None:
    # Only an attach with `restore` can be of a volume that has been replaced.
    looking = [e.volume_id for e in records if e.attach and e.attach.restore and e.holds_volume]
    known_volumes.note_attached_again(tx, looking)
    reached = filter(history.has_reached_instance, records)
    _note(tx, [(each.volume_id, partial(history.attached, record=each)) for each in reached])


def note_attached_by_others(tx: Transaction, pairs: Collection[Pair]) -> None:
    known_volumes.note_attached_again(tx, [each.volume_id for each in pairs])
    attached = history.attached_by_others
    _note(tx, [(each.volume_id, partial(attached, instance_id=each.instance_id)) for each in pairs])


def after_report(
    tx: Transaction, reported: Iterable[Record], filesystems: Iterable[str]
) -> list[KnownVolume]:
    """The volumes whose histories a report changes. They are yet to be saved."""
    facts: list[Fact] = [
        (each.volume_id, partial(history.reported, record=each)) for each in reported
    ]
    return _changed(tx, facts + [(volume_id, history.with_filesystem) for volume_id in filesystems])


def _note(tx: Transaction, facts: list[Fact]) -> None:
    known_volumes.save(tx, _changed(tx, facts), announce=False)


def _changed(tx: Transaction, facts: list[Fact]) -> list[KnownVolume]:
    before = {each.volume_id: each for each in known_volumes.get_each(tx, [id for id, _ in facts])}
    after = dict(before)
    for volume_id, learn in facts:
        after[volume_id] = replace(after[volume_id], history=learn(after[volume_id].history))
    return [each for each in after.values() if each != before[each.volume_id]]
