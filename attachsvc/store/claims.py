"""What claims read from the store, beyond one instance's records."""

import json
from dataclasses import astuple

from sqlalchemy import ColumnElement, bindparam, delete, insert, or_, select

from attachsvc.core.attachment.record import Record, VolumeSet
from attachsvc.core.observation import ObservedVolume
from attachsvc.core.volume import providing
from attachsvc.core.volume.claims import Search, Stored
from attachsvc.store import attachments, bodies, inventory, jobs, lifecycles, lineage
from attachsvc.store.keys import digest
from attachsvc.store.schema import attachments as records
from attachsvc.store.schema import set_members
from attachsvc.store.transaction import Transaction

_LONGEST_LINE = 1000  # of volumes that have replaced one another
_BODIES = select(records.c.body)
_RECENT = records.c.updated_at > bindparam("since")
_OF_INSTANCE = _BODIES.where(records.c.instance_id == bindparam("id")).order_by(records.c.volume_id)
_FAILED = _BODIES.where(records.c.state == "failed", _RECENT).order_by(records.c.updated_at)
_FAILED_ON = _FAILED.where(records.c.instance_id.in_(bindparam("ids", expanding=True)))
_LET_GO = select(records.c.volume_id).where(
    or_(records.c.state == "detaching", (records.c.state == "detached") & _RECENT)
)
_MEMBERS = select(set_members.c.volume_id).where(set_members.c.digest == bindparam("digest"))


def of_instance(tx: Transaction, instance_id: str) -> list[Record]:
    return [bodies.RECORD.parse(each) for each in tx.run(_OF_INSTANCE, id=instance_id).scalars()]


def stored_for(tx: Transaction, search: Search, volume_set: VolumeSet | None = None) -> Stored:
    """With the records of every volume that was ever claimed as a part of `volume_set`."""
    ids = [each.id for each in search.volumes]
    members = _members(tx, volume_set) if volume_set else []
    by_volume = attachments.by_volume(tx, dict.fromkeys([*ids, *members]))
    own = of_instance(tx, search.instance.id)
    claimants = (each.claimant for each in (jobs.running(tx) if search.terms.same else ()))
    promised = [
        (each.instance_id, each.claim.volume_set)
        for each in claimants
        if each and each.claim.volume_set and not each.withdrawn
    ]
    return Stored(
        own,
        by_volume,
        inventory.set_aside_among(tx, ids),
        lineage.replacements_among(tx, search.volumes),
        jobs.busy_among(tx, search.volumes),
        promised,
    )


def note_member(tx: Transaction, volume_set: VolumeSet, volume_id: str) -> None:
    if volume_id not in _members(tx, volume_set):
        name = _name(volume_set)
        tx.run(insert(set_members), digest=digest(name), set_name=name, volume_id=volume_id)


def remember(tx: Transaction, search: Search, volume: ObservedVolume) -> None:
    """That this claim has had the volume, and which set it and its fellows are of."""
    its_set = search.set_of(volume)
    if key := providing.memory_key(search, its_set):
        lifecycles.remember_claim(tx, key, volume.id)
    if its_set:
        note_member(tx, its_set, volume.id)
        fellows = [each.id for each in search.volumes if search.set_of(each) == its_set]
        lifecycles.note_set(tx, fellows, its_set.key)


def is_in_a_set(tx: Transaction, volume_id: str) -> bool:
    """Whether a claim still expects it, and has had it or a volume that it replaces in a set."""
    if not lifecycles.remembered_among(tx, [volume_id]):
        return False
    return tx.run(select(set_members).where(_of_line(tx, volume_id))).first() is not None


def leave_sets(tx: Transaction, volume_id: str) -> None:
    tx.run(delete(set_members).where(_of_line(tx, volume_id)))


def other_taker(tx: Transaction, volume_set: VolumeSet, instance_id: str) -> str | None:
    """Another instance whose claim is getting a volume of the set."""
    takers = (
        each.instance_id
        for each in attachments.of_volumes(tx, _members(tx, volume_set))
        if each.attach and each.claim and each.claim.volume_set == volume_set
    )
    return next((each for each in takers if each != instance_id), None)


def remembered_in(tx: Transaction, volume_set: VolumeSet) -> frozenset[str]:
    """The live copies of the volumes that claims have had in this set, and still expect there."""
    live = {lifecycles.live_copy_of(tx, each) for each in _members(tx, volume_set)}
    return lifecycles.remembered_among(tx, live)


def remembered_beside(tx: Transaction, volume_ids: list[str]) -> frozenset[str]:
    """Likewise, for every set that a claim has had one of these volumes in."""
    sets = select(set_members.c.digest).where(set_members.c.volume_id.in_(volume_ids))
    members = tx.run(select(set_members.c.volume_id).where(set_members.c.digest.in_(sets)))
    live = {lifecycles.live_copy_of(tx, each) for each in members.scalars().all()}
    return lifecycles.remembered_among(tx, live)


def failed_since(tx: Transaction, since: float, instance_ids: list[str] | None) -> list[Record]:
    query = _FAILED if instance_ids is None else _FAILED_ON
    found = tx.run(query, since=since, ids=instance_ids).scalars()
    return [bodies.RECORD.parse(each) for each in found]


def let_go_since(tx: Transaction, since: float) -> list[str]:
    """The volumes that the service is detaching, or has detached since then."""
    return sorted(set(tx.run(_LET_GO, since=since).scalars()))


def _of_line(tx: Transaction, volume_id: str) -> ColumnElement[bool]:
    return set_members.c.volume_id.in_(lifecycles.line_of(tx, volume_id, _LONGEST_LINE))


def _members(tx: Transaction, volume_set: VolumeSet) -> list[str]:
    return list(tx.run(_MEMBERS, digest=digest(_name(volume_set))).scalars())


def _name(volume_set: VolumeSet) -> str:
    return json.dumps(astuple(volume_set))
