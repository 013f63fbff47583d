"""The simulator's values. A change to an instance or a volume makes a new version of it."""

import re
from dataclasses import dataclass, field

ZONE = "us-east-1a"
DEFAULT_KEY = "arn:aws:kms:us-east-1:123456789012:key/default"
SPOT_STOP = "Server.SpotInstanceShutdown"  # whether it hibernated or not
GUEST_STOP = "Client.InstanceInitiatedShutdown"
STATE_CODES = {
    "pending": 0,
    "running": 16,
    "shutting-down": 32,
    "terminated": 48,
    "stopping": 64,
    "stopped": 80,
}


@dataclass(frozen=True, slots=True)
class InstanceType:
    name: str
    limit: int  # as published; the root counts
    limit_type: str = "dedicated"
    hypervisor: str | None = "nitro"  # None on bare metal
    cards: int = 1
    true_limit: int | None = None


SHARED = "m5.large"
DEDICATED = "m7i.large"
MULTI_CARD = "r8gb.48xlarge"
XEN = "m4.large"
OVERSTATED = "i3.metal"
TYPES = (
    InstanceType(SHARED, 27, "shared"),
    InstanceType(DEDICATED, 32),
    InstanceType(MULTI_CARD, 128, cards=2),
    InstanceType(XEN, 40, hypervisor="xen"),
    InstanceType(OVERSTATED, 31, "shared", hypervisor=None, true_limit=23),
)


@dataclass(frozen=True, slots=True)
class Attachment:
    volume: str
    instance: str | None  # None, like the device, for an AWS-managed resource
    device: str | None
    state: str
    attach_time: float
    card: int | None
    by: str  # "arrangement", "hand" or "call"
    serial: int  # the same in every state of one attachment
    delete_on_termination: bool = False


@dataclass(slots=True)
class Instance:
    id: str
    zone: str
    state: str
    root: str | None
    tags: dict
    type: str
    windows: bool
    interfaces: int
    hibernated: bool  # the truth, which EC2 shows only if a user asked for it
    can_hibernate: bool = False
    stop_code: str | None = None  # None if a user asked
    attachments: tuple = ()
    xml: bytes | None = field(default=None, init=False, repr=False, compare=False)


@dataclass(slots=True)
class Volume:
    id: str
    zone: str
    state: str  # "available" also while attached; see `status`
    tags: dict
    multi_attach: bool
    encrypted: bool
    snapshot: str | None
    created_at: float
    size: int = 8  # GiB
    type: str = "gp3"
    iops: int | None = 3000
    throughput: int | None = 125
    kms_key: str | None = None
    trim_on_attach: str | None = None
    standby_zone: str | None = None  # of a Multi-AZ volume
    outpost: str | None = None
    attachments: tuple = ()
    lingering: tuple = ()  # attachments that are gone, but still listed as `detached`
    xml: bytes | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def status(self):
        return "in-use" if self.attachments else self.state


@dataclass(frozen=True, slots=True)
class Snapshot:
    id: str
    volume: str
    size: int
    encrypted: bool
    tags: dict
    started_at: float
    state: str = "pending"
    own: bool = True
    archived: bool = False
    kms_key: str | None = None


@dataclass(frozen=True, slots=True)
class Modification:
    """The latest of a volume."""

    id: str  # mod-VOLUME
    volume: str
    state: str
    started_at: float
    lately: tuple  # when this and the others of the last 24 hours started
    size: int
    type: str
    iops: int | None
    throughput: int | None


@dataclass(slots=True)
class Call:
    action: str
    params: dict
    at: float  # when it reached EC2, or would have
    request_id: str
    outcome: str | None = None  # "ok", an error code, "lost", or "pending" until it lands
    fault: str | None = None
    took_effect: bool = False  # it started or forced a transition
    made: tuple = ()  # the ids of the volume or the snapshots that it created
    landed_at: float | None = None
    shown_at: float | None = None  # the moment that a read showed
    answered: bool = False  # the reply told the outcome


@dataclass(frozen=True, slots=True)
class Transition:
    kind: str  # "attach" or "detach"
    volume: str
    instance: str
    began: float
    ended: float

    @property
    def seconds(self):
        return self.ended - self.began


@dataclass(frozen=True, slots=True)
class Violation:
    """A call that no careful client makes, whatever EC2 answered."""

    # root_detach, detach_without_instance, second_spelling, illegal_device, strangers_snapshots
    # or malformed
    kind: str
    call: Call
    other: Attachment | None = None  # what had the letter; a lagging read may have hidden it


class Refusal(Exception):
    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code, self.message = code, message


# Deliberately not the service's parser, whose mistakes it is here to catch.
_NAME = re.compile(r"(?:/dev/)?(?:sd|xvd|vd)?([a-z]+)[0-9]*")


def letter(device):
    match = _NAME.fullmatch(device)
    return match[1] if match else device
