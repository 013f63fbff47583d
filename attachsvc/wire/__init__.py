"""The bodies of the HTTP API, shared by the service and the client.

Requests refuse unknown fields. Replies ignore them, and their states, kinds and codes are plain
strings, so that an older client keeps working against a newer service.
"""

from attachsvc.wire.access import Login, LoginRequest
from attachsvc.wire.agents import FormatGrant, FormatRequest, Report, ReportReply, ReportRequest
from attachsvc.wire.attachments import (
    CLAIM_STATES,
    Attachment,
    AttachRequest,
    Claim,
    ClaimRequest,
    DamageRequest,
    Mapping,
)
from attachsvc.wire.classes import BlockedGrowth, ClassUsage, KeptVolume
from attachsvc.wire.common import (
    CLAIM_NAME,
    DEFAULT_WAIT,
    MAX_BODY_BYTES,
    MAX_PAGE,
    MAX_WAIT,
    PRINTABLE,
    STATES,
    InstanceId,
    Page,
    Problem,
    Reason,
    SnapshotId,
    VolumeId,
    status_of,
)
from attachsvc.wire.events import Event
from attachsvc.wire.fleet import (
    Drift,
    Named,
    Pause,
    PauseRequest,
    Probe,
    QuarantinedLetter,
    Reconciliation,
    Status,
)
from attachsvc.wire.jobs import (
    JOB_ID,
    ChangeVolumeRequest,
    CreateVolumeRequest,
    Forgotten,
    Job,
    MoveVolumeRequest,
    Snapshot,
    SnapshotRequest,
)
from attachsvc.wire.mounts import MOUNT_STATES, HeldDisk, Mount, ReportedMount, SilentAgent
from attachsvc.wire.tokens import TOKEN_NAME, NewToken, Token, TokenRequest
from attachsvc.wire.volumes import VOLUME_STATES, ExplainedAttachment, Explanation, SetAside, Volume

__all__ = [
    "CLAIM_NAME",
    "CLAIM_STATES",
    "DEFAULT_WAIT",
    "JOB_ID",
    "MAX_BODY_BYTES",
    "MAX_PAGE",
    "MAX_WAIT",
    "MOUNT_STATES",
    "PRINTABLE",
    "STATES",
    "TOKEN_NAME",
    "VOLUME_STATES",
    "AttachRequest",
    "Attachment",
    "BlockedGrowth",
    "ChangeVolumeRequest",
    "Claim",
    "ClaimRequest",
    "ClassUsage",
    "CreateVolumeRequest",
    "DamageRequest",
    "Drift",
    "Event",
    "ExplainedAttachment",
    "Explanation",
    "Forgotten",
    "FormatGrant",
    "FormatRequest",
    "HeldDisk",
    "InstanceId",
    "Job",
    "KeptVolume",
    "Login",
    "LoginRequest",
    "Mapping",
    "Mount",
    "MoveVolumeRequest",
    "Named",
    "NewToken",
    "Page",
    "Pause",
    "PauseRequest",
    "Probe",
    "Problem",
    "QuarantinedLetter",
    "Reason",
    "Reconciliation",
    "Report",
    "ReportReply",
    "ReportRequest",
    "ReportedMount",
    "SetAside",
    "SilentAgent",
    "Snapshot",
    "SnapshotId",
    "SnapshotRequest",
    "Status",
    "Token",
    "TokenRequest",
    "Volume",
    "VolumeId",
    "status_of",
]
