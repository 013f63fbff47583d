"""What an agent reports and asks for."""

from collections.abc import Sequence
from datetime import datetime
from uuid import UUID

from pydantic import Field, StrictBool

from attachsvc.wire.agent_requests import MAX_ANSWERS, AgentAnswer
from attachsvc.wire.common import MAX_BODY_BYTES, Reply, Request, VolumeId
from attachsvc.wire.mounts import (
    MAX_AGENT_TEXT,
    MAX_REPORTED_MOUNTS,
    AgentText,
    HeldDisk,
    ReportedMount,
    shortened,
)

_TEXTS = ("workload", "path", "reason", "by")
_TEXT_LENGTHS = (MAX_AGENT_TEXT, 400, 200, 120, 80, 40, 20)


class ReportRequest(Request):
    mounted: list[VolumeId] = Field(
        max_length=256, description="What is mounted, about to be, or not yet proven free."
    )
    revision: int | None = Field(
        None, ge=0, le=2**53, strict=True, description="From the last reply. 0 before the first."
    )
    filesystems: list[VolumeId] = Field(
        [], max_length=256, description="The volumes on which a filesystem was seen."
    )
    mounts: list[ReportedMount] | None = Field(
        None, max_length=MAX_REPORTED_MOUNTS, description="The health of each mount."
    )
    disks: list[VolumeId] | None = Field(
        None,
        max_length=256,
        description="The EBS disks that are present. Give it only if you report each change at "
        "once: the service then reads EC2 when you do, and seldom in between.",
    )
    held: list[HeldDisk] | None = Field(
        None,
        max_length=256,
        description="The disks that something other than the agent uses. They bar detaches too.",
    )
    notice: AgentText | None = Field(
        None,
        examples=["the instance is about to be terminated"],
        description="Why the instance takes no more volumes. Nothing is handed over to it.",
    )
    answers: list[AgentAnswer] | None = Field(
        None,
        max_length=MAX_ANSWERS,
        description="One for each request that stands. Give it, even empty, only if you poll for "
        "the service's requests.",
    )
    supersede: StrictBool = Field(
        False,
        description="Take a new revision even if nothing has changed. With `mounts`, set it after "
        "a start and after a report that got no answer, which may still arrive.",
    )


def fitted_report(
    report: ReportRequest, mounts: Sequence[ReportedMount] | None, held: Sequence[HeldDisk] | None
) -> ReportRequest:
    """The report with the mounts and the held disks, made to fit a request.

    Texts are shortened first. If that is not enough, mounts are left out, the failed ones last.
    No held disk is ever left out.
    """
    for length in _TEXT_LENGTHS:
        lists = {
            "mounts": _with_short_texts(mounts, length),
            "held": _with_short_texts(held, length),
            "answers": _with_short_texts(report.answers, length),
        }
        report = report.model_copy(update=lists)
        if _fits(report):
            break
    while report.mounts and (len(report.mounts) > MAX_REPORTED_MOUNTS or not _fits(report)):
        failed_first = sorted(report.mounts, key=lambda each: each.state != "failed")
        report = report.model_copy(update={"mounts": failed_first[:-8]})
    return report


def _with_short_texts(items: Sequence[Request] | None, length: int) -> list[Request] | None:
    def shorten(item: Request) -> Request:
        texts = {name: shortened(text, length) for name, text in item if name in _TEXTS and text}
        return item.model_copy(update=texts)

    return None if items is None else [shorten(each) for each in items]


def _fits(report: ReportRequest) -> bool:
    return len(report.model_dump_json(exclude_defaults=True).encode()) <= MAX_BODY_BYTES


class FormatRequest(Request):
    uuid: UUID | None = Field(None, description="The filesystem's UUID. Needed unless approving.")
    approve: StrictBool = Field(
        False, description="An admin's word that this volume is blank, not damaged."
    )
    noise: StrictBool = Field(False, description="The disk's first or last MiB is not zeroes.")
    false_signature: StrictBool = Field(
        False, description="All that blkid finds there is a signature that noise can give."
    )


class ReportReply(Reply):
    revision: int
    mountable: list[str] = Field(description="Those attached here with no detach pending.")
    delete_on_termination: list[str] = Field(
        [], description="Those that the instance's termination would delete."
    )
    abandoned: list[str] = Field(
        [], description="Those that a restore has replaced meanwhile. Release them."
    )


class Report(Reply):
    mounted: list[str]
    revision: int
    at: datetime


class FormatGrant(Reply):
    volume_id: str
    uuid: UUID | None
    approved: bool
