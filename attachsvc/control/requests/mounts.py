"""What agents tell and ask: mount reports, and the grant to format."""

from dataclasses import replace

from attachsvc import wire
from attachsvc.control import present
from attachsvc.control.dependencies import Dependencies
from attachsvc.control.mapping.cache import MappingCache
from attachsvc.control.requests.attachments import Attachments, require_admin
from attachsvc.core.access import Caller, Role
from attachsvc.core.attachment.events import event_on
from attachsvc.core.attachment.instance import Instance, Report
from attachsvc.core.attachment.record import Pair
from attachsvc.core.attachment.requests import unknown_problem
from attachsvc.core.errors import Code, Error, error_of
from attachsvc.core.events import Event, Kind
from attachsvc.core.volume import formatting
from attachsvc.store import attachments, instances, meta, volumes
from attachsvc.store.topics import report_topic
from attachsvc.store.transaction import Transaction


class Mounts:
    def __init__(self, deps: Dependencies, cache: MappingCache, requests: Attachments) -> None:
        self._deps, self._store, self._cache, self._requests = deps, deps.store, cache, requests

    async def report(
        self, caller: Caller, instance_id: str, body: wire.ReportRequest
    ) -> wire.ReportReply:
        def write(tx: Transaction) -> tuple[wire.ReportReply, bool]:
            stored, records = attachments.with_instances(tx, [instance_id])[instance_id]
            if body.revision not in (None, stored.report.revision):
                detail = f"the last report has revision {stored.report.revision}; send that one"
                raise Error(Code.REVISION_MISMATCH, detail)
            report = Report(tuple(dict.fromkeys(body.mounted)), stored.report.revision + 1, tx.now)
            if caller.token_id and not caller.is_agent:
                tx.events += _overruled(caller, stored, report)
            stored = replace(stored, report=report)
            instances.save(tx, [stored])
            tx.announce(report_topic(instance_id))
            # One instance must not be able to bar the formatting of others' volumes.
            here = {each.volume_id for each in records if each.holds_volume}
            here |= {each.volume_id for each in stored.foreign(records)}
            volumes.note(tx, [v for v in body.filesystems if v in here], had_filesystem=True)
            reply = wire.ReportReply(revision=report.revision, mountable=stored.mountable(records))
            return reply, stored.observed is not None

        # The report protects its volumes, so it is stored before EC2 is asked anything.
        reply, known = await self._store.write(write)
        if known:
            return reply
        try:
            await self._cache.get(instance_id)
        except Error:
            return reply
        body = body.model_copy(update={"revision": reply.revision})
        return (await self._store.write(write))[0]

    async def last_report(self, instance_id: str) -> wire.Report:
        report = (await self._store.read(lambda tx: instances.get(tx, instance_id))).report
        at = present.moment(report.at)
        return wire.Report(mounted=list(report.mounted), revision=report.revision, at=at)

    async def grant_format(
        self, caller: Caller, pair: Pair, body: wire.FormatRequest
    ) -> wire.FormatGrant:
        if body.approve:
            require_admin(caller, "approve a format")
        elif body.uuid is None:
            raise Error(Code.INVALID_REQUEST, "give the filesystem's uuid, or approve")
        stored = await self._store.read(lambda tx: attachments.stored_state(tx, pair))
        await self._requests.check_own(caller, stored.instance, stored.record)
        volume = (await self._deps.observer.volumes.read(pair.volume_id)).value
        if volume is None:
            raise error_of(unknown_problem(pair.volume_id))
        # With auth off everyone is an admin, agents too, so that alone approves nothing.
        approve = body.approve or (caller.role is Role.ADMIN and caller.token_id is not None)
        uuid = str(body.uuid) if body.uuid else None

        def write(tx: Transaction) -> formatting.VolumeHistory:
            record, [before] = attachments.get(tx, pair), volumes.get_many(tx, [volume.id])
            since = meta.history_from(tx)
            after = formatting.grant(
                before, record, volume, uuid, approve=approve, database_created_at=since
            )
            volumes.save(tx, [after])
            kind = Kind.FORMAT_GRANTED if uuid else Kind.FORMAT_APPROVED
            detail = f"may be formatted once, as {uuid}" if uuid else "an admin says it is blank"
            tx.events.append(event_on(record, kind, detail, caller.name))
            return after

        approved = (await self._store.write(write)).approved
        return wire.FormatGrant(volume_id=volume.id, uuid=body.uuid, approved=approved)


def _overruled(caller: Caller, stored: Instance, report: Report) -> list[Event]:
    """Such a report opens the way for a detach, so it goes on the record."""
    detail = "no longer reported mounted, on the word of a token that is not the agent's"
    dropped = (each for each in stored.report.mounted if each not in report.mounted)
    return [Event(Kind.REPORT_OVERRULED, detail, caller.name, stored.id, each) for each in dropped]
