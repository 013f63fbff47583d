"""Asks for the deletions that classes call for: idle volumes of a pool, and replaced ones.

The inventory suggests them. Each is a job, whose planner checks the rule again before the call.
"""

import contextlib
from dataclasses import replace
from functools import partial

from attachsvc.control.dependencies import Dependencies
from attachsvc.control.engine.job_work import stored_job
from attachsvc.control.requests.jobs.accepting import Jobs
from attachsvc.core.errors import Error
from attachsvc.core.events import SERVICE
from attachsvc.core.volume.classes import VolumeClass
from attachsvc.core.volume.jobs import deleting
from attachsvc.core.volume.jobs.job import ClassRule, Job, JobKind
from attachsvc.store import inventory, jobs, lifecycles, meta
from attachsvc.store.transaction import Transaction

_PER_PASS = 100
_LARGEST_CLASS = 100_000
_AFTER_A_FAILURE = 3600.0  # seconds before the same volume is tried again


class Expiry:
    def __init__(self, deps: Dependencies, job_requests: Jobs) -> None:
        self._deps, self._store, self._jobs = deps, deps.store, job_requests

    async def run(self) -> None:
        """Not while paused: the job would keep claims from a volume that it could not delete."""
        classes = self._deps.classes.values()
        if not any(each.delete_after_idle or each.delete_replaced_after for each in classes):
            return
        if await self._store.read(meta.pause):
            return
        due = await self._store.read(lambda tx: [j for c in classes for j in self._idle(tx, c)])
        for job in (due + await self._replaced())[:_PER_PASS]:
            with contextlib.suppress(Error):  # a claim or another job has just taken it
                await self._store.write(partial(self._jobs.accept, job=job))

    def _idle(self, tx: Transaction, volume_class: VolumeClass) -> list[Job]:
        if (kept := volume_class.delete_after_idle) is None:
            return []
        query = inventory.Query(_LARGEST_CLASS, state="available", class_name=volume_class.name)
        due: list[Job] = []
        for entry in inventory.page(tx, query):
            if len(due) < _PER_PASS and entry.idle_since and tx.now >= entry.idle_since + kept:
                job = self._deletion(ClassRule.IDLE, entry.volume.id)
                stored = stored_job(tx, job, self._deps.rules.settle_time)
                idle = deleting.idle_too_long(entry.volume, stored, self._deps.classes, tx.now)
                due += [job] if idle and _is_worth_trying(tx, entry.volume.id) else []
        return due

    async def _replaced(self) -> list[Job]:
        """The snapshot of a move goes first, and the old volume at a later pass."""
        classes, now = self._deps.classes, self._deps.clock.now()
        kept = [each.delete_replaced_after for each in classes.values()]
        if not any(kept):
            return []
        candidates = await self._store.read(
            lambda tx: [
                (each, lifecycles.live_copy_of(tx, each.volume_id))
                for each in lifecycles.replaced_before(tx, now - min(filter(None, kept)))
                if (each.made or each.move_snapshot_id) and _is_worth_trying(tx, each.volume_id)
            ]
        )
        ids = {id for old, live_id in candidates for id in (old.volume_id, live_id)}
        shown = await self._deps.observer.volumes.read_all(ids) if ids else {}
        due = []
        for old, live_id in candidates:
            volume, live = shown[old.volume_id].value, shown[live_id].value
            job = replace(self._deletion(ClassRule.REPLACED, old.volume_id), live_copy=live_id)
            if live and old.move_snapshot_id:
                job = replace(
                    job, kind=JobKind.DELETE_SNAPSHOT, snapshots_to_delete=(old.move_snapshot_id,)
                )
                due += [job] if deleting.kept_long_enough(old, live, classes, now) else []
            elif live and volume and not (volume.attachments or deleting.not_ours(old, volume)):
                due += [job] if deleting.kept_long_enough(old, volume, classes, now) else []
        return due

    def _deletion(self, rule: ClassRule, volume_id: str) -> Job:
        reason = f"its class's {rule} has passed"
        return self._jobs.new(
            JobKind.DELETE, SERVICE, rule=rule, reason=reason, volume_ids=(volume_id,)
        )


def _is_worth_trying(tx: Transaction, volume_id: str) -> bool:
    return not jobs.failed_since(tx, volume_id, tx.now - _AFTER_A_FAILURE)
