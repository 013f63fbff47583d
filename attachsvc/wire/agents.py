"""What an agent reports and asks for."""

from datetime import datetime
from uuid import UUID

from pydantic import Field, StrictBool

from attachsvc.wire.common import Reply, Request, VolumeId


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


class Report(Reply):
    mounted: list[str]
    revision: int
    at: datetime


class FormatGrant(Reply):
    volume_id: str
    uuid: UUID | None
    approved: bool
