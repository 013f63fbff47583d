"""Finding a volume for a claim, at a cost that does not grow with its pool.

A pool that fits on one page is listed whole. Of a larger one, EC2 is asked only for what is
available in the zone, a page at a time, and the claims that share that search divide its volumes
among themselves. Holders are read only once nothing is free.

All of that only proposes a volume. The transaction that records the choice checks that one volume
again, so no two claims get it, on whichever replicas they run.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from cachetools import TTLCache

from attachsvc.control.dependencies import Dependencies
from attachsvc.control.observe.search import Listing, Searches
from attachsvc.core.attachment.record import Record, VolumeSet
from attachsvc.core.errors import Code, Error
from attachsvc.core.observation import GROUP_TAG, ObservedInstance, ObservedVolume
from attachsvc.core.volume import claims
from attachsvc.core.volume.claims import Search
from attachsvc.ec2.gateway import MOST_IDS, tag_filters
from attachsvc.store import attachments, inventory
from attachsvc.store import claims as stored_claims
from attachsvc.store.transaction import Transaction

SMALL_POOL = 100  # volumes, which is also the size of a search's page while few attaches wait
_REMEMBERED = 10_000
_GOING = ("shutting-down", "terminated")
_GOING_OR_DOWN = (*_GOING, "stopping", "stopped")


class NoneFree(Error):
    """The claim can have none of the volumes that exist. `search` is what EC2 showed of them."""

    def __init__(self, refusal: Error, search: Search) -> None:
        super().__init__(refusal.code, refusal.detail, holder=refusal.holder)
        self.search = search


@dataclass(frozen=True, slots=True)
class OpenClaim:
    """One claim that is looking for a volume."""

    ticket: int
    deadline: float
    # Runs first in the transaction of each choice. What it returns ends the search.
    settled: Callable[[Transaction], Record | None]
    take: Callable[[Transaction, ObservedVolume, VolumeSet | None], Record]


@dataclass(slots=True)
class _Unassigned:
    """The volumes of one listing that no claim has been given yet."""

    free: deque[ObservedVolume] = field(default_factory=deque)
    last_resorts: list[ObservedVolume] = field(default_factory=list)
    sorted_out: int = 0  # how many of the listing's items
    sorting: asyncio.Lock = field(default_factory=asyncio.Lock)


class Chooser:
    def __init__(self, deps: Dependencies) -> None:
        self._deps, self._store, now = deps, deps.store, deps.clock.now
        self.searches = Searches(deps.ec2, deps.observer, deps.clock, deps.tasks)
        # These three only save calls and transactions.
        self._large_pools: TTLCache[frozenset[object], bool] = TTLCache(_REMEMBERED, 600, now)
        self._taken_at: TTLCache[str, float] = TTLCache(_REMEMBERED, 60, now)
        self._doubted: TTLCache[str, bool] = TTLCache(_REMEMBERED, 3600, now)
        # Claims that may have different groups' volumes share a listing, but each deal it out anew.
        self._unassigned: WeakKeyDictionary[Listing[ObservedVolume], dict[object, _Unassigned]] = (
            WeakKeyDictionary()
        )

    def doubt(self, volume_ids: Collection[str]) -> None:
        """These failed but were not set aside, so that the next request tries others first."""
        self._doubted.update(dict.fromkeys(volume_ids, True))

    async def choose(self, request: OpenClaim, search: Search) -> Record:
        """The record that `request.take` or `request.settled` returned."""
        filters, terms = tag_filters(search.wanted_tags), search.terms
        if terms.same:  # a set's other volumes have other tags
            group = {key: value for key, value in search.wanted_tags.items() if key == GROUP_TAG}
            filters = tag_filters({terms.same: ""} | group)
        if terms.unique or terms.same:
            listing = self.searches.volumes(request.ticket, filters)
            await self.searches.read_all(listing, request.deadline)
            return await self._from_whole(request, search, listing)
        if (pool := frozenset(search.wanted_tags.items())) not in self._large_pools:
            listing = self.searches.volumes(request.ticket, filters, SMALL_POOL)
            while not listing.complete and len(listing.items) < SMALL_POOL:
                await self.searches.read_more(listing, request.deadline)
            if listing.complete:
                return await self._from_whole(request, search, listing)
            self._large_pools[pool] = True
        return await self._from_large(request, search)

    async def _from_whole(
        self, request: OpenClaim, search: Search, listing: Listing[ObservedVolume]
    ) -> Record:
        volumes = {e.id: e for e in listing.items if search.terms.same or search.matches(e)}
        search = replace(search, volumes=list(volumes.values()), read_at=listing.at, complete=True)
        if not claims.may_hide_a_rival(search) and (record := await self.best(request, search)):
            return record
        holders: list[ObservedInstance] = []
        if others := claims.holders_to_read(search):
            found = self.searches.instances(request.ticket, others)
            holders = (await self.searches.read_all(found, request.deadline)).items
        return await self._last_try(request, search, holders)

    async def _from_large(self, request: OpenClaim, search: Search) -> Record:
        own, waiting = await self._store.read(
            lambda tx: (
                stored_claims.of_instance(tx, search.instance.id),
                attachments.count_active(tx),
            )
        )
        search = await self._with(request, search, claims.worth_reading(search, own))
        if record := await self.best(request, search):
            return record
        filters = tag_filters(search.wanted_tags)
        filters |= {
            "availability-zone": [search.instance.zone],
            "status": ["available", "creating"],
        }
        # A volume whose attach is queued is still available to EC2, and has to be paged past.
        page_size = SMALL_POOL if waiting < SMALL_POOL / 2 else None
        listing = self.searches.volumes(request.ticket, filters, page_size)
        bounds = search.terms.has_class and (search.own_group,)
        unassigned = self._unassigned.setdefault(listing, {}).setdefault(bounds, _Unassigned())
        while volume := await self._next_free(request, listing, unassigned):
            one = replace(search, volumes=[volume], read_at=listing.at)
            wanted = search.matches(volume) and not search.is_out_of_bounds(volume)
            if wanted and (record := await self._take(request, one, volume)):
                return record
        known = {each.id: each for each in (*search.volumes, *unassigned.last_resorts)}
        read_at = min(listing.at, search.read_at or math.inf)
        search = replace(search, volumes=list(known.values()), read_at=read_at)
        return await self._from_holders(request, search)

    async def _next_free(
        self, request: OpenClaim, listing: Listing[ObservedVolume], unassigned: _Unassigned
    ) -> ObservedVolume | None:
        while True:
            while unassigned.free:
                if self._taken_at.get((volume := unassigned.free.popleft()).id, 0) < listing.at:
                    return volume
            if unassigned.sorted_out < len(listing.items):
                await self._sort_out(listing, unassigned)
            elif listing.complete:
                return None
            else:
                await self.searches.read_more(listing, request.deadline)

    async def _sort_out(self, listing: Listing[ObservedVolume], unassigned: _Unassigned) -> None:
        async with unassigned.sorting:
            if not (new := listing.items[unassigned.sorted_out :]):
                return
            ids = [each.id for each in new]
            records, aside = await self._store.read(
                lambda tx: (attachments.by_volume(tx, ids), inventory.set_aside_among(tx, ids))
            )
            unassigned.sorted_out += len(new)
            for volume in sorted(new, key=lambda each: each.id):
                if not claims.is_free(volume, records[volume.id], listing.at):
                    continue
                if volume.id in aside and aside[volume.id].damaged:
                    continue
                late = (
                    volume.id in aside or volume.id in self._doubted or volume.state == "creating"
                )
                (unassigned.last_resorts if late else unassigned.free).append(volume)

    async def _from_holders(self, request: OpenClaim, search: Search) -> Record:
        """Nothing of a large pool is free. Few of its holders are down, so ask EC2 for those."""
        if self._deps.ec2.instance_filter_fails:  # a zone is disrupted, and only ids get through
            listing = self.searches.volumes(request.ticket, tag_filters(search.wanted_tags))
            await self.searches.read_all(listing, request.deadline)
            return await self._from_whole(request, search, listing)
        states = _GOING_OR_DOWN if search.terms.takeover else _GOING
        found = self.searches.instances_in(request.ticket, search.instance.zone, states)
        holders = (await self.searches.read_all(found, request.deadline)).items
        held = [e.volume_id for one in holders for e in one.attachments if not one.is_root(e)]

        def suggested(tx: Transaction) -> list[str]:
            ids = [*stored_claims.let_go_since(tx, tx.now - self._deps.rules.settle_time), *held]
            entries = inventory.get_many(tx, ids)
            likely = [id for id in ids if id in entries and search.matches(entries[id].volume)]
            return [*likely, *(id for id in ids if id not in entries)]

        ids = await self._store.read(suggested)
        search = await self._with(request, search, ids[: 5 * MOST_IDS])
        return await self._last_try(request, search, holders)

    async def _with(
        self, request: OpenClaim, search: Search, volume_ids: Collection[str]
    ) -> Search:
        """With those of these volumes that match, read now."""
        if not volume_ids:
            return search
        observer, now = self._deps.observer, self._deps.clock.now()
        reading = observer.volumes.read_all(set(volume_ids))
        reads = await observer.within_wait(request.deadline - now, reading)
        volumes = {each.id: each for each in search.volumes}
        volumes |= {id: e.value for id, e in reads.items() if e.value and search.matches(e.value)}
        return replace(search, volumes=list(volumes.values()), read_at=search.read_at or now)

    async def _last_try(
        self, request: OpenClaim, search: Search, holders: list[ObservedInstance]
    ) -> Record:
        search = replace(search, holders={each.id: each for each in holders})
        if record := await self.best(request, search):
            return record

        def refuse(tx: Transaction) -> Record:
            if record := request.settled(tx):
                return record
            refusal = claims.refusal(search, stored_claims.stored_for(tx, search))
            raise NoneFree(refusal, search) if refusal.code == Code.NO_VOLUME_FREE else refusal

        return await self._store.read(refuse)

    async def best(self, request: OpenClaim, search: Search) -> Record | None:
        """Of the volumes that the search has found already."""
        lost: set[str] = set()
        while len(lost) < len(search.volumes):
            at = self._deps.clock.now()
            stored = await self._store.read(lambda tx: stored_claims.stored_for(tx, search))
            left = [e for e in claims.ranked(search, stored, self._doubted) if e.id not in lost]
            if not left:
                return None
            # What another claim is taking just now is probably gone.
            volume = next((e for e in left if self._taken_at.get(e.id, 0) < at), left[0])
            if record := await self._take(request, search.narrowed_to(volume), volume):
                return record
            lost.add(volume.id)
        return None

    async def _take(
        self, request: OpenClaim, search: Search, volume: ObservedVolume
    ) -> Record | None:
        def take(tx: Transaction) -> Record | None:
            if record := request.settled(tx):
                return record
            its_set = search.set_of(volume)
            if volume not in claims.ranked(search, stored_claims.stored_for(tx, search, its_set)):
                return None
            stored_claims.remember(tx, search, volume)
            return request.take(tx, volume, its_set)

        self._taken_at[volume.id] = math.inf
        try:
            record = await self._store.write(take)
        finally:
            self._taken_at.pop(volume.id, None)
        if record is None or record.volume_id == volume.id:
            self._taken_at[volume.id] = self._deps.clock.now()
        return record
