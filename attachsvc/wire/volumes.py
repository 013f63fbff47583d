"""A volume, and its story."""

from datetime import datetime

from pydantic import Field

from attachsvc.wire.attachments import Attachment
from attachsvc.wire.common import EXAMPLE_VOLUME, Reply
from attachsvc.wire.events import Event


class Volume(Reply):
    volume_id: str = Field(examples=[EXAMPLE_VOLUME])
    state: str = Field(examples=["in-use"], description="EC2's state of the volume itself.")
    zone: str = Field(examples=["us-east-1a"])
    multi_attach: bool
    encrypted: bool
    tags: dict[str, str]
    attachments: list[Attachment]
    observed_at: datetime


class ExplainedAttachment(Reply):
    attachment: Attachment
    asked_by: str | None
    asked_at: datetime | None
    reason: str | None
    instance_state: str | None
    ec2_state: str | None = Field(description="The attachment's state in EC2; null if absent.")
    reported_mounted: bool | None = Field(description="Null if the agent never reported.")
    reported_at: datetime | None


class Explanation(Reply):
    volume_id: str
    volume_state: str | None = Field(description="Null if EC2 does not know it or is unread.")
    observed_at: datetime | None = Field(description="When EC2 showed what is told here.")
    ec2_problem: str | None = Field(description="Why EC2 could not be read just now.")
    attachments: list[ExplainedAttachment]
    events: list[Event] = Field(description="The most recent, oldest first.")
    advice: str
    next_command: str | None
