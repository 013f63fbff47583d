"""The bodies of the HTTP API, shared by the service and the client.

Requests refuse unknown fields. Replies ignore them, and their states, kinds and codes are plain
strings, so that an older client keeps working against a newer service.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Generic, TypeVar
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, StringConstraints

from attachsvc.core.errors import Code, Error
from attachsvc.core.ids import parse_instance_id, parse_volume_id

MAX_BODY_BYTES = 64 * 1024
MAX_WAIT = 300
DEFAULT_WAIT = 50
MAX_PAGE = 1000
STATES = ("attaching", "attached", "detaching", "uncertain", "detached", "failed")
CLAIM_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"
PRINTABLE = r"^[^\x00-\x1f\x7f-\x9f]*$"

# Every other code is 409: a final refusal, which no proxy retries.
_STATUS = {
    Code.UNAUTHENTICATED: 401,
    Code.FORBIDDEN: 403,
    Code.INSTANCE_NOT_FOUND: 404,
    Code.VOLUME_NOT_FOUND: 404,
    Code.ATTACHMENT_NOT_FOUND: 404,
    Code.DEVICE_NOT_FOUND: 404,
    Code.ROUTE_NOT_FOUND: 404,
    Code.METHOD_NOT_ALLOWED: 405,
    Code.TOO_LARGE: 413,
    Code.INVALID_REQUEST: 422,
    Code.TOO_MANY_REQUESTS: 429,
    Code.INTERNAL_ERROR: 500,
    Code.UNAVAILABLE: 503,
}


def status_of(code: str) -> int:
    return _STATUS.get(Code(code), 409)


_INSTANCE = "i-0123456789abcdef0"
_VOLUME = "vol-0123456789abcdef0"


def _validator(parse: Callable[[str], str]) -> AfterValidator:
    def validate(text: str) -> str:
        try:
            return parse(text)
        except Error as error:
            raise ValueError(error.detail) from None

    return AfterValidator(validate)


def _id_schema(prefix: str) -> dict[str, str]:
    return {"pattern": f"^{prefix}-([0-9a-f]{{8}}|[0-9a-f]{{17}})$"}


VolumeId = Annotated[
    str,
    _validator(parse_volume_id),
    Field(examples=[_VOLUME], json_schema_extra={**_id_schema("vol")}),
]
InstanceId = Annotated[
    str,
    _validator(parse_instance_id),
    Field(examples=[_INSTANCE], json_schema_extra={**_id_schema("i")}),
]
Reason = Annotated[str, StringConstraints(strip_whitespace=True, max_length=500, pattern=PRINTABLE)]
_TagKey = Annotated[str, StringConstraints(min_length=1, max_length=128, pattern=PRINTABLE)]
_TagValue = Annotated[str, StringConstraints(max_length=256, pattern=PRINTABLE)]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class _Reply(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class AttachRequest(_Request):
    device: str | None = Field(
        None, max_length=32, examples=["/dev/sdf"], description="Default: the service chooses."
    )
    takeover: StrictBool = Field(False, description="Take it from a holder that is down.")
    shared: StrictBool = Field(False, description="Allow other holders of a Multi-Attach volume.")
    restore: StrictBool = Field(False, description="Lift a revocation. For admins.")


class ClaimRequest(_Request):
    tags: dict[_TagKey, _TagValue] = Field(
        min_length=1, max_length=50, examples=[{"role": "pg-primary"}], description="Literal."
    )
    takeover: StrictBool = Field(False, description="Take one from a holder that is down.")
    unique: StrictBool = Field(False, description="Refuse if several volumes have these tags.")
    prefer: VolumeId | None = Field(
        None, description="The volume that this claim had. It is chosen if it can be had."
    )


class ReportRequest(_Request):
    mounted: list[VolumeId] = Field(
        max_length=256, description="What is mounted, about to be, or not yet proven free."
    )
    revision: int | None = Field(
        None, ge=0, le=2**53, strict=True, description="From the last reply. 0 before the first."
    )
    filesystems: list[VolumeId] = Field(
        [], max_length=256, description="The volumes on which a filesystem was seen."
    )


class FormatRequest(_Request):
    uuid: UUID | None = Field(None, description="The filesystem's UUID. Needed unless approving.")
    approve: StrictBool = Field(
        False, description="An admin's word that this encrypted volume is blank, not damaged."
    )


class LoginRequest(_Request):
    """The four values of a signed STS GetCallerIdentity that only its signer can know."""

    credential: str = Field(max_length=256, description="KEY_ID/DATE/REGION/sts/aws4_request")
    date: str = Field(max_length=16, examples=["20260101T000000Z"])
    session_token: str = Field(max_length=8192, repr=False)
    signature: str = Field(max_length=64, repr=False)


class PauseRequest(_Request):
    reason: Reason = Field("", examples=["observing only"])


class Problem(_Reply):
    """An RFC 9457 problem."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(examples=["volume_in_use"])
    detail: str = Field(examples=[f"{_VOLUME} is attached to {_INSTANCE}; detach it there first"])
    retryable: bool
    holder: str | None = None
    aws_code: str | None = None
    aws_request_id: str | None = None


class Attachment(_Reply):
    instance_id: str = Field(examples=[_INSTANCE])
    volume_id: str = Field(examples=[_VOLUME])
    letter: str | None = Field(examples=["ba"])
    device: str | None = Field(examples=["/dev/xvdba"], description="In EC2's own spelling.")
    by_id_path: str | None = Field(description="Null off Nitro.")
    desired: str = Field(examples=["attached"], description="attached or detached.")
    state: str = Field(
        examples=["attached"],
        description="attaching, attached, detaching, uncertain, detached or failed.",
    )
    waiting_for: str | None = Field(description="Why it is unfinished. Null once it is finished.")
    error: Problem | None = Field(description="Why the last request failed.")
    managed: bool = Field(description="False for what others attached.")
    generation: str | None = Field(examples=["k3v9x2m7q1zc"], description="New with each attach.")
    shared: bool = Field(False, description="Other instances may hold it too.")
    encrypted: bool | None = None
    claim: str | None = None
    revoked: bool = False
    updated_at: datetime

    @property
    def finished(self) -> bool:
        return self.waiting_for is None


class Mapping(_Reply):
    instance_id: str = Field(examples=[_INSTANCE])
    instance_state: str = Field(examples=["running"])
    instance_type: str = Field(examples=["m5.large"])
    zone: str = Field(examples=["us-east-1a"])
    root_device: str | None = Field(examples=["/dev/xvda"])
    root_letter: str | None = Field(
        examples=["a"], description="The root's entry has it, however its device is spelled."
    )
    tags: dict[str, str]
    free_slots: int | None = Field(description="How many more volumes fit, if that is known.")
    devices: list[Attachment]
    observed_at: datetime
    stale: bool = Field(description="Three reconciliations were missed, or the database is away.")


class Volume(_Reply):
    volume_id: str = Field(examples=[_VOLUME])
    state: str = Field(examples=["in-use"], description="EC2's state of the volume itself.")
    zone: str = Field(examples=["us-east-1a"])
    multi_attach: bool
    encrypted: bool
    tags: dict[str, str]
    attachments: list[Attachment]
    observed_at: datetime


class Event(_Reply):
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


T = TypeVar("T")


class Page(_Reply, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Pass it as `cursor` for the next page.")


class Drift(_Reply):
    instance_id: str
    volume_id: str
    device: str | None
    detail: str


class Reconciliation(_Reply):
    instances: int = Field(description="How many were read.")
    drift: list[Drift]


class ReportReply(_Reply):
    revision: int
    mountable: list[str] = Field(description="Those attached here with no detach pending.")


class Report(_Reply):
    mounted: list[str]
    revision: int
    at: datetime


class FormatGrant(_Reply):
    volume_id: str
    uuid: UUID | None
    approved: bool


class Login(_Reply):
    token: str = Field(repr=False)
    instance_id: str
    expires_at: datetime


class QuarantinedLetter(_Reply):
    instance_id: str
    letter: str
    reason: str
    at: datetime


class Pause(_Reply):
    paused: bool
    actor: str | None = None
    reason: str | None = None
    at: datetime | None = None


class Probe(_Reply):
    ok: bool = True


class Status(_Reply):
    version: str
    region: str
    pause: Pause
    instances: int
    attachments: dict[str, int] = Field(description="How many the service has in each state.")
    unfinished: list[Attachment] = Field(description="Uncertain first, then oldest; 100 at most.")
    quarantined_letters: int
    silent_agents: int = Field(description="Running instances with mounts and no recent report.")
    swept_at: datetime | None = Field(description="When the last complete sweep began.")
    ec2_problem: str | None = Field(description="Why the latest read of EC2 failed, if it did.")


class ExplainedAttachment(_Reply):
    attachment: Attachment
    asked_by: str | None
    asked_at: datetime | None
    reason: str | None
    instance_state: str | None
    ec2_state: str | None = Field(description="The attachment's state in EC2; null if absent.")
    reported_mounted: bool | None = Field(description="Null if the agent never reported.")
    reported_at: datetime | None


class Explanation(_Reply):
    volume_id: str
    volume_state: str | None = Field(description="Null if EC2 does not know it or is unread.")
    observed_at: datetime | None = Field(description="When EC2 showed what is told here.")
    ec2_problem: str | None = Field(description="Why EC2 could not be read just now.")
    attachments: list[ExplainedAttachment]
    events: list[Event] = Field(description="The most recent, oldest first.")
    advice: str
    next_command: str | None
