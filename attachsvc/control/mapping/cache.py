"""The mapping cache: rendered replies, derived from the store and dropped when it changes.

The store announces a change before whoever made it is answered, so no caller can hear of a detach
and then read the old entry. Nothing here is consulted for an attach or a detach.
"""

import asyncio
import hashlib
from collections.abc import Collection
from dataclasses import dataclass

from cachetools import LRUCache

from attachsvc import wire
from attachsvc.control import present
from attachsvc.control.dependencies import Dependencies
from attachsvc.control.mapping.reconciler import Reconciler
from attachsvc.core.attachment.instance import Instance
from attachsvc.core.attachment.record import Record
from attachsvc.core.attachment.requests import unknown_problem
from attachsvc.core.errors import Error, error_of
from attachsvc.store import attachments, instances
from attachsvc.store.topics import ANYTHING, Topic, instance_topic, instances_in
from attachsvc.store.transaction import Transaction

_MISSED_SWEEPS = 3


@dataclass(frozen=True, slots=True)
class Rendered:
    etag: str
    body: bytes

    def parsed(self) -> wire.Mapping:
        return wire.Mapping.model_validate_json(self.body)


@dataclass(slots=True)
class _Entry:
    digest: str
    head: bytes  # the JSON, up to the two fields that change with time
    observed_at: float
    outdated: bool = False  # kept only for while the database is away


class MappingCache:
    def __init__(self, deps: Dependencies, reconciler: Reconciler) -> None:
        self._store, self._clock, self._tasks = deps.store, deps.clock, deps.tasks
        self._changes, self._reconciler = deps.store.changes, reconciler
        self._lifetime = _MISSED_SWEEPS * deps.settings.reconcile_interval
        self._entries: LRUCache[str, _Entry] = LRUCache(deps.settings.cache_size)
        self._loading: dict[str, asyncio.Task[_Entry | None]] = {}
        self._hits = deps.metrics.cache_reads.labels("hit")
        self._misses = deps.metrics.cache_reads.labels("miss")
        self._changes.listen(self._invalidate)

    async def get(self, instance_id: str, *, fresh: bool = False) -> Rendered:
        entry = self._entries.get(instance_id)
        if entry and not (entry.outdated or fresh):
            self._hits.inc()
            return self._finish(instance_id, entry)
        self._misses.inc()
        try:
            loaded = None if fresh else await self._load(instance_id)
        except Error:
            if entry is None:
                raise
            return self._finish(instance_id, entry)
        if loaded is None:
            await self._reconciler.refresh(instance_id)
            loaded = await self._load(instance_id)
        if loaded is None:
            raise error_of(unknown_problem(instance_id))
        return self._finish(instance_id, loaded)

    async def next_after(self, instance_id: str, etags: str, wait: float) -> Rendered:
        """Hold on while the mapping's ETag is among `etags`."""
        deadline = self._clock.now() + wait
        with self._changes.watch(instance_topic(instance_id)) as watch:
            while matches((latest := await self.get(instance_id)).etag, etags):
                if (left := deadline - self._clock.now()) <= 0 or self._changes.closing:
                    break
                await watch.wait(min(left, self._lifetime))  # it may also turn stale
        return latest

    async def page(self, search: str, after: str, limit: int) -> list[wire.Mapping]:
        def read(tx: Transaction) -> list[wire.Mapping | None]:
            found = attachments.with_instances(tx, instances.page(tx, search, after, limit))
            return [present.mapping(*each) for each in found.values()]

        return [self._dated(each) for each in await self._store.read(read) if each]

    def outdate(self, instance_id: str) -> None:
        """Also for whoever tells what they read, since a commit is readable before its news."""
        self._loading.pop(instance_id, None)
        if entry := self._entries.get(instance_id):
            entry.outdated = True

    def _dated(self, mapping: wire.Mapping) -> wire.Mapping:
        seen_at, stale = self._age(mapping.instance_id, mapping.observed_at.timestamp())
        return mapping.model_copy(update={"observed_at": present.moment(seen_at), "stale": stale})

    def _age(self, instance_id: str, observed_at: float) -> tuple[float, bool]:
        seen_at = max(observed_at, self._reconciler.seen_at(instance_id))
        return seen_at, self._clock.now() - seen_at > self._lifetime or not self._changes.complete

    def _finish(self, instance_id: str, entry: _Entry) -> Rendered:
        seen_at, stale = self._age(instance_id, entry.observed_at)
        stale = stale or entry.outdated
        at = present.moment(seen_at).isoformat().removesuffix("+00:00")
        tail = f',"observed_at":"{at}Z","stale":{"true" if stale else "false"}}}'
        return Rendered(
            f'W/"{entry.digest}{"-stale" if stale else ""}"', entry.head + tail.encode()
        )

    async def _load(self, instance_id: str) -> _Entry | None:
        if instance_id not in self._loading:
            self._loading[instance_id] = self._tasks.spawn(self._read(instance_id))
        return await asyncio.shield(self._loading[instance_id])

    async def _read(self, instance_id: str) -> _Entry | None:
        try:
            entry = await self._store.read(
                lambda tx: _render(*attachments.with_instances(tx, [instance_id])[instance_id])
            )
        finally:
            # A read that started before a change must not be kept past it.
            if current := self._loading.get(instance_id) is asyncio.current_task():
                del self._loading[instance_id]
        if current and entry:
            self._entries[instance_id] = entry
        elif current:
            self._entries.pop(instance_id, None)
        return entry

    def _invalidate(self, topics: Collection[Topic]) -> None:
        everything = ANYTHING in topics and self._changes.complete
        for instance_id in [*self._entries, *self._loading] if everything else instances_in(topics):
            self.outdate(instance_id)


def matches(etag: str, if_none_match: str) -> bool:
    return etag.removeprefix("W/") in if_none_match or if_none_match == "*"


def _render(stored: Instance, records: list[Record]) -> _Entry | None:
    if (mapping := present.mapping(stored, records)) is None:
        return None
    head = mapping.model_dump_json(exclude={"observed_at", "stale"}).encode()[:-1]
    return _Entry(hashlib.blake2b(head, digest_size=10).hexdigest(), head, stored.observed_at)
