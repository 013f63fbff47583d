"""What a restore or a move must take together: the volumes of a set, and their snapshots."""

from collections.abc import Mapping
from dataclasses import dataclass

from attachsvc.control.dependencies import Dependencies
from attachsvc.core import reads
from attachsvc.core.attachment.record import VolumeSet
from attachsvc.core.errors import Code, Error, error_of, quoted
from attachsvc.core.observation import (
    CLASS_TAG,
    DELETED_STATES,
    GROUP_TAG,
    ObservedSnapshot,
    ObservedVolume,
)
from attachsvc.core.volume.lifecycle import busy_problem, replaced_problem
from attachsvc.core.volume.tags import JOB_TAG, LINEAGE_TAG, SET_TAG
from attachsvc.ec2 import listings
from attachsvc.ec2.gateway import MOST_IDS, SNAPSHOTS
from attachsvc.store import claims, jobs, lifecycles, lineage
from attachsvc.store.transaction import Transaction

MOST_IN_A_SET = 32


@dataclass(frozen=True, slots=True)
class FoundSet:
    members: list[ObservedVolume]
    lost_ids: list[str]  # claims have had these in the set, and EC2 no longer shows them there
    tags: dict[str, str]  # that all its volumes have


async def find(deps: Dependencies, volume: ObservedVolume, key: str | None = None) -> FoundSet:
    lifecycle = await deps.store.read(lambda tx: lifecycles.get(tx, volume.id))
    if problem := replaced_problem(lifecycle):
        raise error_of(problem)
    key = key or lifecycle.set_key or volume.tags.get(SET_TAG)
    if key is None:
        return FoundSet([volume], [], {})
    if key not in volume.tags:
        if await deps.store.read(lambda tx: claims.is_in_a_set(tx, volume.id)):
            raise lost(volume.id)
        return FoundSet([volume], [], {})
    its_set = VolumeSet(key, volume.tags[key], volume.tags.get(GROUP_TAG))
    tags = {name: volume.tags[name] for name in (key, GROUP_TAG) if name in volume.tags}
    read = await deps.observer.read(reads.tagged_volumes(tags))
    shown = [each for each in read.value or () if each.tags.get(GROUP_TAG) == its_set.group]
    since = read.at - deps.rules.settle_time
    live, expected = await deps.store.read(
        lambda tx: (_live(tx, shown, tags, since), claims.remembered_in(tx, its_set))
    )
    if len(live) > MOST_IN_A_SET:
        detail = f"over {MOST_IN_A_SET} volumes share its tag {quoted(key)}, too many for a set"
        raise Error(Code.SET_INCOMPLETE, detail)
    members = [volume, *(each for each in live if each.id != volume.id)]
    return FoundSet(members, sorted(expected - {each.id for each in members}), tags)


async def snapshot_for_each(
    deps: Dependencies, members: list[ObservedVolume], given: ObservedSnapshot
) -> list[ObservedSnapshot]:
    """A set is restored from snapshots that were taken of all its volumes at one moment."""
    if len(members) == 1:
        return [given]
    together = await _taken_with(deps, given, members)
    # If a lost reply made the job take them twice, those of the same call are the nearest.
    nearest_last = sorted(together, key=lambda each: -abs(each.started_at - given.started_at))
    by_volume = await deps.store.read(
        lambda tx: {
            lifecycles.live_copy_of(tx, each.volume_id): each for each in (*nearest_last, given)
        }
    )
    if missing := [each.id for each in members if each.id not in by_volume]:
        detail = (
            f"a set is restored whole, and {given.id} was not taken together with a snapshot "
            f"of {', '.join(missing)}; snapshot all of a set's volumes in one request"
        )
        raise Error(Code.SET_INCOMPLETE, detail)
    return [by_volume[each.id] for each in members]


async def _taken_with(
    deps: Dependencies, given: ObservedSnapshot, members: list[ObservedVolume]
) -> list[ObservedSnapshot]:
    """By one of our jobs, or by someone else's one call, whose snapshots start together."""
    # DLM and AWS Backup copy a volume's tags, and a set's volumes may all be of one job.
    if JOB_TAG in given.tags and not given.tags.keys() & {LINEAGE_TAG, CLASS_TAG}:
        of_job = reads.tagged_snapshots({JOB_TAG: given.tags[JOB_TAG]})
        return list((await deps.observer.read(of_job)).value or ())
    most = MOST_IDS // len(members)  # they may be from before an earlier restore or move
    ids = await deps.store.read(
        lambda tx: [id for each in members for id in lifecycles.line_of(tx, each.id, most)]
    )
    await deps.ec2.take_share(SNAPSHOTS)
    filters = {"volume-id": ids}
    found = await listings.own_snapshots(deps.ec2, filters)
    return [each for each in found if each.started_at == given.started_at]


def lost(volume_id: str) -> Error:
    detail = (
        f"a set is moved or restored whole, and its {volume_id} is missing or lacks the set's "
        "tags; put the tags back, or have an admin give it up with "
        f"`attachsvc volume forget {volume_id}`"
    )
    return Error(Code.SET_INCOMPLETE, detail)


def _live(
    tx: Transaction, shown: list[ObservedVolume], tags: Mapping[str, str], since: float
) -> list[ObservedVolume]:
    """The set's live copies. It is refused while a job adds to the set, or a read may lack one."""
    for job in jobs.running(tx):
        if any(tags.items() <= each.spec.tags.items() for each in job.creations):
            raise error_of(busy_problem("its set", job.id, job.kind))
    ids = {each.id for each in shown}
    for each in lifecycles.made_since(tx, since):
        if each.made and tags.items() <= each.made.tags.items() and each.volume_id not in ids:
            detail = f"EC2 does not show {each.volume_id} yet, which is of the same set"
            raise Error(Code.VOLUME_BUSY, detail)
    old = lineage.replacements_among(tx, shown)
    return [each for each in shown if each.id not in old and each.state not in DELETED_STATES]
