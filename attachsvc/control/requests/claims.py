"""Attaching by tags. The choice and its record are one transaction, so no two get one volume."""

import asyncio
from dataclasses import replace
from weakref import WeakValueDictionary

from attachsvc import wire
from attachsvc.control.dependencies import Dependencies
from attachsvc.control.requests import groups
from attachsvc.control.requests.attachments import Attachments, Failed
from attachsvc.core.access import Caller
from attachsvc.core.attachment.record import AttachRequest, Claim, DetachRequest, Pair, Record
from attachsvc.core.attachment.requests import unknown_problem
from attachsvc.core.errors import Code, Error, error_of
from attachsvc.core.observation import GROUP_TAG, ObservedInstance
from attachsvc.core.volume import claims
from attachsvc.core.volume.claims import Search
from attachsvc.store import attachments
from attachsvc.store.transaction import Transaction

_VOLUMES_TRIED = 3


class Claims:
    def __init__(self, deps: Dependencies, requests: Attachments) -> None:
        self._deps, self._store, self._requests = deps, deps.store, requests
        self._searching: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def claim(
        self, caller: Caller, instance_id: str, name: str, body: wire.ClaimRequest, wait: float
    ) -> wire.Attachment:
        deadline, claim = self._deps.clock.now() + wait, Claim(name, body.tags)
        records = await self._store.read(lambda tx: _records(tx, instance_id))
        if held := claims.existing(claim, records):
            again = wire.AttachRequest(takeover=body.takeover)
            return await self._requests.attach(caller, held.pair, again, wait, claim)
        tried: frozenset[str] = frozenset()
        while True:
            search = await self._search(caller, instance_id, claim, body)
            request = self._requests.new_request(caller, search.group, takeover=body.takeover)
            record = await self._take(replace(search, excluded=tried), request)
            tried |= {record.volume_id}
            try:
                return await self._requests.outcome(record, "attached", deadline)
            except Failed as failure:  # the search may have lagged behind someone's attach
                if failure.code != Code.VOLUME_IN_USE or len(tried) >= _VOLUMES_TRIED:
                    raise

    async def get(self, instance_id: str, name: str, wait: float) -> wire.Attachment:
        return await self._requests.get((await self._find(instance_id, name)).pair, wait)

    async def release(
        self, caller: Caller, instance_id: str, name: str, wait: float
    ) -> wire.Attachment:
        record = await self._find(instance_id, name)
        request = DetachRequest(caller.name, generation=record.current_generation)
        return await self._requests.detach(caller, record.pair, request, wait)

    async def _find(self, instance_id: str, name: str) -> Record:
        """The claim's record, or the last one that it had."""
        records = await self._store.read(lambda tx: _records(tx, instance_id))
        if named := [each for each in records if each.claim and each.claim.name == name]:
            return max(named, key=lambda each: (each.live_claim is not None, each.updated_at))
        raise Error(Code.ATTACHMENT_NOT_FOUND, f"{instance_id} has no claim named {name}")

    async def _search(
        self, caller: Caller, instance_id: str, claim: Claim, body: wire.ClaimRequest
    ) -> Search:
        instance = await self._instance(instance_id)
        group = groups.group_of(instance) if caller.is_agent else None
        if group and claim.tags.get(GROUP_TAG, group) != group:
            raise Error(Code.FORBIDDEN, f"an agent claims only within its own {GROUP_TAG}")
        tags = claim.tags | ({GROUP_TAG: group} if group else {})
        # One search at a time, so that no instance can crowd out another's failover.
        async with self._searching.setdefault(instance_id, asyncio.Lock()):
            matches, at = await self._deps.observer.tagged(tags)
        return Search(
            claim, instance, matches, {}, at, body.takeover, body.unique, group, body.prefer
        )

    async def _instance(self, instance_id: str) -> ObservedInstance:
        instances, settle_time = self._deps.observer.instances, self._deps.rules.settle_time
        read = await instances.read(instance_id)
        if read.value is None:  # it may be new
            read = await instances.read_at(instance_id, read.at + settle_time)
        if read.value is None:
            raise error_of(unknown_problem(instance_id))
        return read.value

    async def _take(self, search: Search, request: AttachRequest) -> Record:
        """The holders are read only if no volume is free, since a pool can have thousands."""
        try:
            return await self._store.write(lambda tx: self._choose(tx, search, request))
        except Error as error:
            nearby = [each for each in search.matches if each.zone == search.instance.zone]
            ids = {held.instance_id for each in nearby for held in each.attachments}
            if not (error.code == Code.NO_VOLUME_FREE and error.retryable and ids):
                raise
        reads = await self._deps.observer.instances.read_all(filter(None, ids))
        search = replace(
            search, holders={id: each.value for id, each in reads.items() if each.value}
        )
        return await self._store.write(lambda tx: self._choose(tx, search, request))

    def _choose(self, tx: Transaction, search: Search, request: AttachRequest) -> Record:
        instance_id, claim = search.instance.id, search.claim
        if held := claims.existing(claim, _records(tx, instance_id)):
            volume_id = held.volume_id
        else:
            records = attachments.of_volumes(tx, [each.id for each in search.matches])
            volume_id = claims.choose(search, records)
        return self._requests.accept_attach(tx, Pair(instance_id, volume_id), request, claim)


def _records(tx: Transaction, instance_id: str) -> list[Record]:
    return attachments.with_instances(tx, [instance_id])[instance_id][1]
