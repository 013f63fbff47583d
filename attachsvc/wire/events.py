"""The history of what was asked, done and noticed."""

from datetime import datetime

from pydantic import Field

from attachsvc.common.events import Kind
from attachsvc.wire.common import Reply


class Event(Reply):
    id: int = Field(description="Grows with time. It is also the cursor for what came after.")
    at: datetime
    # Not an enum, since a generated client would then refuse the kinds of a later release.
    kind: str = Field(
        examples=["attached"], description=f"{', '.join(Kind)}, or one that a later release adds."
    )
    actor: str = Field(examples=["on-call"], description="The token's name, or attachsvc.")
    instance_id: str | None
    volume_id: str | None
    device: str | None
    state: str | None = Field(
        None, examples=["attached"], description="The attachment's, after the event."
    )
    detail: str
    reason: str | None = Field(description="The reason that the caller gave.")
    code: str | None = Field(description="The error code of a refusal or a failure.")
    aws_request_id: str | None
