"""What agents tell and ask: mount reports, and the grant to format."""

from dataclasses import replace

from attachsvc import wire
from attachsvc.control import present
from attachsvc.control.dependencies import Dependencies
from attachsvc.control.mapping.cache import MappingCache
from attachsvc.control.requests.attachments import Attachments, require_admin
from attachsvc.core.access import Caller, Role
from attachsvc.core.attachment import drift
from attachsvc.core.attachment.events import event_on
from attachsvc.core.attachment.instance import Instance, Report
from attachsvc.core.attachment.record import Pair, Record
from attachsvc.core.attachment.requests import unknown_problem
from attachsvc.core.errors import Code, Error, Problem, error_of
from attachsvc.core.events import Event, Kind
from attachsvc.core.volume import formatting
from attachsvc.core.volume.history import VolumeHistory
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
            if not _speaks_for_agent(caller):
                tx.events += _overruled(caller, stored, report)
            stored = replace(stored, report=report)
            instances.save(tx, [stored])
            tx.announce(report_topic(instance_id))
            _note_in_histories(tx, caller, stored, records, body)
            reply = wire.ReportReply(
                revision=report.revision,
                mountable=stored.mountable(records),
                delete_on_termination=[v for v in report.mounted if v in stored.deleted_with_it],
            )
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
        read = await self._deps.observer.volumes.read(pair.volume_id)
        if (volume := read.value) is None:
            raise error_of(unknown_problem(pair.volume_id))
        request = formatting.FormatRequest(
            str(body.uuid) if body.uuid else None,
            approve=body.approve,
            # With auth off everyone is an admin, agents too, so that alone answers for nothing.
            by_admin=caller.role is Role.ADMIN and caller.token_id is not None,
            noise=body.noise,
            false_signature=body.false_signature,
        )

        def write(tx: Transaction) -> tuple[VolumeHistory, Problem | None]:
            record, [before] = attachments.get(tx, pair), volumes.get_many(tx, [volume.id])
            if correction := drift.correct(record, read, tx.now, self._deps.rules):
                record = correction.records[0]
            if caller.is_agent and record.generation != stored.record.generation:
                record = Record(*pair)  # the agent's rights were checked for an earlier attachment
            since = meta.history_from(tx)
            after, problem = formatting.decide(request, before, record, volume, since)
            volumes.save(tx, [after] if after != before else [])
            if problem is None:
                tx.events.append(_granted(record, request, caller))
            return after, problem

        history, problem = await self._store.write(write)
        if problem:
            raise error_of(problem)
        approved = history.approved or request.by_admin
        return wire.FormatGrant(volume_id=volume.id, uuid=body.uuid, approved=approved)


def _granted(record: Record, request: formatting.FormatRequest, caller: Caller) -> Event:
    if request.uuid is None:
        return event_on(record, Kind.FORMAT_APPROVED, "an admin says it is blank", caller.name)
    detail = f"may be formatted once, as {request.uuid}"
    return event_on(record, Kind.FORMAT_GRANTED, detail, caller.name)


def _note_in_histories(
    tx: Transaction,
    caller: Caller,
    stored: Instance,
    records: list[Record],
    body: wire.ReportRequest,
) -> None:
    # One instance must not be able to bar the formatting of others' volumes.
    held = [each for each in records if each.holds_volume]
    here = {each.volume_id for each in held} | {each.volume_id for each in stored.foreign(records)}
    vouched = body.mounted if _speaks_for_agent(caller) else []
    reported = [each for each in held if each.volume_id in vouched]
    volumes.note_report(tx, reported, [each for each in body.filesystems if each in here])


def _speaks_for_agent(caller: Caller) -> bool:
    """With auth off, there is no telling an agent from anyone else."""
    return caller.is_agent or caller.token_id is None


def _overruled(caller: Caller, stored: Instance, report: Report) -> list[Event]:
    """Such a report opens the way for a detach, so it goes on the record."""
    detail = "no longer reported mounted, on the word of a token that is not the agent's"
    dropped = (each for each in stored.report.mounted if each not in report.mounted)
    return [Event(Kind.REPORT_OVERRULED, detail, caller.name, stored.id, each) for each in dropped]
