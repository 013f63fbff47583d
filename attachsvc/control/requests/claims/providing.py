"""Starts the job that gives a claim its volume: a creation, or a move into the instance's zone."""

from collections.abc import Callable
from dataclasses import replace

from attachsvc.control.dependencies import Dependencies
from attachsvc.control.requests.attachments import Attachments
from attachsvc.control.requests.claims.choosing import NoneFree
from attachsvc.control.requests.jobs.accepting import Jobs
from attachsvc.control.requests.jobs.drafts import JobDrafts
from attachsvc.core.attachment.record import Claim, Record, VolumeSet
from attachsvc.core.errors import Code, Error, error_of
from attachsvc.core.observation import CLASS_TAG, ObservedSnapshot, ObservedVolume
from attachsvc.core.volume import claims, providing
from attachsvc.core.volume.claims import Search
from attachsvc.core.volume.classes import VolumeClass, class_of
from attachsvc.core.volume.jobs import specs
from attachsvc.core.volume.jobs.job import Claimant, Job
from attachsvc.core.volume.providing import Unlisted
from attachsvc.store import claims as stored_claims
from attachsvc.store import inventory, jobs, lifecycles
from attachsvc.store.transaction import Transaction

# What a repeat of the request has got meanwhile, if anything.
Settled = Callable[[Transaction], Record | Job | None]

_REST_AFTER_FAILURE = 3  # in units of settle_time: a claim that retries must not retry the job
_NOT_A_FAILURE_OF_THE_JOB = (Code.SUPERSEDED, Code.EXPIRED, Code.NO_VOLUME_FREE, Code.CLASS_FULL)


class Providing:
    def __init__(
        self, deps: Dependencies, requests: Attachments, job_requests: Jobs, drafts: JobDrafts
    ) -> None:
        self._deps, self._store = deps, deps.store
        self._requests, self._jobs, self._drafts = requests, job_requests, drafts

    async def start(
        self, refusal: NoneFree, volume_class: VolumeClass, settled: Settled, deadline: float
    ) -> Record | Job:
        """Raises `refusal` if the claim's volume exists, and only cannot be had."""
        search, observer = refusal.search, self._deps.observer
        stored = await self._store.read(lambda tx: self._stored_unless_resting(tx, search))
        left = deadline - self._deps.clock.now()
        if volume := providing.volume_to_move(search, stored):
            members, search = await observer.within_wait(
                left, self._to_move(search, volume, volume_class)
            )
            return await self._store.write(
                lambda tx: settled(tx) or self._move(tx, search, members)
            )
        if search.terms.unique and not providing.may_create(search, stored, None, ()):
            raise refusal
        await self._store.read(lambda tx: self._set_for_new_volume(tx, refusal, volume_class))
        snapshot = await observer.within_wait(left, self._drafts.starting_point(volume_class))
        return await self._store.write(
            lambda tx: settled(tx) or self._create(tx, refusal, volume_class, snapshot)
        )

    def _stored_unless_resting(self, tx: Transaction, search: Search) -> claims.Stored:
        last = jobs.latest_of_claim(tx, search.instance.id, search.name)
        rest = _REST_AFTER_FAILURE * self._deps.rules.settle_time
        failed = last and not last.running and tx.now < last.updated_at + rest
        if last and failed and last.error and last.error.code not in _NOT_A_FAILURE_OF_THE_JOB:
            raise error_of(last.error)
        return stored_claims.stored_for(tx, search)

    def _set_for_new_volume(
        self, tx: Transaction, refusal: NoneFree, volume_class: VolumeClass
    ) -> VolumeSet | None:
        """Raises if no volume may be created."""
        search, terms = refusal.search, refusal.search.terms
        its_set = None
        if terms.unique or terms.same:
            stored = stored_claims.stored_for(tx, search)
            unlisted = _unlisted(tx, search, search.read_at - self._deps.rules.settle_time)
            its_set = providing.set_to_join(search, stored, unlisted)
            if not providing.may_create(search, stored, its_set, unlisted):
                raise refusal
            providing.check_not_untagged(search, stored)
            providing.check_has_group(search)
            if its_set:
                providing.check_joinable(
                    search, stored, its_set, unlisted, follow_zone=volume_class.follow_zone
                )
        key = providing.memory_key(search, its_set)
        if key and (had := lifecycles.volume_had_by(tx, key)):
            raise providing.lost(had, its_set)
        # This only spares a full class a job for each claim. The job counts for itself.
        listed = inventory.ids_in_class(tx, volume_class.name)
        if len(listed) >= volume_class.max_volumes:
            existing = len(listed) - lifecycles.count_gone(tx, listed)
            if problem := volume_class.too_many(existing, 1):
                raise error_of(problem)
        return its_set

    def _create(
        self,
        tx: Transaction,
        refusal: NoneFree,
        volume_class: VolumeClass,
        snapshot: ObservedSnapshot | None,
    ) -> Job:
        search, its_set = refusal.search, self._set_for_new_volume(tx, refusal, volume_class)
        tags, terms = providing.new_tags(search, its_set), search.terms
        spec = specs.new_volume(volume_class, search.instance.zone, tags, snapshot=snapshot)
        claimant = self._claimant(search, its_set)
        if terms.unique or its_set:
            claimant = replace(
                claimant,
                unique_tags=search.wanted_tags
                if terms.unique
                else providing.tags_in_set(search, its_set),
                unique_zone=search.instance.zone if terms.unique and terms.per_zone else None,
                searched_at=search.read_at,
                no_rivals=tuple(each.id for each in search.volumes if search.matches(each)),
            )
        job = replace(self._drafts.creation(terms.actor, spec), claimant=claimant)
        return self._jobs.accept(tx, replace(job, reason=f"for the claim {search.name}"))

    async def _to_move(
        self, search: Search, volume: ObservedVolume, volume_class: VolumeClass
    ) -> tuple[list[ObservedVolume], Search]:
        """The volume with the rest of its set, and the search with their holders."""
        where = f"the one volume with these tags, {volume.id}, is in {volume.zone}"
        if not volume_class.follow_zone:
            detail = f"{where}, and the class {volume_class.name} does not set follow_zone"
            raise Error(Code.NO_VOLUME_FREE, detail)
        members, group = await self._drafts.set_of(volume, search.terms.same), search.terms.group
        for each in members:
            its_class = class_of(self._deps.classes, each)
            if not (its_class and its_class.follow_zone and group in (None, *its_class.groups)):
                detail = f"{where}, and {each.id} has no tag {CLASS_TAG} that lets it follow"
                raise Error(Code.NO_VOLUME_FREE, detail)
        ids = {held.instance_id for each in members for held in each.attachments}
        reads = await self._deps.observer.instances.read_all(filter(None, ids))
        holders = {id: each.value for id, each in reads.items() if each.value}
        return members, replace(search, volumes=members, holders=holders)

    def _move(self, tx: Transaction, search: Search, members: list[ObservedVolume]) -> Job:
        stored = stored_claims.stored_for(tx, search)
        for each in (each for each in members if each.zone != search.instance.zone):
            if refusal := claims.why_not_free(search, each, stored):
                raise refusal
        providing.check_movable(search, stored, members[0])
        if busy := next(iter(stored.busy.values()), None):  # the job that makes one, say
            raise error_of(busy)
        claimant = self._claimant(search, search.set_of(members[0]))
        job = self._drafts.move(search.terms.actor, members, search.instance.zone)
        reason = f"to follow the claim {search.name}"
        return self._jobs.accept(tx, replace(job, claimant=claimant, reason=reason))

    def _claimant(self, search: Search, its_set: VolumeSet | None) -> Claimant:
        terms = search.terms
        return Claimant(
            search.instance.id,
            Claim(search.name, search.tags, its_set, replace(terms, request=1)),
            self._requests.new_request(terms.actor, terms.group, takeover=terms.takeover),
            memory_key=providing.memory_key(search, its_set),
        )


def _unlisted(tx: Transaction, search: Search, since: float) -> list[Unlisted]:
    coming = [
        Unlisted(job.id, each.spec.zone, each.spec.tags)
        for job in jobs.running(tx)
        for each in job.creations
    ]
    listed = {each.id for each in search.volumes}
    return coming + [
        Unlisted(each.volume_id, each.made.zone, each.made.tags)
        for each in lifecycles.made_since(tx, since)
        if each.made and each.volume_id not in listed and not each.replaced_by
    ]
