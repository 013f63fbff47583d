"""The fleet as a whole: its status and gauges, the pause, and quarantined letters."""

from dataclasses import replace
from importlib.metadata import version

from attachsvc import wire
from attachsvc.common.errors import Error
from attachsvc.common.events import Event, Kind
from attachsvc.common.letters import Letter
from attachsvc.service.control import present
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.control.leadership import Leadership
from attachsvc.service.control.requests import datasets
from attachsvc.service.control.requests.jobs import health as job_health
from attachsvc.service.control.requests.mount_health import MountHealth
from attachsvc.service.core.attachment.instance import Instance
from attachsvc.service.core.attachment.record import Asked, Pair
from attachsvc.service.store.attachment import attachments, instances
from attachsvc.service.store.dataset import inventory
from attachsvc.service.store.job import jobs
from attachsvc.service.store.operation import meta
from attachsvc.service.store.topics import instance_topic
from attachsvc.service.store.transaction import Transaction

VERSION = version("attachsvc")
_UNFINISHED_SHOWN = 100
_AT_RISK_SHOWN = 20
_MOST_GROUPS = 500  # that get gauges


class Fleet:
    def __init__(self, deps: Dependencies, leadership: Leadership, health: MountHealth) -> None:
        self._health = health
        self._deps, self._store, self._leadership = deps, deps.store, leadership
        self._started_at = deps.clock.ticks()  # the clock is not set yet

    async def status(self) -> wire.Status:
        return await self._store.read(self._status)

    async def attachments(
        self, state: str | None, after: Pair | None, limit: int
    ) -> list[wire.Attachment]:
        return await self._store.read(
            lambda tx: [*map(present.attachment, attachments.page(tx, state, after, limit))]
        )

    async def update_gauges(self) -> None:
        metrics, now = self._deps.metrics, self._deps.clock.now()
        metrics.leader.set(self._leadership.held)
        swept_at, running_for = (
            self._leadership.swept_at,
            self._deps.clock.ticks() - self._started_at,
        )
        metrics.sweep_age.set(now - swept_at if swept_at else running_for)
        for action, pacer in self._deps.ec2.pacers.items():
            metrics.ec2_rate.labels(action).set(pacer.rate)
        try:
            status, oldest, groups, running = await self._store.read(
                lambda tx: (
                    self._status(tx),
                    attachments.oldest_unfinished(tx),
                    inventory.count_by_group(tx),
                    jobs.running(tx),
                )
            )
        except Error:
            metrics.database_up.set(0)
            return
        metrics.database_up.set(self._store.problem() is None)
        for state, count in status.attachments.items():
            metrics.attachments.labels(state).set(count)
        metrics.oldest_unfinished.set(max(0, now - (oldest or now)))
        metrics.instances.set(status.instances)
        metrics.quarantined_letters.set(status.quarantined_letters)
        metrics.silent_agents.set(status.silent_agents)
        metrics.failed_mounts.set(status.failed_mounts)
        metrics.full_volumes.set(status.full_volumes)
        metrics.troubled_datasets.set(status.troubled_datasets)
        metrics.unknown_class_volumes.set(status.unknown_class_volumes)
        metrics.waiting_claims.set(status.waiting_claims)
        job_health.set_gauges(metrics, status, running, now)
        metrics.volumes.clear()
        for group in sorted(groups, key=lambda each: -sum(groups[each].values()))[:_MOST_GROUPS]:
            for state, count in groups[group].items():
                metrics.volumes.labels(group, state).set(count)
        metrics.paused.set(status.pause.paused)

    async def pause(self, actor: str, reason: str | None) -> wire.Pause:
        def write(tx: Transaction) -> wire.Pause:
            standing = meta.pause(tx)
            asked = standing if standing and not reason else Asked(actor, tx.now, reason)
            meta.set_pause(tx, asked)
            tx.events.append(Event(Kind.PAUSED, "paused", actor, reason=reason))
            return _pause(asked)

        return await self._store.write(write)

    async def resume(self, actor: str) -> wire.Pause:
        def write(tx: Transaction) -> wire.Pause:
            if meta.pause(tx):
                meta.set_pause(tx, None)
                tx.events.append(Event(Kind.RESUMED, "resumed", actor))
            return _pause(None)

        return await self._store.write(write)

    async def quarantine(
        self, instance_id: str | None, after: str, limit: int
    ) -> wire.Page[wire.QuarantinedLetter]:
        """A page of the quarantined letters. `limit` counts instances."""
        found = await self._store.read(
            lambda tx: instances.with_quarantine(tx, instance_id, after, limit)
        )
        return wire.Page[wire.QuarantinedLetter](
            items=[letter for each in found for letter in _quarantined(each)],
            next=found[-1].id if len(found) == limit else None,
        )

    async def clear_quarantine(
        self, actor: str, instance_id: str, letter: Letter | None
    ) -> list[wire.QuarantinedLetter]:
        def write(tx: Transaction) -> list[wire.QuarantinedLetter]:
            stored = instances.get(tx, instance_id)
            cleared = [each for each in _quarantined(stored) if letter in (None, each.letter)]
            if cleared:
                kept = {
                    k: v for k, v in stored.letters.quarantine.items() if letter not in (None, k)
                }
                letters = replace(stored.letters, quarantine=kept)
                instances.save(tx, [replace(stored, letters=letters)])
                tx.announce(instance_topic(instance_id))
                detail = f"cleared {', '.join(each.letter for each in cleared)}"
                tx.events.append(Event(Kind.QUARANTINE_CLEARED, detail, actor, instance_id))
            return cleared

        return await self._store.write(write)

    def _status(self, tx: Transaction) -> wire.Status:
        count, quarantined = instances.totals(tx)
        unfinished = attachments.unfinished(tx, _UNFINISHED_SHOWN)
        swept_at = self._leadership.swept_at
        at_risk, first_at_risk = instances.deleted_on_termination(tx, _AT_RISK_SHOWN)
        return wire.Status(
            version=VERSION,
            region=meta.get(tx, "region"),
            pause=_pause(meta.pause(tx)),
            instances=count,
            attachments=dict.fromkeys(wire.STATES, 0) | attachments.count_by_state(tx),
            unfinished=[present.attachment(each) for each in unfinished],
            quarantined_letters=quarantined,
            **self._health.troubles(tx)._asdict(),
            **job_health.summary(tx, self._deps)._asdict(),
            **datasets.summary(tx, self._deps.classes)._asdict(),
            delete_on_termination=at_risk,
            delete_on_termination_volumes=first_at_risk,
            swept_at=present.moment(swept_at) if swept_at else None,
            ec2_problem=self._deps.observer.trouble,
        )


def _pause(asked: Asked | None) -> wire.Pause:
    if asked is None:
        return wire.Pause(paused=False)
    at = present.moment(asked.at)
    return wire.Pause(paused=True, actor=asked.actor, reason=asked.reason, at=at)


def _quarantined(stored: Instance) -> list[wire.QuarantinedLetter]:
    return [
        wire.QuarantinedLetter(
            instance_id=stored.id, letter=letter, reason=each.reason, at=present.moment(each.at)
        )
        for letter, each in sorted(stored.letters.quarantine.items())
    ]
