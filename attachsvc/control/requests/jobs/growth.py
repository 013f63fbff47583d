"""Grows the volumes that agents report as filling up, as far as their classes allow."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace

from attachsvc import wire
from attachsvc.control.dependencies import Dependencies
from attachsvc.control.requests.jobs.accepting import Jobs
from attachsvc.control.requests.jobs.health import still_blocked
from attachsvc.core.calls import ModifyVolume
from attachsvc.core.errors import Error
from attachsvc.core.events import SERVICE, Event, Kind
from attachsvc.core.observation import GROUP_TAG, ObservedInstance, ObservedVolume
from attachsvc.core.volume import growth
from attachsvc.core.volume.classes import class_of
from attachsvc.core.volume.growth import FilesystemUsage, WantedSize
from attachsvc.core.volume.jobs.job import ClassRule, JobKind
from attachsvc.core.volume.lifecycle import GrowthBlock, Lifecycle
from attachsvc.store import attachments, inventory, jobs, lifecycles, meta
from attachsvc.store.transaction import Transaction


class Growth:
    def __init__(self, deps: Dependencies, job_requests: Jobs) -> None:
        self._deps, self._store, self._jobs = deps, deps.store, job_requests
        self._least = min(filter(None, (e.grow_at for e in deps.classes.values())), default=None)
        self._in_hand: set[str] = set()

    def on_report(self, instance_id: str, mounts: Iterable[wire.ReportedMount]) -> None:
        """It returns at once. Agents report every minute, so what fails now is tried again then."""
        if self._least is None or instance_id in self._in_hand:
            return
        usages = (
            FilesystemUsage(e.volume_id, e.size_bytes, e.used_bytes or 0)
            for e in mounts
            if e.volume_id and e.size_bytes
        )
        if filling := {e.volume_id: e for e in usages if e.percent >= self._least}:
            self._in_hand.add(instance_id)
            task = self._deps.tasks.spawn(self._consider(instance_id, filling))
            task.add_done_callback(lambda _: self._in_hand.discard(instance_id))

    async def clear_old_blocks(self) -> None:
        """Of volumes that have room again. A wait for EC2 stays until it is over, as it holds."""

        def cleared(tx: Transaction) -> list[Lifecycle]:
            stored = lifecycles.growth_blocked(tx)
            full = {each.volume_id for each in still_blocked(tx, self._deps.classes, stored)}
            return [
                replace(each, growth_block=None)
                for each in stored
                if each.volume_id not in full and not each.waits_to_grow(tx.now)
            ]

        if await self._store.read(cleared):
            await self._store.write(lambda tx: lifecycles.save(tx, cleared(tx)))

    async def _consider(self, instance_id: str, usages: dict[str, FilesystemUsage]) -> None:
        observer, classes = self._deps.observer, self._deps.classes

        def worth_reading(tx: Transaction) -> set[str]:
            """An agent must not spend the fleet's reads of EC2 on volumes that it does not have."""
            stored, records = attachments.with_instances(tx, [instance_id])[instance_id]
            here = {each.volume_id for each in records if each.holds_volume}
            here |= {each.volume_id for each in stored.foreign(records)}
            listed = inventory.get_many(tx, usages).items()
            classless = {id for id, each in listed if class_of(classes, each.volume) is None}
            return (usages.keys() & here) - classless

        if not (ids := await self._store.read(worth_reading)):
            return
        volumes = await observer.volumes.read_all(ids)
        instance = (await observer.instances.read(instance_id)).value
        for read in volumes.values():
            if instance and read.value:
                with contextlib.suppress(Error):  # another job has just taken it
                    await self._consider_one(usages[read.value.id], read.value, instance)

    async def _consider_one(
        self, usage: FilesystemUsage, volume: ObservedVolume, instance: ObservedInstance
    ) -> None:
        def news(tx: Transaction) -> WantedSize | GrowthBlock | None:
            lifecycle = lifecycles.get(tx, volume.id)
            found = growth.decide(usage, volume, instance, lifecycle, self._deps.classes, tx.now)
            has_job = jobs.holding(tx, [volume.id]) or jobs.busy_among(tx, [volume])
            held_back = meta.pause(tx) or has_job
            return None if held_back or found == lifecycle.growth_block else found

        def write(tx: Transaction) -> None:
            match news(tx):
                case WantedSize(size_gib, reason):
                    job = self._jobs.new(
                        JobKind.CHANGE, SERVICE, rule=ClassRule.GROW, reason=reason
                    )
                    wanted, group = ModifyVolume(volume.id, size_gib), volume.tags[GROUP_TAG]
                    job = replace(job, modification=wanted, volume_ids=(volume.id,), group=group)
                    self._jobs.accept(tx, job)
                case GrowthBlock() as block:
                    lifecycles.save(
                        tx, [replace(lifecycles.get(tx, volume.id), growth_block=block)]
                    )
                    detail = f"it is {usage.percent:.0f}% full and cannot grow: {block.reason}"
                    tx.events.append(Event(Kind.GROWTH_BLOCKED, detail, volume_id=volume.id))

        if await self._store.read(news):
            await self._store.write(write)
