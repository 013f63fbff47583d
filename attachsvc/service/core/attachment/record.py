"""The durable record of one pair of volume and instance.

A record keeps apart what EC2 has done (`phase`) and what is still asked of it (`detach`, then
`attach`). So a refused request leaves the attachment as it was, and a PUT can queue behind a
detach that cannot be cancelled. Records are stored as JSON: a new field needs a default, and a
renamed one keeps its stored name through `store/sql/bodies.py`.
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from attachsvc.common.errors import Problem
from attachsvc.common.letters import Letter, letter_of
from attachsvc.service.core.calls import Action, Result

_ANSWERS_KEPT = 4


class Pair(NamedTuple):
    instance_id: str
    volume_id: str


class Phase(StrEnum):
    """How far the attachment has got in EC2."""

    APART = "apart"
    RESERVED = "reserved"  # it has a letter, and no call is under way
    ATTACHING = "attaching"
    ATTACHED = "attached"
    DETACHING = "detaching"


class Cause(StrEnum):
    """Why a detach is wanted."""

    ASKED = "asked"
    TAKEOVER = "takeover"
    STUCK = "stuck"
    STRAY = "stray"  # our own attach, landed after it was withdrawn


@dataclass(frozen=True, slots=True)
class AttachmentCall:
    """An AttachVolume or a DetachVolume. It has no `result` while it is on its way."""

    action: Action
    device: str
    sent_at: float
    force: bool = False
    card: int | None = None
    result: Result | None = None
    ended_at: float = 0


@dataclass(frozen=True, slots=True)
class Unanswered:
    """Calls that may still land."""

    action: Action
    device: str
    count: int
    until: float


@dataclass(frozen=True, slots=True)
class AttachRequest:
    """A pending attach: what the caller asked for and, from `number` on, how it has fared."""

    actor: str
    generation: str
    device: str | None = None
    takeover: bool = False
    shared: bool = False
    restore: bool = False
    group: str | None = None  # set for agents, who are confined to it
    number: int = 0
    at: float = 0
    queued_at: float = 0  # since when it has been unsent
    refused: tuple[Letter, ...] = ()  # EC2 said that these are in use
    stuck: tuple[Letter, ...] = ()  # it stayed attaching on these


@dataclass(frozen=True, slots=True)
class DetachRequest:
    """A pending detach: what was asked for and, from `number` on, how it has fared."""

    actor: str
    cause: Cause = Cause.ASKED
    reason: str | None = None
    generation: str | None = None
    override: bool = False  # an admin wants it even if it is reported mounted
    force: bool = False
    taker: str | None = None  # the instance that a takeover is for
    number: int = 0
    at: float = 0
    postponed_by: float = 0  # seconds since `at` that may have been a step of the clock
    down_since: float | None = None
    took_effect: bool = False
    withdraws: bool = False  # it was asked for while our attach was under way
    by_agent: bool = False  # only the instance's agent asks, so its rights are checked again

    @property
    def lapses(self) -> bool:
        """Whether it ends as expired if it stays unsent. What we have begun is always finished."""
        begun = self.took_effect or self.withdraws
        return self.cause in (Cause.ASKED, Cause.TAKEOVER) and not begun


@dataclass(frozen=True, slots=True)
class Answer:
    """How a request ended, kept for waiters who wake after the record has moved on."""

    number: int
    problem: Problem | None
    device: str | None
    generation: str | None


@dataclass(frozen=True, slots=True)
class CacheLabel:
    """What an agent needs to know of a pool's volume, to judge whether it is damaged."""

    unused: bool = False  # the service made it, and no instance has had it before
    seed: str | None = None  # the snapshot that it was made from
    disposable: bool = False  # its class has delete_after_idle, so a damaged one is replaced


@dataclass(frozen=True, slots=True)
class ClaimLabel:
    """The claim that an attachment is for, as the mapping shows it."""

    name: str
    set_value: str | None = None
    cache: CacheLabel | None = None


@dataclass(frozen=True, slots=True)
class Asked:
    """Who made a request, when and why."""

    actor: str
    at: float
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Placement:
    """How far the attachment has got in EC2, where it is, and what EC2 showed of it."""

    phase: Phase = Phase.APART
    device: str | None = None
    card: int | None = None
    generation: str | None = None
    shared: bool = False  # its holder asked to allow other holders
    has_other_holders: bool = False
    encrypted: bool | None = None
    delete_on_termination: bool | None = None
    nitro: bool = False


@dataclass(frozen=True, kw_only=True)
class Ownership:
    """Who made the attachment, and who may end it or have it back."""

    managed: bool = False  # a caller asked for it, though others may have attached it first
    made_by_our_call: bool = False
    # The database keeps its letter and its volume exclusive. What others attached is left out,
    # since it may break those rules.
    in_unique_indexes: bool = False
    agent_may_release: bool = False  # the instance's agent asked for it; see `belongs_to_agent`
    attached_for: Asked | None = None  # the request that made or adopted it
    claim: ClaimLabel | None = None
    revoked: bool = False
    abandoned: bool = False  # a restore replaced the volume while this attachment lasted


@dataclass(frozen=True, kw_only=True)
class Requests:
    """What callers still wait for, and what the last ones were told."""

    detach: DetachRequest | None = None
    attach: AttachRequest | None = None
    requests: int = 0  # how many there have been, which numbers the next
    asked: Asked | None = None  # the latest request, until others end the attachment
    answers: tuple[Answer, ...] = ()
    error: Problem | None = None
    takeover_error: str | None = None  # why the latest takeover from this instance failed
    waiting_for: str | None = None


@dataclass(frozen=True, kw_only=True)
class CallProgress:
    """Our latest call to EC2, and the earlier ones that may still take effect."""

    call: AttachmentCall | None = None
    landed: bool = False  # the call of this phase is known to have taken effect
    unanswered: tuple[Unanswered, ...] = ()
    phase_before_detach: Phase = Phase.ATTACHED
    conflicts: int = 0  # refusals in a row that no read has explained
    retry_at: float = 0
    uncertain: bool = False
    timed_from: float | None = None  # when the clock of attach_timeout or detach_timeout started


@dataclass(frozen=True, kw_only=True)
class ReadBounds:
    """The times that tell which reads of EC2 prove something. `evidence.py` has the rule."""

    attach_time: float | None = None  # by EC2's clock, so only ever compared with its like
    present_at: float | None = None  # by then the attachment surely existed
    settled_at: float = 0  # reads from then on show the last change that we saw finish
    fresh_after: float = 0  # only reads from then on were made for the present request


@dataclass(frozen=True)
class Record(ReadBounds, CallProgress, Requests, Ownership, Placement):
    """All five groups of fields, side by side, for one pair."""

    instance_id: str
    volume_id: str
    updated_at: float = field(default=0, kw_only=True)

    @property
    def pair(self) -> Pair:
        return Pair(self.instance_id, self.volume_id)

    @property
    def letter(self) -> Letter | None:
        return letter_of(self.device) if self.device else None

    @property
    def occupies_slot(self) -> bool:
        """Whether it takes up a letter and a slot, and appears in the mapping."""
        return self.phase is not Phase.APART

    @property
    def holds_volume(self) -> bool:
        """Whether EC2 has, or may have, given the volume to the instance."""
        return self.phase not in (Phase.APART, Phase.RESERVED)

    @property
    def leaving(self) -> bool:
        return self.detach is not None or self.phase is Phase.DETACHING

    @property
    def unfinished(self) -> bool:
        resting = self.phase in (Phase.APART, Phase.ATTACHED)
        return not resting or self.attach is not None or self.detach is not None

    @property
    def active(self) -> bool:
        """Whether the engine has something to do, if only to watch for a late attach."""
        watched = not self.occupies_slot and any(
            each.action is Action.ATTACH for each in self.unanswered
        )
        return self.unfinished or watched

    @property
    def live_claim(self) -> ClaimLabel | None:
        return self.claim if self.occupies_slot or self.attach else None

    @property
    def belongs_to_agent(self) -> bool:
        """Whether the instance's agent asked for this very attachment, and it has not ended."""
        lasting = self.attach is not None or (self.occupies_slot and self.managed)
        return self.agent_may_release and lasting

    @property
    def asked_for_state(self) -> Asked | None:
        """The request that led to `state`. None if the state is the work of others."""
        if self.attach:
            return self.asked
        if self.detach:
            return Asked(self.detach.actor, self.detach.at, self.detach.reason)
        if not self.occupies_slot:
            return self.asked
        if self.leaving or not self.managed:
            return None
        # 0.1.0 stored only the latest request, which is a refused one if there is an error.
        return self.attached_for or (None if self.error else self.asked)

    @property
    def is_revoked(self) -> bool:
        return self.revoked or (self.detach is not None and self.detach.override)

    @property
    def desired(self) -> str:
        if self.attach:
            return "attached"
        return "detached" if self.leaving or not self.occupies_slot else "attached"

    @property
    def state(self) -> str:
        if self.uncertain:
            return "uncertain"
        if self.leaving:
            return "detaching"
        if self.unfinished:
            return "attaching"
        if self.occupies_slot:
            return "attached"
        return "failed" if self.error else "detached"

    @property
    def current_generation(self) -> str | None:
        """The generation of this attachment, or of the next if this is ending or there is none."""
        if self.attach and (self.leaving or not self.occupies_slot):
            return self.attach.generation
        return self.generation

    def may_land(self, action: Action, now: float) -> dict[Letter | None, str]:
        """The devices, by letter, on which an unanswered call may still take effect."""
        return {
            letter_of(each.device): each.device
            for each in self.unanswered
            if each.action is action and each.until > now
        }

    def with_unanswered(self, call: AttachmentCall, watch_time: float) -> "Record":
        """The record with one more call that may land, for `watch_time` from its sending."""
        action, device, now = call.action, call.device, call.sent_at
        live = [each for each in self.unanswered if each.until > now]
        same = [each for each in live if _is_for(each, action, device)]
        count = 1 + sum(each.count for each in same)
        added = Unanswered(action, device, count, now + watch_time)
        return replace(self, unanswered=(*(each for each in live if each not in same), added))

    def accounted_for(self, action: Action, device: str) -> "Record":
        """The record with one unanswered call fewer, as it was answered or seen to land."""
        fewer = (
            replace(each, count=each.count - 1) if _is_for(each, action, device) else each
            for each in self.unanswered
        )
        return replace(self, unanswered=tuple(each for each in fewer if each.count))

    def entering(self, phase: Phase) -> "Record":
        """The record in a new phase, in which no call is outstanding and no timeout runs."""
        return replace(
            self,
            phase=phase,
            call=None,
            landed=False,
            uncertain=False,
            timed_from=None,
            in_unique_indexes=self.in_unique_indexes and phase is not Phase.APART,
            abandoned=self.abandoned and phase is not Phase.APART,
        )

    def answering(self, number: int, problem: Problem | None) -> "Record":
        """The record with the answer to a request, which has succeeded if there is no problem."""
        answer = Answer(number, problem, self.device, self.generation)
        return replace(self, answers=(*self.answers, answer)[-_ANSWERS_KEPT:], conflicts=0)

    def answer_to(self, number: int) -> Answer | None:
        return next((each for each in self.answers if each.number == number), None)

    def is_working_on(self, number: int) -> bool:
        return any(each and each.number == number for each in (self.attach, self.detach))


def _is_for(calls: Unanswered, action: Action, device: str) -> bool:
    return calls.action is action and letter_of(calls.device) == letter_of(device)
