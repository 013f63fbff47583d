"""What the store knows of whether a volume is spare. `core/volume/spare.py` decides."""

from attachsvc.core.volume.lifecycle import Lifecycle
from attachsvc.core.volume.spare import Cache, OldCopy
from attachsvc.store import attachments, datasets, inventory, lifecycles, watching
from attachsvc.store.transaction import Transaction


def old_copy(tx: Transaction, lifecycle: Lifecycle) -> OldCopy:
    own_id, proof = lifecycle.volume_id, lifecycle.replacement
    fellows = lifecycles.get_each(tx, [e for e in (proof.with_ids if proof else ()) if e != own_id])
    live = [_successor_by_jobs(tx, each) for each in (lifecycle, *fellows)]
    live += datasets.expected_ids(tx, datasets.of_volume(tx, own_id))  # a set may have grown since
    return OldCopy(lifecycle, tuple(fellows), tuple(dict.fromkeys(live)), watching.watched_from(tx))


def cache(tx: Transaction, volume_id: str) -> Cache:
    used_at = (each.updated_at for each in attachments.of_volumes(tx, [volume_id]))
    return Cache(
        lifecycles.get(tx, volume_id),
        inventory.get(tx, volume_id),
        last_used_at=max(used_at, default=0),
        watched_from=watching.watched_from(tx),
    )


def _successor_by_jobs(tx: Transaction, lifecycle: Lifecycle) -> str:
    """The last in the line of copies that our own jobs made. What tags tell does not extend it."""
    seen = {lifecycle.volume_id}
    while lifecycle.replacement and (later := lifecycle.replaced_by) and later not in seen:
        seen.add(later)
        lifecycle = lifecycles.get(tx, later)
    return lifecycle.volume_id
