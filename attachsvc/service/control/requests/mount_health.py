"""The fleet's mounts as their agents last told of them, and as far as that can still be trusted."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from attachsvc import wire
from attachsvc.common.mounts import FAILED, MOUNTED, NEARLY_FULL, SILENT, UNKNOWN
from attachsvc.service.control import present
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.control.mapping.presence import Hearing, Presence
from attachsvc.service.core.chunks import chunks
from attachsvc.service.store.attachment import instances, mounts
from attachsvc.service.store.attachment.mounts import Listed, Query
from attachsvc.service.store.dataset import inventory
from attachsvc.service.store.transaction import Transaction

_TROUBLES_SHOWN = 20
_IDS_AT_ONCE = 200
_BY_HEARING = {SILENT: Hearing.SILENT, UNKNOWN: Hearing.UNKNOWN}  # states that are never stored
_RESTARTED = "it was mounted, and the service has not heard from its agent since a restart"


class Troubles(NamedTuple):
    """The fields of `wire.Status` that are about mounts and agents."""

    failed_mounts: int
    failed_mount_list: list[wire.Mount]
    full_volumes: int
    full_volume_list: list[wire.Mount]
    silent_agents: int
    silent_agent_list: list[wire.SilentAgent]
    unheard_agents: int


class MountHealth:
    def __init__(self, deps: Dependencies, presence: Presence) -> None:
        self._store, self.presence = deps.store, presence

    async def page(self, query: Query, limit: int) -> wire.Page[wire.Mount]:
        def read(tx: Transaction) -> wire.Page[wire.Mount]:
            found = list(islice(self.find(tx, query), limit + 1))
            last = found[limit - 1] if len(found) > limit else None
            cursor = f"{last.instance_id}:{last.position}" if last else None
            return wire.Page[wire.Mount](items=self.shown(tx, found[:limit]), next=cursor)

        return await self._store.read(read)

    def troubles(self, tx: Transaction) -> Troubles:
        failed = list(self.find(tx, Query(state=FAILED)))
        full: dict[str, Listed] = {}
        for each in self.find(tx, Query(fuller_than=NEARLY_FULL)):
            if each.mount.volume_id and each.mount.state != SILENT:
                full.setdefault(each.mount.volume_id, each)
        fullest = sorted(full.values(), key=lambda each: -(each.mount.usage or 0))
        missing = self.presence.missing(tx)
        silent = [each for each in missing[Hearing.SILENT] if each.state == "running"]
        names = _instance_names(tx, (each.id for each in silent[:_TROUBLES_SHOWN]))
        return Troubles(
            len(failed),
            self.shown(tx, failed[:_TROUBLES_SHOWN]),
            len(fullest),
            self.shown(tx, fullest[:_TROUBLES_SHOWN]),
            len(silent),
            [
                wire.SilentAgent(
                    instance_id=each.id,
                    instance_name=names[each.id],
                    reported_at=present.moment(self.presence.heard_at(each.id, each.stored_at)),
                )
                for each in silent[:_TROUBLES_SHOWN]
            ],
            sum(each.state == "running" for each in missing[Hearing.UNKNOWN]),
        )

    def find(self, tx: Transaction, query: Query) -> Iterator[Listed]:
        """The reported mounts, each with the state that the service can vouch for."""
        hearing = _BY_HEARING.get(query.state or "")
        found = self._of_missing(tx, query, hearing) if hearing else mounts.find(tx, query)
        judged = map(self._judged, found)
        return (each for each in judged if query.state in (None, each.mount.state))

    def shown(self, tx: Transaction, found: list[Listed]) -> list[wire.Mount]:
        names = _instance_names(tx, (each.instance_id for each in found))
        entries = inventory.get_many(tx, {id for each in found if (id := each.mount.volume_id)})
        volume_names = {id: entry.volume.tags.get("Name") for id, entry in entries.items()}
        return [
            wire.Mount(
                instance_id=instance_id,
                instance_name=names[instance_id],
                workload=mount.workload,
                path=mount.path,
                volume_id=mount.volume_id,
                volume_name=volume_names.get(mount.volume_id or ""),
                state=mount.state,
                reason=mount.reason,
                size_bytes=mount.size_bytes,
                used_bytes=mount.used_bytes,
                reported_at=present.moment(self.presence.heard_at(instance_id, stored_at)),
            )
            for instance_id, _, stored_at, _, mount in found
        ]

    def _of_missing(self, tx: Transaction, query: Query, hearing: Hearing) -> Iterator[Listed]:
        ids = query.instance_ids or [each.id for each in self.presence.missing(tx)[hearing]]
        for some in chunks(sorted(each for each in ids if each >= query.after[0]), _IDS_AT_ONCE):
            yield from mounts.find(tx, replace(query, state=None, instance_ids=some))

    def _judged(self, listed: Listed) -> Listed:
        mount = listed.mount
        hearing = self.presence.hearing(listed.instance_id, listed.stored_at, listed.noted_silent)
        if hearing is Hearing.SILENT:
            last_word = f"{mount.state}: {mount.reason}" if mount.reason else mount.state
            reason = f"its agent has stopped reporting, and last said {last_word}"
            return listed._replace(mount=replace(mount, state=SILENT, reason=reason))
        if hearing is Hearing.UNKNOWN and mount.state == MOUNTED:
            return listed._replace(mount=replace(mount, state=UNKNOWN, reason=_RESTARTED))
        return listed


def _instance_names(tx: Transaction, instance_ids: Iterable[str]) -> dict[str, str | None]:
    ids = set(instance_ids)
    found = instances.get_many(tx, ids) if ids else []
    return {each.id: each.observed.tags.get("Name") if each.observed else None for each in found}
