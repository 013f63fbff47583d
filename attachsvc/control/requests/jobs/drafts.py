"""From a request and what EC2 shows, to a job that is ready to be accepted.

Nothing here changes anything. What is refused here is refused early and without a job; the job's
planner checks its guards again before each call.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from attachsvc import wire
from attachsvc.control.dependencies import Dependencies
from attachsvc.control.requests.jobs.accepting import Jobs
from attachsvc.core import reads
from attachsvc.core.attachment.record import VolumeSet
from attachsvc.core.attachment.requests import unknown_problem
from attachsvc.core.attachment.takeover import in_use
from attachsvc.core.calls import VolumeSpec
from attachsvc.core.errors import Code, Error, error_of, quoted
from attachsvc.core.observation import (
    CLASS_TAG,
    DELETED_STATES,
    GROUP_TAG,
    ObservedSnapshot,
    ObservedVolume,
)
from attachsvc.core.volume.classes import VolumeClass
from attachsvc.core.volume.jobs import specs
from attachsvc.core.volume.jobs.job import Capture, Job, JobKind
from attachsvc.core.volume.lifecycle import busy_problem, replaced_problem
from attachsvc.core.volume.tags import JOB_TAG, LINEAGE_TAG, SET_TAG, still_being_made
from attachsvc.ec2 import listings
from attachsvc.ec2.gateway import MOST_IDS, SNAPSHOTS
from attachsvc.store import attachments, claims, jobs, lifecycles, meta
from attachsvc.store.transaction import Transaction

MOST_IN_A_SET = 32


@dataclass(frozen=True, slots=True)
class _FoundSet:
    members: list[ObservedVolume]
    lost_ids: list[str]  # claims have had these in the set, and EC2 no longer shows them there
    tags: dict[str, str]  # that all its volumes have


class JobDrafts:
    def __init__(self, deps: Dependencies, job_requests: Jobs) -> None:
        self._deps, self._store, self._jobs = deps, deps.store, job_requests

    def creation(self, actor: str, spec: VolumeSpec) -> Job:
        return self._making(JobKind.CREATE, actor, [spec])

    async def restore(self, actor: str, body: wire.CreateVolumeRequest) -> Job:
        assert body.replaces and body.snapshot_id
        old = await self._volume_or_its_memory(body.replaces)
        members = await self._set_with_its_lost(old)
        await self.require_detached(members)
        snapshots = await self._one_for_each(members, await self.snapshot(body.snapshot_id))
        new = []
        for each, snapshot in zip(members, snapshots, strict=True):
            spec = specs.successor_of(each, body.zone or each.zone, self.class_of(each))
            spec = replace(spec, size_gib=max(spec.size_gib, snapshot.size_gib))
            if each is old:
                spec = replace(
                    spec, tags=spec.tags | body.tags, size_gib=body.size_gib or spec.size_gib
                )
            new.append(specs.from_snapshot(spec, snapshot))
        found = self.class_of(old)
        if found and (problem := found.too_large(body.size_gib or 0)):
            raise error_of(problem)
        return self._making(JobKind.RESTORE, actor, new)

    def move(self, actor: str, members: list[ObservedVolume], zone: str) -> Job:
        leaving = [each for each in members if each.zone != zone]
        if not leaving:
            raise Error(Code.INVALID_REQUEST, f"{members[0].id} is in {zone} already")
        new = [specs.successor_of(each, zone, self.class_of(each)) for each in leaving]
        return replace(
            self._making(JobKind.MOVE, actor, new),
            captures=tuple(Capture((each.id,)) for each in leaving),
            snapshot_tags={"attachsvc:moved-to": zone},
        )

    def class_of(self, volume: ObservedVolume) -> VolumeClass | None:
        return self._deps.classes.get(volume.tags.get(CLASS_TAG, ""))

    async def volume(self, volume_id: str) -> ObservedVolume:
        if (found := await self.volume_if_any(volume_id)) is None:
            raise error_of(unknown_problem(volume_id))
        return found

    async def volume_if_any(self, volume_id: str) -> ObservedVolume | None:
        """Its absence counts only in a read that cannot predate a creation of a moment ago."""
        volumes, settle_time = self._deps.observer.volumes, self._deps.rules.settle_time
        read = await volumes.read(volume_id)
        if read.value is None:
            made = (await self._store.read(lambda tx: lifecycles.get(tx, volume_id))).made
            if made and read.at < made.at + settle_time:
                read = await volumes.read_at(volume_id, made.at + settle_time)
        if (found := read.value) is None or found.state in DELETED_STATES:
            return None
        running = await self._store.read(jobs.running_ids) if JOB_TAG in found.tags else ()
        if problem := still_being_made(found, running):
            raise error_of(problem)
        return found

    async def snapshot(self, snapshot_id: str) -> ObservedSnapshot:
        deps = self._deps
        [target] = reads.snapshots(snapshot_id)
        read = await deps.observer.read(target)
        unready = read.value is None or read.value.state == "pending"
        own = await self._store.read(lambda tx: lifecycles.own_snapshots_among(tx, [snapshot_id]))
        if unready and own:  # we may have just seen it complete, and this read lag behind that
            read = await deps.observer.read(target, read.at + deps.rules.settle_time)
        found: ObservedSnapshot | None = read.value
        if found is None:
            await deps.ec2.take_share(SNAPSHOTS)
            found = await listings.anyones_snapshot(deps.ec2, snapshot_id)
        if found is None:
            detail = f"EC2 does not know {snapshot_id}; check the id, the region and the account"
            raise Error(Code.SNAPSHOT_NOT_FOUND, detail)
        return found

    async def starting_point(self, volume_class: VolumeClass | None) -> ObservedSnapshot | None:
        """The snapshot that a class's new volumes start from."""
        if volume_class is None or volume_class.snapshot is None:
            return None
        if isinstance(volume_class.snapshot, str):
            return await self.snapshot(volume_class.snapshot)
        found = await self._tagged_snapshots(volume_class.snapshot)
        trusted = filter(volume_class.may_start_from, found)
        if completed := [each for each in trusted if each.state == "completed"]:
            return max(completed, key=lambda each: (each.started_at, each.id))
        tags = ", ".join(f"{key}={value}" for key, value in volume_class.snapshot.items())
        detail = (
            f"the class {volume_class.name} starts from a snapshot with the tags {quoted(tags)}"
        )
        detail += ", and this account has no completed one"
        if not all(map(volume_class.may_start_from, found)):
            detail += f" but of other groups' volumes; to trust a group, add its {GROUP_TAG} there"
        raise Error(Code.SNAPSHOT_NOT_FOUND, detail)

    async def set_of(self, volume: ObservedVolume, key: str | None = None) -> list[ObservedVolume]:
        """The volume, and after it the others of its set. Raises if one of them is lost."""
        found = await self._read_set(volume, key)
        if found.lost_ids:
            raise _lost_from_set(found.lost_ids[0])
        return found.members

    async def require_detached(self, volumes: list[ObservedVolume]) -> None:
        """Unless we are detaching it, or a read may still show it from before we did."""
        ids, now = [each.id for each in volumes], self._deps.clock.now()
        records = await self._store.read(lambda tx: attachments.of_volumes(tx, ids))
        parting = {
            tuple(each.pair)
            for each in records
            if each.leaving or (not each.occupies_slot and now < each.settled_at + 1)
        }
        for shown in (each for volume in volumes for each in volume.attachments):
            holder = shown.instance_id
            if holder and not shown.leaving and (holder, shown.volume_id) not in parting:
                in_set = "it is of the same set, so " if shown.volume_id != ids[0] else ""
                raise error_of(in_use(shown.volume_id, holder, f"{in_set}detach it there first"))

    async def check_zone(self, zone: str) -> None:
        """A move would otherwise find the mistake only after its snapshot."""
        region = await self._store.read(lambda tx: meta.get(tx, "region"))
        if not zone.startswith(region) or zone == region:
            detail = f"{quoted(zone)} is not a zone of this service's region, such as {region}a"
            raise Error(Code.INVALID_REQUEST, detail)

    def _making(self, kind: JobKind, actor: str, new: list[VolumeSpec]) -> Job:
        job = self._jobs.new(kind, actor, group=new[0].tags.get(GROUP_TAG, ""))
        creations = specs.creations_of(job.id, new)
        old = tuple(each.replaces for each in creations if each.replaces)
        return replace(job, creations=creations, volume_ids=old)

    async def _tagged_snapshots(self, tags: Mapping[str, str]) -> tuple[ObservedSnapshot, ...]:
        return (await self._deps.observer.read(reads.tagged_snapshots(tags))).value or ()

    async def _volume_or_its_memory(self, volume_id: str) -> ObservedVolume:
        """A volume that we made can be restored even if it is lost, or has lost its tags."""
        shown = await self.volume_if_any(volume_id)
        made = (await self._store.read(lambda tx: lifecycles.get(tx, volume_id))).made
        if made and shown:
            return replace(shown, tags=made.tags | shown.tags)
        if made:
            return ObservedVolume(volume_id, made.zone, "deleted", encrypted=True, tags=made.tags)
        if shown is None:
            raise error_of(unknown_problem(volume_id))
        return shown

    async def _read_set(self, volume: ObservedVolume, key: str | None = None) -> _FoundSet:
        lifecycle = await self._store.read(lambda tx: lifecycles.get(tx, volume.id))
        if problem := replaced_problem(lifecycle):
            raise error_of(problem)
        key = key or lifecycle.set_key or volume.tags.get(SET_TAG)
        if key is None:
            return _FoundSet([volume], [], {})
        if key not in volume.tags:
            if await self._store.read(lambda tx: lifecycles.remembered_among(tx, [volume.id])):
                raise _lost_from_set(volume.id)
            return _FoundSet([volume], [], {})
        its_set = VolumeSet(key, volume.tags[key], volume.tags.get(GROUP_TAG))
        tags = {name: volume.tags[name] for name in (key, GROUP_TAG) if name in volume.tags}
        read = await self._deps.observer.read(reads.tagged_volumes(tags))
        shown = [each for each in read.value or () if each.tags.get(GROUP_TAG) == its_set.group]
        since = read.at - self._deps.rules.settle_time
        live, expected = await self._store.read(
            lambda tx: (_live(tx, shown, tags, since), claims.remembered_in(tx, its_set))
        )
        if len(live) > MOST_IN_A_SET:
            detail = f"over {MOST_IN_A_SET} volumes share its tag {quoted(key)}, too many for a set"
            raise Error(Code.SET_INCOMPLETE, detail)
        members = [volume, *(each for each in live if each.id != volume.id)]
        return _FoundSet(members, sorted(expected - {each.id for each in members}), tags)

    async def _set_with_its_lost(self, volume: ObservedVolume) -> list[ObservedVolume]:
        """For a restore, which can bring back a lost volume of the set if we made that one."""
        found, lost = await self._read_set(volume), []
        known = await self._store.read(lambda tx: lifecycles.get_many(tx, found.lost_ids))
        for volume_id in found.lost_ids:
            is_ours = volume_id in known and known[volume_id].made
            recalled = await self._volume_or_its_memory(volume_id) if is_ours else None
            if recalled is None or not found.tags.items() <= recalled.tags.items():
                raise _lost_from_set(volume_id)
            lost.append(recalled)
        return found.members + lost

    async def _one_for_each(
        self, members: list[ObservedVolume], given: ObservedSnapshot
    ) -> list[ObservedSnapshot]:
        """A set is restored from snapshots that were taken of all its volumes at one moment."""
        if len(members) == 1:
            return [given]
        together = await self._taken_with(given, members)
        # If a lost reply made the job take them twice, those of the same call are the nearest.
        nearest_last = sorted(together, key=lambda each: -abs(each.started_at - given.started_at))
        by_volume = await self._store.read(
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
        self, given: ObservedSnapshot, members: list[ObservedVolume]
    ) -> list[ObservedSnapshot]:
        """By one of our jobs, or by someone else's one call, whose snapshots start together."""
        # DLM and AWS Backup copy a volume's tags, and a set's volumes may all be of one job.
        if JOB_TAG in given.tags and not given.tags.keys() & {LINEAGE_TAG, CLASS_TAG}:
            return list(await self._tagged_snapshots({JOB_TAG: given.tags[JOB_TAG]}))
        most = MOST_IDS // len(members)  # they may be from before an earlier restore or move
        ids = await self._store.read(
            lambda tx: [id for each in members for id in lifecycles.line_of(tx, each.id, most)]
        )
        await self._deps.ec2.take_share(SNAPSHOTS)
        filters = {"volume-id": ids}
        found = await listings.own_snapshots(self._deps.ec2, filters)
        return [each for each in found if each.started_at == given.started_at]


def _lost_from_set(volume_id: str) -> Error:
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
    old = jobs.replacements_among(tx, shown)
    return [each for each in shown if each.id not in old and each.state not in DELETED_STATES]
