"""Where one volume is, and its story. Both read EC2 afresh and change nothing."""

from attachsvc import wire
from attachsvc.control import present
from attachsvc.control.dependencies import Dependencies
from attachsvc.core.attachment import drift
from attachsvc.core.attachment.advice import Holding, advise
from attachsvc.core.attachment.record import Record
from attachsvc.core.attachment.requests import unknown_problem
from attachsvc.core.errors import Error, error_of
from attachsvc.core.observation import CLASS_TAG, ObservedVolume, Read, attachment_in
from attachsvc.store import attachments, events, instances, meta
from attachsvc.store.transaction import Transaction

_EVENTS_TOLD = 10
_EXPLAIN_TIMEOUT = 5.0


class Volumes:
    def __init__(self, deps: Dependencies) -> None:
        self._deps, self._store = deps, deps.store

    async def get(self, volume_id: str) -> wire.Volume:
        read = await self._deps.observer.volumes.read(volume_id)
        if (volume := read.value) is None:
            raise error_of(unknown_problem(volume_id))
        holdings = await self._store.read(lambda tx: self._holdings(tx, volume_id, read))
        return wire.Volume(
            volume_id=volume_id,
            state=volume.state,
            zone=volume.zone,
            multi_attach=volume.multi_attach,
            encrypted=volume.encrypted,
            tags=volume.tags,
            attachments=[_attachment(each, read.at) for each in holdings if each.current],
            observed_at=present.moment(read.at),
            name=volume.tags.get("Name"),
            size_gib=volume.size_gib,
            type=volume.type,
            iops=volume.iops,
            throughput=volume.throughput,
            class_name=volume.tags.get(CLASS_TAG),
        )

    async def explain(self, volume_id: str) -> wire.Explanation:
        read, trouble = None, None
        try:
            read = await self._deps.observer.volumes.read(volume_id, _EXPLAIN_TIMEOUT)
        except Error as error:
            trouble = error.detail

        def tell(tx: Transaction) -> wire.Explanation:
            every = self._holdings(tx, volume_id, read)
            latest = max(every, key=lambda each: each.record.updated_at, default=None)
            told = [each for each in every if each.current or each.record.revoked or each is latest]
            advice = advise(volume_id, told, read, tx.now, paused=meta.pause(tx) is not None)
            recent = events.page(tx, events.Query(_EVENTS_TOLD, volume_id, newest_first=True))
            return wire.Explanation(
                volume_id=volume_id,
                volume_state=read.value.state if read and read.value else None,
                observed_at=present.moment(read.at) if read else None,
                ec2_problem=trouble,
                attachments=[_explained(each, tx.now) for each in told],
                events=recent[::-1],
                advice=advice.text,
                next_command=advice.command,
            )

        return await self._store.read(tell)

    def _holdings(
        self, tx: Transaction, volume_id: str, read: Read[ObservedVolume] | None
    ) -> list[Holding]:
        records = {each.instance_id: each for each in attachments.of_volumes(tx, [volume_id])}
        for shown in read.value.attachments if read and read.value else ():
            if shown.instance_id:
                records.setdefault(shown.instance_id, Record(shown.instance_id, volume_id))
        holdings = []
        for stored in instances.get_many(tx, records):
            record, shown_here = (
                records[stored.id],
                attachment_in(read, stored.id) if read else None,
            )
            if correction := read and drift.correct(record, read, tx.now, self._deps.rules):
                record = correction.records[0]
            by_others = bool(read and shown_here and read.at >= record.settled_at)
            holdings.append(
                Holding(record, stored, shown_here, by_others and not record.occupies_slot)
            )
        return holdings


def _attachment(holding: Holding, seen_at: float) -> wire.Attachment:
    nitro = bool(holding.instance.observed and holding.instance.observed.nitro)
    if holding.shown and holding.by_others and not holding.record.unfinished:
        return present.foreign(holding.shown, seen_at, nitro=nitro)
    return present.attachment(holding.record, nitro=nitro)


def _explained(holding: Holding, now: float) -> wire.ExplainedAttachment:
    asked, observed, report = (
        holding.asked,
        holding.instance.observed,
        holding.instance.report,
    )
    return wire.ExplainedAttachment(
        attachment=_attachment(holding, now),
        asked_by=asked and asked.actor,
        asked_at=asked and present.moment(asked.at),
        reason=asked and asked.reason,
        instance_state=observed and observed.condition,
        ec2_state=holding.shown and holding.shown.state,
        reported_mounted=holding.mounted if report.revision else None,
        warning=holding.warning,
        reported_at=present.moment(report.at) if report.revision else None,
    )
