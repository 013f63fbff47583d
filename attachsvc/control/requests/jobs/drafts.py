"""From a request and what EC2 shows, to a job that is ready to be accepted.

Nothing here changes anything. What is refused here is refused early and without a job; the job's
planner checks its guards again before each call.
"""

from dataclasses import replace

from attachsvc import wire
from attachsvc.control.dependencies import Dependencies
from attachsvc.control.requests.jobs import sets
from attachsvc.control.requests.jobs.accepting import Jobs
from attachsvc.core import reads
from attachsvc.core.attachment.requests import unknown_problem
from attachsvc.core.attachment.takeover import in_use
from attachsvc.core.calls import VolumeSpec
from attachsvc.core.errors import Code, Error, error_of, quoted
from attachsvc.core.observation import (
    DELETED_STATES,
    GROUP_TAG,
    ObservedSnapshot,
    ObservedVolume,
)
from attachsvc.core.volume.classes import VolumeClass, class_of
from attachsvc.core.volume.jobs import specs
from attachsvc.core.volume.jobs.job import Capture, Job, JobKind
from attachsvc.core.volume.tags import JOB_TAG, MOVED_TO_TAG, still_being_made
from attachsvc.ec2 import listings
from attachsvc.ec2.gateway import SNAPSHOTS
from attachsvc.store import attachments, jobs, lifecycles, meta


class JobDrafts:
    def __init__(self, deps: Dependencies, job_requests: Jobs) -> None:
        self._deps, self._store, self._jobs = deps, deps.store, job_requests
        self._classes = deps.classes

    def creation(self, actor: str, spec: VolumeSpec) -> Job:
        return self._making(JobKind.CREATE, actor, [spec])

    async def restore(self, actor: str, body: wire.CreateVolumeRequest) -> Job:
        assert body.replaces and body.snapshot_id
        old = await self._volume_or_its_memory(body.replaces)
        members = await self._set_with_its_lost(old)
        await self.require_detached(members)
        given = await self.snapshot(body.snapshot_id)
        snapshots = await sets.snapshot_for_each(self._deps, members, given)
        new = []
        for each, snapshot in zip(members, snapshots, strict=True):
            spec = specs.successor_of(each, body.zone or each.zone, class_of(self._classes, each))
            spec = replace(spec, size_gib=max(spec.size_gib, snapshot.size_gib))
            if each is old:
                spec = replace(
                    spec, tags=spec.tags | body.tags, size_gib=body.size_gib or spec.size_gib
                )
            new.append(specs.from_snapshot(spec, snapshot))
        found = class_of(self._classes, old)
        if found and (problem := found.too_large(body.size_gib or 0)):
            raise error_of(problem)
        return self._making(JobKind.RESTORE, actor, new)

    def move(self, actor: str, members: list[ObservedVolume], zone: str) -> Job:
        leaving = [each for each in members if each.zone != zone]
        if not leaving:
            raise Error(Code.INVALID_REQUEST, f"{members[0].id} is in {zone} already")
        new = [specs.successor_of(each, zone, class_of(self._classes, each)) for each in leaving]
        return replace(
            self._making(JobKind.MOVE, actor, new),
            captures=tuple(Capture((each.id,)) for each in leaving),
            snapshot_tags={MOVED_TO_TAG: zone},
        )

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
        read = await self._deps.observer.read(reads.tagged_snapshots(volume_class.snapshot))
        found: tuple[ObservedSnapshot, ...] = read.value or ()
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
        found = await sets.find(self._deps, volume, key)
        if found.lost_ids:
            raise sets.lost(found.lost_ids[0])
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

    async def _set_with_its_lost(self, volume: ObservedVolume) -> list[ObservedVolume]:
        """For a restore, which can bring back a lost volume of the set if we made that one."""
        found, lost = await sets.find(self._deps, volume), []
        known = await self._store.read(lambda tx: lifecycles.get_many(tx, found.lost_ids))
        for volume_id in found.lost_ids:
            is_ours = volume_id in known and known[volume_id].made
            recalled = await self._volume_or_its_memory(volume_id) if is_ours else None
            if recalled is None or not found.tags.items() <= recalled.tags.items():
                raise sets.lost(volume_id)
            lost.append(recalled)
        return found.members + lost
