"""What a restore or a move must take together: the volumes of a set, and their snapshots."""

from attachsvc.common.errors import Code, Error, error_of
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.core import reads
from attachsvc.service.core.dataset import sets
from attachsvc.service.core.dataset.backups import job_that_took
from attachsvc.service.core.dataset.dataset import VolumeSet
from attachsvc.service.core.dataset.known_volume import replaced_problem
from attachsvc.service.core.dataset.sets import WholeSet
from attachsvc.service.core.dataset.tags import JOB_TAG
from attachsvc.service.core.observation import ObservedSnapshot, ObservedVolume
from attachsvc.service.ec2 import listings
from attachsvc.service.ec2.gateway import MOST_IDS, SNAPSHOTS
from attachsvc.service.store.dataset import datasets, known_volumes, lineage
from attachsvc.service.store.job import jobs
from attachsvc.service.store.transaction import Transaction


async def find(deps: Dependencies, volume: ObservedVolume) -> tuple[WholeSet, VolumeSet | None]:
    """The volume with the rest of its set, and that set if it is in one."""
    known, dataset = await deps.store.read(
        lambda tx: (known_volumes.get(tx, volume.id), datasets.of_volume(tx, volume.id))
    )
    if problem := replaced_problem(known):
        raise error_of(problem)
    if (its_set := sets.set_of(volume, dataset)) is None:
        return WholeSet([volume], []), None
    read = await deps.observer.read(reads.volumes_with(its_set.tags))

    def whole(tx: Transaction) -> WholeSet:
        return sets.whole(
            volume,
            its_set,
            listed := read.value or (),
            replaced=lineage.replacements_among(tx, listed),
            new=[each for _, each in jobs.new_volumes(tx, read.at - deps.rules.settle_time)],
            expected_ids=datasets.expected_ids(
                tx, next(iter(datasets.of_sets(tx, [its_set])), None)
            ),
        )

    return await deps.store.read(whole), its_set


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
            known_volumes.live_copy_of(tx, each.volume_id): each for each in (*nearest_last, given)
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
    """The snapshots that were taken at the same moment as this one.

    That is by one of our jobs, or by someone else's one call, whose snapshots start together.
    """
    if job_id := job_that_took(given):
        of_job = reads.tagged_snapshots({JOB_TAG: job_id})
        return list((await deps.observer.read(of_job)).value or ())
    most = MOST_IDS // len(members)  # they may be from before an earlier restore or move
    ids = await deps.store.read(
        lambda tx: [id for each in members for id in known_volumes.line_of(tx, each.id, most)]
    )
    await deps.ec2.take_share(SNAPSHOTS)
    filters = {"volume-id": ids}
    found = await listings.own_snapshots(deps.ec2, filters)
    return [each for each in found if each.started_at == given.started_at]
