"""The history of what was asked, done and noticed."""

from datetime import datetime

from pydantic import Field

from attachsvc.wire.common import Reply


class Event(Reply):
    id: int = Field(description="Grows with time. It is also the cursor for what came after.")
    at: datetime
    kind: str = Field(examples=["attached"])
    actor: str = Field(examples=["on-call"], description="The token's name, or attachsvc.")
    instance_id: str | None
    volume_id: str | None
    device: str | None
    detail: str
    reason: str | None = Field(description="The reason that the caller gave.")
    code: str | None = Field(description="The error code of a refusal or a failure.")
    aws_request_id: str | None
