"""Creating, changing, moving, snapshotting and deleting volumes, and the jobs that do it."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import ConfigDict, Field, StringConstraints, model_validator

from attachsvc.common.sizes import MOST_GIB
from attachsvc.common.volume_types import VOLUME_TYPE
from attachsvc.wire.common import (
    EXAMPLE_VOLUME,
    ClassName,
    Problem,
    Reason,
    Reply,
    Request,
    SnapshotId,
    TagKey,
    TagValue,
    VolumeId,
)

JOB_ID = r"^job-[0-9a-f]{17}$"

Zone = Annotated[
    str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9-]{0,62}$"), Field(examples=["us-east-1a"])
]
_Gib = Annotated[int, Field(ge=1, le=MOST_GIB, strict=True)]
_Speed = Annotated[int, Field(ge=1, le=10**7, strict=True)]


class CreateVolumeRequest(Request):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    class_name: ClassName | None = Field(None, alias="class")
    zone: Zone | None = Field(None, description="Needed, unless it replaces a volume.")
    tags: dict[TagKey, TagValue] = Field({}, max_length=50)
    size_gib: _Gib | None = Field(None, description="Default: the class's, or the snapshot's.")
    snapshot_id: SnapshotId | None = None
    replaces: VolumeId | None = Field(
        None, description="Restore the snapshot in this detached volume's place. For admins."
    )
    reason: Reason = ""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.replaces and not self.snapshot_id:
            raise ValueError("replaces needs a snapshot_id: a blank volume never replaces another")
        if self.replaces and self.class_name:
            raise ValueError("a volume that replaces another has that one's class")
        if not (self.replaces or self.zone):
            raise ValueError("give the zone to create the volume in")
        return self


class ChangeVolumeRequest(Request):
    size_gib: _Gib | None = Field(None, description="A volume cannot shrink.")
    type: str | None = Field(None, pattern=VOLUME_TYPE, examples=["gp3"])
    iops: _Speed | None = None
    throughput: _Speed | None = Field(None, description="In MiB/s.")
    reason: Reason = ""

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not (self.size_gib or self.type or self.iops or self.throughput):
            raise ValueError("give size_gib, type, iops or throughput")
        return self


class MoveVolumeRequest(Request):
    zone: Zone
    reason: Reason = ""


class SnapshotRequest(Request):
    volume_ids: list[VolumeId] = Field(
        min_length=1, max_length=128, description="Several must be attached to one instance."
    )
    tags: dict[TagKey, TagValue] = Field({}, max_length=49)
    reason: Reason = ""


class Job(Reply):
    id: str = Field(examples=["job-0123456789abcdef0"])
    kind: str = Field(
        examples=["create"],
        description="create, change, snapshot, restore, move, delete or delete_snapshot.",
    )
    state: str = Field(examples=["done"], description="running, done or failed.")
    waiting_for: str | None = Field(description="Why it is still running. Null once it has ended.")
    error: Problem | None = Field(description="Why it failed.")
    volume_id: str | None = Field(
        examples=[EXAMPLE_VOLUME],
        description="The new volume if it makes one, once that is known. Else the one it is about.",
    )
    volume_ids: list[str] = Field(description="The existing volumes that it is about.")
    replacements: dict[str, str] = Field(description="Each replaced volume, with its successor.")
    snapshot_ids: list[str] = Field(description="Those that it took, or that it deletes.")
    actor: str = Field(examples=["on-call"], description="The token's name, or attachsvc.")
    reason: str | None
    instance_id: str | None = Field(description="The instance whose claim started it, if one did.")
    created_at: datetime
    updated_at: datetime

    @property
    def finished(self) -> bool:
        return self.state != "running"


class Snapshot(Reply):
    snapshot_id: str = Field(examples=["snap-0123456789abcdef0"])
    volume_id: str = Field(examples=[EXAMPLE_VOLUME])
    state: str = Field(examples=["completed"], description="pending, completed or error.")
    progress: int = Field(description="In percent.")
    size_gib: int = Field(description="Of its volume.")
    started_at: datetime
    tags: dict[str, str]
    ours: bool = Field(description="This service has a record of having taken it.")


class Forgotten(Reply):
    volume_id: str
    was_remembered: bool = Field(description="A claim had it, and would have missed it.")
