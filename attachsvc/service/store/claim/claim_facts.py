"""Loads all that the planner of a claim needs, for the volumes that its reads of EC2 have shown."""

from collections.abc import Collection
from dataclasses import replace
from itertools import chain
from operator import attrgetter

from attachsvc.common.errors import Code, Problem
from attachsvc.common.tags import GROUP_TAG, JOB_TAG
from attachsvc.service.core import reads
from attachsvc.service.core.claim import planner, searches
from attachsvc.service.core.claim.claim import Claim, Phase
from attachsvc.service.core.claim.steps import OLDEST_READ, StoredClaim
from attachsvc.service.core.dataset.dataset import Dataset, VolumeSet
from attachsvc.service.core.dataset.known_volume import KnownVolume, busy_problem
from attachsvc.service.core.dataset.tags import REPLACES_TAG, is_copy
from attachsvc.service.core.observation import ObservedVolume
from attachsvc.service.core.reads import Observation
from attachsvc.service.store.attachment import attachments, instances
from attachsvc.service.store.claim import claims
from attachsvc.service.store.dataset import (
    datasets,
    inventory,
    known_snapshots,
    known_volumes,
    lineage,
)
from attachsvc.service.store.dataset.caches import Caches
from attachsvc.service.store.job import jobs
from attachsvc.service.store.operation import watching
from attachsvc.service.store.sql.session import Need
from attachsvc.service.store.transaction import Transaction

_CANDIDATES = 8  # of a large pool's free volumes, beyond those that others come first for
_RESERVED_FOR = 180.0  # seconds after its job, for an agent that is restarting or cut off to claim


def own_needs(instance_id: str) -> list[Need]:
    """The instance, with all its claims and attachments."""
    return [claims.BY_INSTANCE.of(instance_id), *attachments.instance_needs(instance_id)]


def needs(instance_id: str, last: Claim | None, seen: Observation) -> list[Need]:
    """What `load` is likely to ask for, if the claim was `last` like this."""
    found = [*own_needs(instance_id), watching.NEED]
    if last is None:
        return found
    if last.phase in (Phase.ATTACHING, Phase.PROVIDING):
        return [*found, jobs.BY_ID.of(*filter(None, [last.job_id]))]
    if not (seen.instance(instance_id) or last.phase is Phase.WAITING):
        return found
    found += [*claims.just_before_needs(last), attachments.COUNT_ACTIVE]
    if len(seen.reads) > 1:
        found.append(claims.QUEUE_LENGTH.given(group=_group(last, seen)))
        found += [jobs.RUNNING_IDS, claims.AWAITED_JOBS, inventory.SET_ASIDE]
    for target, read in seen.reads.items():
        if reads.is_of_free_volumes(target):
            unsettled = attachments.UNSETTLED.given(since=read.at)
            found += [unsettled, known_volumes.REPLACED_IDS, jobs.HELD]
        elif not reads.is_cut_short(target, read):
            found += _volume_needs([each.id for each in searches.volumes_in(read.value)])
    return found


def load(
    tx: Transaction, claim: Claim, seen: Observation, settle_time: float, caches: Caches
) -> StoredClaim:
    """Load as much as the claim's phase and its reads call for, and no more."""
    if claim.phase is Phase.ENDED:
        return StoredClaim(claim)
    stored = StoredClaim(claim, attachments.of_instance(tx, claim.instance_id))
    if claim.phase is Phase.HELD:
        return stored
    stored = replace(stored, watched_from=watching.watched_from(tx))
    if claim.phase is Phase.ATTACHING:
        failed = stored.record and stored.record.error and [stored.record.volume_id]
        return replace(stored, set_aside=inventory.set_aside_among(tx, failed or []))
    if claim.phase is Phase.PROVIDING:
        return replace(stored, job=jobs.get(tx, claim.job_id or ""))
    read, group = seen.instance(claim.instance_id), _group(claim, seen)
    if claim.phase is Phase.WAITING:
        observed = instances.get(tx, claim.instance_id).observed
        state, before = observed.state if observed else None, claims.just_before(tx, claim)
        stored = replace(stored, instance_state=state, ahead=before)
        if planner.waits_behind(stored):
            return stored
    elif read is None:
        return stored
    others = (each for each in claims.of_instance(tx, claim.instance_id) if each.name != claim.name)
    stored = replace(
        stored,
        own_claims=[each for each in others if each.stands(stored.own_record(each.volume_id))],
        ahead=claims.ahead_of(tx, claim, group, _count_volumes(seen)) or stored.ahead,
    )
    if claim.terms.as_copy:
        return _for_copy(tx, _for_dataset(tx, stored, seen, group, settle_time), seen, settle_time)
    if claim.terms.of_pool:
        return _for_pool(tx, stored, seen, group, settle_time, caches)
    return _for_dataset(tx, stored, seen, group, settle_time)


def can_make_room(tx: Transaction, claim: Claim, seen: Observation, caches: Caches) -> bool:
    """Whether a cache could go for the claim's new one. The job that creates that chooses which."""
    read, name = seen.instance(claim.instance_id), claim.terms.class_name or ""
    if not (claim.terms.of_pool and read and read.value):
        return False
    zone, group = read.value.zone, _group(claim, seen) or claim.terms.tags.get(GROUP_TAG, "")
    shown = [each for read in seen.reads.values() for each in searches.volumes_in(read.value)]
    batches = chain(inventory.of_no_use_in(tx, zone, name, group), [shown])
    return any(caches.to_make_room(each, name, group, zone) for each in batches)


def _group(claim: Claim, seen: Observation) -> str:
    read = seen.instance(claim.instance_id)
    return read.value.tags.get(GROUP_TAG, "") if read and read.value else claim.group


def _count_volumes(seen: Observation) -> int:
    """At least as many as the reads have shown."""
    return sum(
        len(read.value or ()) if target.resource is reads.Resource.VOLUME_SEARCH else 1
        for target, read in seen.reads.items()
        if target.resource in (reads.Resource.VOLUME_SEARCH, reads.Resource.VOLUME)
    )


def _volume_needs(ids: Collection[str]) -> list[Need]:
    return [each.of(*ids) for each in (attachments.BY_VOLUME, known_volumes.BY_ID, jobs.HOLDER)]


def _for_pool(
    tx: Transaction,
    stored: StoredClaim,
    seen: Observation,
    group: str,
    settle_time: float,
    caches: Caches,
) -> StoredClaim:
    """Add what a pool's claim needs: its candidates, and what stands in the way of each."""
    shown: dict[str, ObservedVolume] = {}
    for target, read in seen.reads.items():
        listed = list(searches.volumes_in(read.value))
        if reads.is_of_free_volumes(target):
            listed = _candidates(tx, stored, listed, group, read.at, caches)
        elif reads.is_cut_short(target, read):
            continue  # it only told that the pool is large
        shown |= {each.id: each for each in listed}
    made = {id for id, each in shown.items() if JOB_TAG in each.tags}
    asks_for_holders = any(each.resource is reads.Resource.INSTANCE_SEARCH for each in seen.reads)
    return replace(
        _with_volumes(tx, stored, shown.values()),
        known=known_volumes.get_many(tx, _snapshotted(seen) | made),
        retired=caches.retired_among(shown.values()),
        unfinished_attachments=attachments.count_active_at_most(tx),
        letting_go=attachments.let_go_since(tx, tx.now - settle_time) if asks_for_holders else (),
    )


def _snapshotted(seen: Observation) -> set[str]:
    """The ids of the volumes whose snapshots the claim's searches have found."""
    return {each.volume_id for each in seen.listed_snapshots}


def _candidates(
    tx: Transaction,
    stored: StoredClaim,
    free: list[ObservedVolume],
    group: str,
    read_at: float,
    caches: Caches,
) -> list[ObservedVolume]:
    """The few of a large pool that are worth the planner's checks, so that a claim stays cheap."""
    claim = stored.claim
    taken = (
        attachments.unsettled_since(tx, read_at)
        | known_volumes.replaced_ids(tx)
        | jobs.held_ids(tx)
    )
    at_work = jobs.running_ids(tx) | claims.awaited_jobs(tx)
    groups = (None, group or claim.terms.tags.get(GROUP_TAG)) if claim.terms.class_name else None
    aside, wanted = inventory.all_set_aside(tx), _CANDIDATES + len(stored.ahead)

    def drawbacks(volume: ObservedVolume) -> tuple[bool, ...]:
        is_aside = volume.id in aside
        is_damaged = is_aside and aside[volume.id].damaged
        is_avoided = is_aside or caches.is_old(volume)
        return is_damaged, is_avoided, volume.state == "creating", volume.id in claim.doubted

    best: list[ObservedVolume] = []
    others: list[ObservedVolume] = []
    for each in sorted((e for e in free if e.id not in taken), key=attrgetter("id")):
        is_open = each.id not in claim.tried and each.tags.get(JOB_TAG) not in at_work
        in_bounds = groups is None or each.tags.get(GROUP_TAG) in groups
        matches = claim.terms.tags.items() <= each.tags.items() and not is_copy(each.tags)
        if is_open and in_bounds and matches:
            (others if any(drawbacks(each)) else best).append(each)
        if len(best) == wanted:
            break
    return [*best, *sorted(others, key=drawbacks)][:wanted]


def _for_dataset(
    tx: Transaction, stored: StoredClaim, seen: Observation, group: str, settle_time: float
) -> StoredClaim:
    """Add what a dataset's claim needs: its datasets, their volumes, and who else wants them."""
    claim, terms = stored.claim, stored.claim.terms
    oldest_first = sorted(seen.reads.values(), key=lambda each: each.at)
    shown = {each.id: each for read in oldest_first for each in searches.volumes_in(read.value)}
    new = jobs.new_volumes(tx, tx.now - 2 * OLDEST_READ - settle_time) if terms.class_name else []
    ids = _snapshotted(seen)
    ids |= {each.tags[REPLACES_TAG] for each in shown.values() if REPLACES_TAG in each.tags}
    ids |= {*shown, *(each.name for _, each in new), *filter(None, [terms.prefer])}
    known = known_volumes.get_many(tx, ids)
    found = _datasets(tx, claim, shown.values(), known.values(), group)
    if terms.class_name:  # which may have to tell whether a lost volume has left a copy
        known |= known_volumes.of_datasets(tx, [each.id for each in found])
    members = [volume_id for each in found for volume_id in each.volume_ids]
    promised = claims.promised(tx) if terms.same else []
    stored, holding = _with_volumes(tx, stored, shown.values(), members), jobs.holding(tx, shown)
    in_jobs = {id: busy_problem(id, job.id, job.kind) for id, job in holding.items()}
    here = (read := seen.instance(claim.instance_id)) and read.value and read.value.zone
    may_move = terms.class_name and any(each.zone != here for each in shown.values())
    return replace(
        stored,
        cancelled=claims.cancelled_jobs(tx, claim.instance_id) if may_move else (),
        in_jobs={**in_jobs, **stored.busy},
        known=known,
        datasets=found,
        kept_for={id: its for e in found if (its := _kept_for(tx, e)) for id in e.volume_ids},
        new=new,
        promised=[each for each in promised if each.instance_id != claim.instance_id],
    )


def _for_copy(
    tx: Transaction, stored: StoredClaim, seen: Observation, settle_time: float
) -> StoredClaim:
    """Add what a claim for a copy needs, once it has read the dataset's snapshots."""
    if not any(each.resource is reads.Resource.SNAPSHOTS_OF for each in seen.reads):
        return stored
    since = stored.claim.fresh_after - settle_time
    first_ids = [each.volume_ids[0] for each in stored.datasets]
    return replace(
        stored,
        snapshots=known_snapshots.get_many(tx, [each.id for each in seen.listed_snapshots]),
        doomed_snapshot_ids={id for each in jobs.running(tx) for id in each.doomed_snapshot_ids},
        just_taken={each: jobs.just_taken(tx, each, since) for each in first_ids},
        largest_in_class=known_volumes.largest_dataset(tx, stored.claim.terms.class_name or ""),
    )


def _kept_for(tx: Transaction, dataset: Dataset) -> str | None:
    """The instance that the dataset is reserved for, unless that can no longer be waited for."""
    if (reservation := dataset.reservation) is None:
        return None
    if (since := reservation.job_ended_at) is None:
        return reservation.instance_id
    if tx.now >= since + _RESERVED_FOR:
        return None
    # An attach that fails does not end it, since the instance will try again. A release does.
    for each in attachments.of_volumes(tx, dataset.volume_ids):
        has_asked = (
            each.instance_id == reservation.instance_id and each.asked and each.asked.at > since
        )
        if (
            has_asked
            and not (each.attach or each.error)
            and (each.leaving or not each.holds_volume)
        ):
            return None
    instance = instances.get(tx, reservation.instance_id)
    is_running = instance.observed is not None and instance.observed.state == "running"
    return instance.id if is_running and not instance.report.notice else None


def _datasets(
    tx: Transaction,
    claim: Claim,
    shown: Collection[ObservedVolume],
    known: Collection[KnownVolume],
    group: str,
) -> list[Dataset]:
    """Those of the volumes and their sets, and those that a claim with these tags has had."""
    terms, scope = claim.terms, {GROUP_TAG: group} if group else {}
    sets = {VolumeSet.of(each.tags, terms.same) for each in shown} | {claim.volume_set}
    sets.add(VolumeSet.of(scope | terms.tags, terms.same))
    found = datasets.get_many(tx, {each.dataset_id for each in known if each.dataset_id})
    found += datasets.of_sets(tx, [each for each in sets if each])
    found += datasets.claimed_by(tx, scope | terms.tags) if terms.class_name else []
    return sorted({each.id: each for each in found}.values(), key=lambda each: each.id)


def _with_volumes(
    tx: Transaction,
    stored: StoredClaim,
    shown: Collection[ObservedVolume],
    other_ids: Collection[str] = (),
) -> StoredClaim:
    """Add what any claim needs of these volumes: their records, and what bars each."""
    ids = [each.id for each in shown]
    tx.load(_volume_needs(ids))
    busy = jobs.busy_among(tx, shown)
    made = {each.id: each.tags[JOB_TAG] for each in shown if JOB_TAG in each.tags}
    awaited = claims.awaited_jobs(tx) if made else frozenset()
    for volume_id in (id for id, job_id in made.items() if job_id in awaited and id not in busy):
        detail = f"{volume_id} was made for another claim, which is about to attach it"
        busy[volume_id] = Problem(Code.VOLUME_BUSY, detail)
    return replace(
        stored,
        records=attachments.by_volume(tx, dict.fromkeys([*ids, *other_ids])),
        set_aside=inventory.set_aside_among(tx, ids),
        replaced=lineage.replacements_among(tx, shown),
        busy=busy,
    )
