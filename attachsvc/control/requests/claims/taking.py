"""Attaching by tags: taking a claim, and releasing it."""

import asyncio
from dataclasses import replace
from weakref import WeakValueDictionary

from attachsvc import wire
from attachsvc.control import present
from attachsvc.control.dependencies import Dependencies
from attachsvc.control.requests import groups
from attachsvc.control.requests.attachments import Attachments, Failed
from attachsvc.control.requests.claims.choosing import Chooser, NoneFree, OpenClaim
from attachsvc.control.requests.claims.following import (
    Following,
    claimant_of,
    is_the_latest,
    standing,
)
from attachsvc.control.requests.claims.providing import Providing, Settled
from attachsvc.control.requests.jobs.accepting import Jobs
from attachsvc.core.access import Caller
from attachsvc.core.attachment.drift import correct
from attachsvc.core.attachment.record import (
    Claim,
    ClaimTerms,
    DetachRequest,
    Pair,
    Phase,
    Record,
    VolumeSet,
)
from attachsvc.core.attachment.requests import unknown_problem
from attachsvc.core.errors import Code, Error, error_of
from attachsvc.core.observation import GROUP_TAG, ObservedInstance, ObservedVolume
from attachsvc.core.volume import claims
from attachsvc.core.volume.claims import Search
from attachsvc.core.volume.classes import find_class
from attachsvc.core.volume.jobs.job import Job, JobState
from attachsvc.core.volume.providing import memory_key
from attachsvc.core.volume.tags import check_given
from attachsvc.store import attachments, instances, jobs, lifecycles
from attachsvc.store import claims as stored_claims
from attachsvc.store.transaction import Transaction

_NO_GENERATION = "none"  # which no attachment has
_MAY_MOVE_ON = (
    Code.VOLUME_BUSY,
    Code.REPLACED,
    Code.EC2_REFUSED,
    Code.ATTACH_FAILED,
    Code.VOLUME_IN_USE,
    Code.VOLUME_NOT_FOUND,
)


class Claims:
    def __init__(
        self, deps: Dependencies, requests: Attachments, job_requests: Jobs, providing: Providing
    ) -> None:
        self._following, self._providing = Following(deps, requests, job_requests), providing
        self._deps, self._store, self._clock = deps, deps.store, deps.clock
        self._requests, self.chooser = requests, Chooser(deps)
        self._choosing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def claim(
        self, caller: Caller, instance_id: str, name: str, body: wire.ClaimRequest, wait: float
    ) -> wire.Attachment:
        deadline, ticket = self._clock.now() + wait, self.chooser.searches.ticket()
        records, job = await self._following.records_and_job(instance_id, name)
        held = standing(job) or claims.existing(name, records)
        held = held or self._following.moving_on(name, records)
        _check_repeat(held, body.tags, body.same)
        if isinstance(held, Record) and body.same and held.phase is Phase.ATTACHED:
            held = await self._unless_detached(held, deadline)
        try:
            if isinstance(held, Record) and not held.live_claim:
                return await self._following.outcome(instance_id, name, deadline, held)
            if isinstance(held, Record):
                return await self._again(caller, held, body, wait)
            if held is None:
                search = await self._search(caller, instance_id, name, body, deadline)
                held = await self._choose(search, body.class_name, ticket, deadline)
            if isinstance(held, Record):
                return await self._requests.outcome(held, "attached", deadline)
        except Failed as failure:
            if held is None or failure.code not in _MAY_MOVE_ON:
                raise
            return await self._following.outcome(instance_id, name, deadline, held, failure)
        return await self._following.outcome(instance_id, name, deadline, held)

    async def get(self, instance_id: str, name: str, wait: float) -> wire.Attachment:
        return await self._following.get(instance_id, name, wait)

    async def release(
        self, caller: Caller, instance_id: str, name: str, wait: float
    ) -> wire.Attachment:
        deadline = self._clock.now() + wait
        records, job = await self._following.records_and_job(instance_id, name)
        if job and is_the_latest(job, name, records):
            job = await self._store.write(lambda tx: _withdraw(tx, instance_id, name))
            if not claimant_of(job):
                return present.claim_with_job(job)
        record = await self._following.find(instance_id, name)
        while True:
            # A claim that never had its volume must not detach what others have attached since.
            generation = record.current_generation or _NO_GENERATION
            request = DetachRequest(caller.name, generation=generation)
            left = max(0, deadline - self._clock.now())
            answer = await self._requests.detach(caller, record.pair, request, left)
            # The claim may have moved on to another volume just before that detach was taken.
            later = claims.existing(name, await self._following.records(instance_id))
            terms = later and later.claim and later.claim.terms
            if not (later and terms and record.volume_id in terms.tried):
                return answer
            record = later

    def take(
        self, tx: Transaction, search: Search, volume: ObservedVolume, its_set: VolumeSet | None
    ) -> Record:
        """Ask for the attach of the volume that was chosen."""
        terms, pair = search.terms, Pair(search.instance.id, volume.id)
        before = attachments.get(tx, pair)
        number = before.attach.number if before.attach else before.requests + 1
        claim = Claim(search.name, search.tags, its_set, replace(terms, request=number))
        request = self._requests.new_request(terms.actor, terms.group, takeover=terms.takeover)
        return self._requests.accept_attach(tx, pair, request, claim)

    async def instance(self, instance_id: str, deadline: float) -> ObservedInstance:
        observer, settle_time = self._deps.observer, self._deps.rules.settle_time
        reading = observer.instances.read(instance_id)
        read = await observer.within_wait(deadline - self._clock.now(), reading)
        if read.value is None:  # it may be new
            read = await observer.instances.read_at(instance_id, read.at + settle_time)
        if read.value is None:
            raise error_of(unknown_problem(instance_id))
        return read.value

    async def _search(
        self, caller: Caller, instance_id: str, name: str, body: wire.ClaimRequest, deadline: float
    ) -> Search:
        instance = await self.instance(instance_id, deadline)
        group = groups.group_of(instance) if caller.is_agent else None
        own_group = instance.tags.get(GROUP_TAG) if group or body.class_name else None
        if own_group and body.tags.get(GROUP_TAG, own_group) != own_group:
            who = "an agent's claim" if group else "a claim with a class"
            raise Error(Code.FORBIDDEN, f"{who} stays within its instance's own {GROUP_TAG}")
        terms = ClaimTerms(caller.name, group, body.takeover, body.unique, body.per_zone, body.same)
        terms = replace(terms, has_class=bool(body.class_name))
        if body.class_name:
            find_class(self._deps.classes, body.class_name, group)
            check_given(body.tags | ({body.same: ""} if body.same else {}))
            if body.same == GROUP_TAG:  # a new set's number would become the new volume's group
                raise Error(Code.INVALID_REQUEST, f"with a class, `same` cannot be {GROUP_TAG}")
        may_create = bool(body.class_name) and not (body.unique or body.same)
        return Search(name, body.tags, terms, instance, body.prefer, may_create=may_create)

    async def _unless_detached(self, held: Record, deadline: float) -> Record | None:
        """If it was detached by hand, its set may be another's by now, and must be chosen anew."""
        deps, reading = self._deps, self._deps.observer.volumes.read(held.volume_id)
        read = await deps.observer.within_wait(deadline - self._clock.now(), reading)

        def corrected(tx: Transaction) -> Record | None:
            if correction := correct(attachments.get(tx, held.pair), read, tx.now, deps.rules):
                attachments.apply(tx, correction)
            latest = attachments.get(tx, held.pair)
            return latest if latest.live_claim else None

        shown = read.value and read.value.attachment_to(held.instance_id)
        return held if shown else await self._store.write(corrected)

    async def _again(
        self, caller: Caller, held: Record, body: wire.ClaimRequest, wait: float
    ) -> wire.Attachment:
        if body.unique:  # it may have got its volume on other terms
            await self._remember(caller, held, body)
        again = wire.AttachRequest(takeover=body.takeover)
        return await self._requests.attach(caller, held.pair, again, wait, held.claim)

    async def _remember(self, caller: Caller, held: Record, body: wire.ClaimRequest) -> None:
        def unremembered(tx: Transaction) -> str | None:
            instance = instances.get(tx, held.instance_id).observed
            terms = ClaimTerms(caller.name, unique=True, per_zone=body.per_zone)
            key = instance and memory_key(Search("", body.tags, terms, instance), None)
            return key if key and lifecycles.volume_had_by(tx, key) != held.volume_id else None

        if key := await self._store.read(unremembered):
            await self._store.write(lambda tx: lifecycles.remember_claim(tx, key, held.volume_id))

    async def _choose(
        self, search: Search, class_name: str | None, ticket: int, deadline: float
    ) -> Record | Job:
        instance_id, terms = search.instance.id, search.terms

        def same_claim(tx: Transaction) -> Record | None:
            """A repeat of this request may have got there first."""
            held = claims.existing(search.name, stored_claims.of_instance(tx, instance_id))
            _check_repeat(held, search.tags, terms.same)
            return held

        def its_job(tx: Transaction) -> Job | None:
            job = standing(jobs.latest_of_claim(tx, instance_id, search.name))
            _check_repeat(job, search.tags, terms.same)
            return job

        def take(tx: Transaction, volume: ObservedVolume, its_set: VolumeSet | None) -> Record:
            if job := its_job(tx):  # through another replica, and it is to get its own volume
                raise Error(Code.VOLUME_BUSY, f"this claim is waiting for the job {job.id}")
            return self.take(tx, search, volume, its_set)

        async def choose_or_provide() -> Record | Job:
            try:
                return await self.chooser.choose(request, search)
            except NoneFree as refusal:
                if class_name is None:
                    raise
                return await self._provide(
                    refusal, class_name, request, lambda tx: same_claim(tx) or its_job(tx)
                )

        request = OpenClaim(ticket, deadline, same_claim, take)
        # One at a time, so that no instance can crowd out another's failover.
        turn = self._choosing.setdefault(instance_id, asyncio.Lock())
        await self._deps.observer.within_wait(deadline - self._clock.now(), turn.acquire())
        try:
            record = await choose_or_provide()
        finally:
            turn.release()
        if isinstance(record, Job) or (record.attach and record.attach.takeover >= terms.takeover):
            return record
        again = self._requests.new_request(terms.actor, terms.group, takeover=terms.takeover)
        return await self._store.write(
            lambda tx: self._requests.accept_attach(tx, record.pair, again, record.claim)
        )

    async def _provide(
        self, refusal: NoneFree, class_name: str, request: OpenClaim, settled: Settled
    ) -> Record | Job:
        volume_class = find_class(self._deps.classes, class_name)
        try:
            return await self._providing.start(refusal, volume_class, settled, request.deadline)
        except Error as error:
            if error.code != Code.CLASS_FULL or not refusal.search.may_create:
                raise
            # No new volume is to be had, so one that is set aside may have to do.
            last_resort = replace(refusal.search, may_create=False)
            if record := await self.chooser.best(request, last_resort):
                return record
            raise


def _withdraw(tx: Transaction, instance_id: str, name: str) -> Job:
    """The job goes on if it has begun, and its volume is then free for any claim."""
    job = jobs.latest_of_claim(tx, instance_id, name)
    assert job is not None
    claimant = claimant_of(job)
    if claimant is None or job.state is JobState.DONE:
        return job
    return jobs.save(tx, replace(job, claimant=replace(claimant, withdrawn=True)), job)


def _check_repeat(held: Record | Job | None, tags: dict[str, str], same: str | None) -> None:
    asked = held.claimant if isinstance(held, Job) else held
    if asked and asked.claim:
        claims.check_repeat(asked.claim, tags, same)
