"""Reads of instances that go on while one zone is disrupted.

Instances are normally read by filter. While a zone is disrupted that can fail for the whole region,
but a list of ids still works if none of them is in that zone. So for as long as the filter fails,
each zone is read by a list of its own, and its result is handed out without waiting for the others.

An instance that was never seen has no known zone. Such instances share one list, and if that fails
they are tried one by one, a few at a time.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial

from cachetools import TTLCache

from attachsvc.common.errors import Code, Error
from attachsvc.service.clock import Clock
from attachsvc.service.control.observe.batcher import Part
from attachsvc.service.control.observe.directory import InstanceDirectory
from attachsvc.service.control.tasks import Tasks
from attachsvc.service.core.chunks import chunks
from attachsvc.service.core.observation import ObservedInstance, Read
from attachsvc.service.ec2.gateway import MOST_IDS, Ec2, ReadFailed
from attachsvc.service.store.attachment import instances
from attachsvc.service.store.store import Store

_PAUSE = 1.0  # after a list has failed, before it is tried again
_MOST_ALONE = 4  # calls at once for single instances whose zone is not known
_FAILURES_KEPT, _KEPT_FOR = 10_000, 300


@dataclass(slots=True)
class _Failure:
    error: Error
    at: float
    retrying: bool = False


class InstanceReader:
    def __init__(
        self, ec2: Ec2, store: Store, directory: InstanceDirectory, clock: Clock, tasks: Tasks
    ) -> None:
        self._ec2, self._store, self._directory = ec2, store, directory
        self._clock, self._tasks = clock, tasks
        self._failed_zones: dict[str, _Failure] = {}
        self._failed_ids: TTLCache[str, _Failure] = TTLCache(_FAILURES_KEPT, _KEPT_FOR, clock.now)
        self._alone = 0

    @property
    def failed_zones(self) -> list[str]:
        return sorted(self._failed_zones) if self._ec2.instance_filter_fails else []

    async def read(
        self, ids: Sequence[str], *, background: bool = False
    ) -> AsyncIterator[Part[ObservedInstance]]:
        """Every id is in exactly one part, which has either its read or an error."""
        left = list(ids)
        while left and not self._ec2.instance_filter_fails:
            chunk = left[:MOST_IDS]
            try:
                part = self._part(await self._ec2.instances(chunk, background=background))
                self._failed_zones.clear()
            except ReadFailed as failure:
                if failure.may_be_a_zone:
                    break
                part = Part(chunk, {}, failure)
            del left[:MOST_IDS]
            yield part
        if left:
            async for part in self._by_zone(left, background):
                yield part

    async def _by_zone(
        self, ids: list[str], background: bool
    ) -> AsyncIterator[Part[ObservedInstance]]:
        await self._look_up_zones(ids)
        zones: dict[str | None, list[str]] = {}
        for id in ids:
            zones.setdefault(self._directory.zone(id), []).append(id)
        lists = (
            self._in_zone(zone, members, background)
            if zone
            else self._unplaced(members, background)
            for zone, members in zones.items()
        )
        for done in asyncio.as_completed([self._tasks.spawn(each) for each in lists]):
            for part in await done:
                yield part

    async def _look_up_zones(self, ids: list[str]) -> None:
        for unknown in chunks([each for each in ids if not self._directory.knows(each)], MOST_IDS):
            with contextlib.suppress(Error):  # then they are read as if never seen
                for stored in await self._store.read(
                    partial(instances.get_many, instance_ids=unknown)
                ):
                    self._directory.learn(stored.observed)

    async def _in_zone(
        self, zone: str, ids: list[str], background: bool
    ) -> list[Part[ObservedInstance]]:
        if (before := self._failed_zones.get(zone)) and not self._may_retry(before):
            return [Part(ids, {}, before.error)]
        parts, done = [], 0
        try:
            for chunk in chunks(ids, MOST_IDS):
                parts.append(await self._by_id(chunk, background, before))
                done += len(chunk)
        except ReadFailed as failure:
            error = Error(
                Code.UNAVAILABLE,
                f"{failure.detail} (for instances in {zone})",
                aws_code=failure.aws_code,
                aws_request_id=failure.aws_request_id,
            )
            self._failed_zones[zone] = _Failure(error, self._clock.now())
            return [*parts, Part(ids[done:], {}, error)]
        self._failed_zones.pop(zone, None)
        return parts

    async def _unplaced(self, ids: list[str], background: bool) -> list[Part[ObservedInstance]]:
        parts = []
        suspects = {each: known for each in ids if (known := self._failed_ids.get(each))}
        for chunk in chunks([each for each in ids if each not in suspects], MOST_IDS):
            try:
                parts.append(await self._by_id(chunk, background, None))
            except ReadFailed as failure:
                # In company an instance may have failed for another's zone, so it gets no pause.
                at = self._clock.now() - (_PAUSE if len(chunk) > 1 else 0)
                suspects |= {each: _Failure(failure, at) for each in chunk}
                self._failed_ids.update({each: suspects[each] for each in chunk})
        longest_untried = sorted(suspects.items(), key=lambda each: each[1].at)
        alone = (self._on_its_own(id, before, background) for id, before in longest_untried)
        return parts + await asyncio.gather(*alone)

    async def _on_its_own(
        self, id: str, before: _Failure, background: bool
    ) -> Part[ObservedInstance]:
        if self._alone >= _MOST_ALONE or not self._may_retry(before):
            return Part([id], {}, before.error)
        self._alone += 1
        try:
            part = await self._by_id([id], background, before)
        except ReadFailed as failure:
            self._failed_ids[id] = _Failure(failure, self._clock.now())
            return Part([id], {}, failure)
        finally:
            self._alone -= 1
        self._failed_ids.pop(id, None)
        return part

    def _may_retry(self, failure: _Failure) -> bool:
        """One call at a time, since each may hang and hold a thread."""
        return not failure.retrying and self._clock.now() >= failure.at + _PAUSE

    async def _by_id(
        self, ids: list[str], background: bool, before: _Failure | None
    ) -> Part[ObservedInstance]:
        if before:
            before.retrying = True
        try:
            return self._part(await self._ec2.instances_by_id(ids, background=background))
        finally:
            if before:
                before.retrying = False

    def _part(self, reads: dict[str, Read[ObservedInstance]]) -> Part[ObservedInstance]:
        for each in reads.values():
            self._directory.learn(each.value)
        return Part(list(reads), reads)
