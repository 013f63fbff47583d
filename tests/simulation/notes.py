"""What the people and programs in a story did and were told. The checks read these, and EC2."""

import math
from dataclasses import dataclass, field

from attachsvc.common.errors import Code, Error


@dataclass(eq=False)
class Request:
    kind: str  # attach, claim or detach
    instance: str
    volume: str | None  # a claim's, once the service has named it
    options: dict
    by_agent: bool
    began: float
    ended: float = math.inf  # when the reply came, or the connection closed
    reply: object = None  # an attachment or an Error; None if the replica died
    closed: float = math.inf  # by then the service had said that it was over
    end: object = None  # what GET showed then, if the reply had left it open
    last_volume: str | None = None  # the one that a claim had by then
    entry: object = None  # what the same replica's mapping said right after a finished reply
    entry_at: float | None = None

    @property
    def succeeded(self):
        return getattr(self.reply, "finished", False)

    @property
    def got_its_volume(self):
        """The caller was told that it is attached.

        Without a reply the request may not have been stored, and a GET tells of an earlier one.
        """
        told = self.end or self.reply
        return not self.unanswered and getattr(told, "state", None) == "attached"

    @property
    def refused(self):
        return isinstance(self.reply, Error)

    @property
    def accepted(self):
        """The reply was a 202."""
        return self.reply is not None and not (self.refused or self.succeeded)

    @property
    def unanswered(self):
        """The service may or may not have stored it."""
        return self.reply is None or (self.refused and self.reply.code == Code.UNAVAILABLE)

    @property
    def overrides(self):
        return bool(self.options.get("force") or self.options.get("override"))

    def open_during(self, start, end):
        return self.began <= end and self.closed >= start

    def __repr__(self):
        who = "the agent's " if self.by_agent else ""
        return f"{who}{self.kind} {self.volume} {self.instance} {self.options}"


@dataclass
class Report:
    instance: str
    mounted: list
    filesystems: list
    began: float
    ended: float = math.inf
    stored: bool = False  # for sure. Without a reply it may have been.


@dataclass
class Mount:
    instance: str
    volume: str
    serial: int
    began: float
    ended: float = math.inf


@dataclass
class Format:
    """An agent's request for a volume's one format, or an admin's word that it is blank."""

    instance: str
    volume: str
    uuid: str | None  # None for the admin's word
    began: float
    ended: float = math.inf
    reply: object = None

    @property
    def granted(self):
        return self.reply is not None and not isinstance(self.reply, Error)


@dataclass
class TokenUse:
    token: str
    began: float
    ended: float
    accepted: bool


@dataclass
class ByHand:
    """A change to a pair that someone made in EC2 directly."""

    action: str  # AttachVolume, DetachVolume or TerminateInstances
    volume: str
    instance: str
    device: str | None
    at: float


@dataclass
class Trouble:
    """A time in which the service itself could not work as usual."""

    kind: str  # restart, stop, freeze, database, pause or outage
    began: float
    ended: float = math.inf


@dataclass
class Notes:
    requests: list = field(default_factory=list)
    reports: list = field(default_factory=list)
    mounts: list = field(default_factory=list)
    formats: list = field(default_factory=list)
    token_uses: list = field(default_factory=list)
    issued_at: dict = field(default_factory=dict)  # by token
    revoked_at: dict = field(default_factory=dict)  # by token
    by_hand: list = field(default_factory=list)
    troubles: list = field(default_factory=list)
    clock_steps: list = field(default_factory=list)  # (when, by how many seconds)
    reboots: list = field(default_factory=list)  # when
    events: list = field(default_factory=list)  # (true time, event); only for the narration
