"""Attaching by tags: taking a claim, following it from volume to volume, and ending it."""

import asyncio
from dataclasses import replace
from weakref import WeakValueDictionary

from attachsvc import wire
from attachsvc.control import present
from attachsvc.control.dependencies import Dependencies
from attachsvc.control.requests import groups
from attachsvc.control.requests.attachments import Attachments, Failed
from attachsvc.control.requests.choosing import Chooser, Request
from attachsvc.core.access import Caller
from attachsvc.core.attachment.record import (
    Claim,
    ClaimTerms,
    DetachRequest,
    Pair,
    Record,
    VolumeSet,
)
from attachsvc.core.attachment.requests import unknown_problem
from attachsvc.core.errors import Code, Error, Problem, error_of
from attachsvc.core.observation import GROUP_TAG, ObservedInstance, ObservedVolume
from attachsvc.core.volume import claims, refusals
from attachsvc.core.volume.claims import Search
from attachsvc.store import attachments
from attachsvc.store import claims as stored_claims
from attachsvc.store.topics import instance_topic
from attachsvc.store.transaction import Transaction

_MAY_MOVE_ON = (Code.EC2_REFUSED, Code.ATTACH_FAILED, Code.VOLUME_IN_USE, Code.VOLUME_NOT_FOUND)


class Claims:
    def __init__(self, deps: Dependencies, requests: Attachments) -> None:
        self._deps, self._store, self._clock = deps, deps.store, deps.clock
        self._requests, self.chooser = requests, Chooser(deps)
        self._choosing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def claim(
        self, caller: Caller, instance_id: str, name: str, body: wire.ClaimRequest, wait: float
    ) -> wire.Attachment:
        deadline, ticket = self._clock.now() + wait, self.chooser.searches.ticket()
        records = await self._records(instance_id)
        if (
            held := claims.existing(name, records) or self._moving_on(name, records)
        ) and held.claim:
            claims.check_repeat(held.claim, body.tags, body.same)
        try:
            if held and not held.live_claim:
                return await self._followed(held, deadline)
            if held:
                again = wire.AttachRequest(takeover=body.takeover)
                return await self._requests.attach(caller, held.pair, again, wait, held.claim)
            search = await self._search(caller, instance_id, name, body, deadline)
            held = await self._choose(search, ticket, deadline)
            return await self._requests.outcome(held, "attached", deadline)
        except Failed as failure:
            if held is None or failure.code not in _MAY_MOVE_ON:
                raise
            return await self._followed(held, deadline)

    async def get(self, instance_id: str, name: str, wait: float) -> wire.Attachment:
        deadline, changes = self._clock.now() + wait, self._store.changes
        with changes.watch(instance_topic(instance_id)) as watch:
            record = await self._find(instance_id, name)
            while True:
                if not self._is_moving_on(record):
                    left = max(0, deadline - self._clock.now())
                    found = await self._requests.get(record.pair, left)
                    if found.error is None:
                        return found
                elif changes.closing or not await watch.wait(deadline - self._clock.now()):
                    return _looking_for_another(record)
                else:
                    found = None
                before, record = record, await self._find(instance_id, name)
                if found and record == before:
                    return found

    async def release(
        self, caller: Caller, instance_id: str, name: str, wait: float
    ) -> wire.Attachment:
        deadline, record = self._clock.now() + wait, await self._find(instance_id, name)
        while True:
            request = DetachRequest(caller.name, generation=record.current_generation)
            left = max(0, deadline - self._clock.now())
            answer = await self._requests.detach(caller, record.pair, request, left)
            # The claim may have moved on to another volume just before that detach was taken.
            later = claims.existing(name, await self._records(instance_id))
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
        if group and body.tags.get(GROUP_TAG, group) != group:
            raise Error(Code.FORBIDDEN, f"an agent claims only within its own {GROUP_TAG}")
        terms = ClaimTerms(caller.name, group, body.takeover, body.unique, body.per_zone, body.same)
        return Search(name, body.tags, terms, instance, body.prefer)

    async def _choose(self, search: Search, ticket: int, deadline: float) -> Record:
        instance_id, terms = search.instance.id, search.terms

        def same_claim(tx: Transaction) -> Record | None:
            """A repeat of this request may have got there first."""
            held = claims.existing(search.name, stored_claims.of_instance(tx, instance_id))
            if held and held.claim:
                claims.check_repeat(held.claim, search.tags, terms.same)
            return held

        request = Request(
            ticket, deadline, same_claim, lambda tx, *chosen: self.take(tx, search, *chosen)
        )
        # One at a time, so that no instance can crowd out another's failover.
        turn = self._choosing.setdefault(instance_id, asyncio.Lock())
        await self._deps.observer.within_wait(deadline - self._clock.now(), turn.acquire())
        try:
            record = await self.chooser.choose(request, search)
        finally:
            turn.release()
        if record.attach and record.attach.takeover >= terms.takeover:
            return record
        again = self._requests.new_request(terms.actor, terms.group, takeover=terms.takeover)
        return await self._store.write(
            lambda tx: self._requests.accept_attach(tx, record.pair, again, record.claim)
        )

    async def _followed(self, failed: Record, deadline: float) -> wire.Attachment:
        """The answer to a request whose attach has failed, and which may go on to other volumes."""
        name = failed.claim.name if failed.claim else ""
        found = await self.get(failed.instance_id, name, max(0, deadline - self._clock.now()))
        if found.error:
            fields = found.error.model_dump(include={"holder", "aws_code", "aws_request_id"})
            raise Failed(Problem(found.error.code, found.error.detail, **fields))
        if found.desired != "attached":
            raise Failed(Problem(Code.SUPERSEDED, f"the claim {name} was released"))
        return found

    async def _find(self, instance_id: str, name: str) -> Record:
        """The claim's record, or the last one that it had."""
        records = await self._records(instance_id)
        if named := [each for each in records if each.claim and each.claim.name == name]:
            return max(named, key=lambda each: (each.live_claim is not None, each.updated_at))
        raise Error(Code.ATTACHMENT_NOT_FOUND, f"{instance_id} has no claim named {name}")

    async def _records(self, instance_id: str) -> list[Record]:
        """Every request starts here, and from then on takes its turns in its instance's group."""
        self._deps.observer.directory.work_for(instance_id)
        return await self._store.read(lambda tx: stored_claims.of_instance(tx, instance_id))

    def _moving_on(self, name: str, records: list[Record]) -> Record | None:
        named = (each for each in records if each.claim and each.claim.name == name)
        return next(filter(self._is_moving_on, named), None)

    def _is_moving_on(self, record: Record) -> bool:
        return refusals.is_moving_on(record, self._clock.now(), self._deps.rules.queue_timeout)


def _looking_for_another(failed: Record) -> wire.Attachment:
    reason = f"another volume, since this one failed: {failed.error and failed.error.detail}"
    unfinished = {"state": "attaching", "desired": "attached", "waiting_for": reason, "error": None}
    return present.attachment(failed).model_copy(update=unfinished)
