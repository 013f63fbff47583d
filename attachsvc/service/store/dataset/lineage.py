"""Which volumes have been replaced, by the store's own records and by what EC2's tags tell.

The tags make up for a database that was lost or put back. What they tell keeps claims and attaches
away from an outdated copy, but it is never a reason to delete one.
"""

from collections.abc import Collection, Mapping

from attachsvc.common.tags import GROUP_TAG, JOB_TAG
from attachsvc.service.core.attachment import requests
from attachsvc.service.core.dataset.classes import Classes, class_of
from attachsvc.service.core.dataset.dataset import set_told_by
from attachsvc.service.core.dataset.known_volume import USABLE_STATES, told_by
from attachsvc.service.core.dataset.tags import DATASET, REPLACES_TAG, USE_TAG, replaced_among
from attachsvc.service.core.observation import ObservedVolume
from attachsvc.service.store.attachment import attachments
from attachsvc.service.store.claim import claims
from attachsvc.service.store.dataset import datasets, inventory, known_volumes
from attachsvc.service.store.job import jobs
from attachsvc.service.store.topics import report_topic
from attachsvc.service.store.transaction import Transaction

_PER_SWEEP = 1000


def replacements_among(tx: Transaction, volumes: Collection[ObservedVolume]) -> dict[str, str]:
    """The replaced ones of these volumes, and those that one of these has replaced.

    Each comes with its successor.
    """
    by_id = {each.id: each for each in volumes}
    known = known_volumes.get_many(tx, by_id)
    stored = {id: each.replaced_by for id, each in known.items() if each.replaced_by}
    return replaced_among(_finished_copies(tx, volumes), by_id) | stored


def told_by_tags(tx: Transaction) -> dict[str, str]:
    """The replacements that the inventory's tags tell of, and that are not stored yet."""
    copies = {
        each.id: each for each in _finished_copies(tx, inventory.with_tag_key(tx, REPLACES_TAG))
    }
    named = replaced_among(copies.values(), copies)
    known = {id: each.volume for id, each in inventory.get_many(tx, named).items()}
    told = replaced_among(copies.values(), known | copies)
    stored, news = known_volumes.get_many(tx, {*told, *told.values()}), {}
    for old in known_volumes.get_each(tx, told):
        later = copies[told[old.volume_id]]
        made_here = later.id in stored and stored[later.id].made
        if made_here and old.volume_id not in stored and old.volume_id not in known:
            continue  # it is long gone, and has been pruned
        # Of a volume that is gone, only its making still tells the group.
        made = None if old.volume_id in known or old.volume_id in copies else old.made
        apart = made is not None and made.tags.get(GROUP_TAG) != later.tags.get(GROUP_TAG)
        if old.replaced_by is None and not apart:
            news[old.volume_id] = later.id
    return news


def learn(tx: Transaction, replacements: Mapping[str, str]) -> None:
    """Store those of these replacements that the tags still tell of."""
    told = {old: new for old, new in told_by_tags(tx).items() if old in replacements}
    olds = known_volumes.get_each(tx, told)
    later = inventory.get_many(tx, told.values())
    replaced = [told_by(later[told[e.volume_id]].volume, e, tx.now) for e in olds]
    known_volumes.save(tx, replaced)
    # A database that was put back still has the attachments that the restore abandoned.
    for record in attachments.of_volumes(tx, [e.volume_id for e in replaced if e.abandoned]):
        if record.occupies_slot or record.attach:
            attachments.apply(tx, requests.abandoned(record))
    # Their agents are to release those that were abandoned, so a repeated report is news again.
    held = (e.volume.attachments for e in inventory.get_many(tx, told).values())
    tx.announce(*(report_topic(e.instance_id) for some in held for e in some if e.instance_id))
    for new in later.values():
        for old_id in (old_id for old_id, new_id in told.items() if new_id == new.volume.id):
            latest = known_volumes.live_copy_of(tx, old_id)
            zone = (inventory.get(tx, latest) or new).volume.zone
            datasets.note_replaced(tx, old_id, latest, zone)


def datasets_told_by_tags(tx: Transaction) -> list[ObservedVolume]:
    """The live volumes that hold a dataset by their tags, and that no stored one has had."""
    found = [each for each in inventory.tagged_for_no_dataset(tx) if each.state in USABLE_STATES]
    if not found:
        return []
    known = known_volumes.get_many(tx, [each.id for each in found])
    spent = {id for id, each in known.items() if each.given_up} | {*told_by_tags(tx)}
    at_work = jobs.running_ids(tx) | claims.awaited_jobs(tx)
    return [
        each
        for each in found
        if each.id not in spent and each.tags.get(JOB_TAG) not in at_work
        if each.tags.get(USE_TAG) == DATASET or set_told_by(each)
        if GROUP_TAG in each.tags
    ]


def learn_datasets(tx: Transaction, classes: Classes) -> None:
    for volume in datasets_told_by_tags(tx)[:_PER_SWEEP]:
        its_class = class_of(classes, volume)
        datasets.note_told(tx, volume, its_class.tags if its_class else ())


def _finished_copies(tx: Transaction, volumes: Collection[ObservedVolume]) -> list[ObservedVolume]:
    """The usable copies among the volumes, without those whose job is running or has failed."""
    copies = [each for each in volumes if REPLACES_TAG in each.tags and each.state in USABLE_STATES]
    if not copies:
        return []
    running, known = jobs.running_ids(tx), known_volumes.get_many(tx, [each.id for each in copies])
    discarded = {id for id, each in known.items() if each.made and each.made.discarded}
    return [e for e in copies if e.tags.get(JOB_TAG) not in running and e.id not in discarded]
