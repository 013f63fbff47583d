"""The durable record of one job. It is stored as JSON, so a new field needs a default."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from attachsvc.core.attachment.record import AttachRequest, Claim
from attachsvc.core.calls import Action, ModifyVolume, Result, VolumeSpec
from attachsvc.core.errors import Problem
from attachsvc.core.observation import CLASS_TAG


class JobKind(StrEnum):
    CREATE = "create"
    CHANGE = "change"
    SNAPSHOT = "snapshot"
    RESTORE = "restore"
    MOVE = "move"
    DELETE = "delete"
    DELETE_SNAPSHOT = "delete_snapshot"


class JobState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


class ClassRule(StrEnum):
    """The key of a class that started a job, where no caller did."""

    GROW = "grow_at"
    IDLE = "delete_after_idle"
    REPLACED = "delete_replaced_after"


@dataclass(frozen=True, slots=True)
class Attempt:
    """The latest call for the task in hand. It has no `result` while it is on its way."""

    action: Action
    sent_at: float
    result: Result | None = None
    ended_at: float = 0
    may_land_until: float = 0  # of this call or an earlier one for the task, if one got no answer
    conflicts: int = 0
    unanswered: int = 0


@dataclass(frozen=True, slots=True)
class Capture:
    """Snapshots to be taken at one moment, by one call."""

    volume_ids: tuple[str, ...]
    snapshot_ids: tuple[str, ...] = ()
    taken_at: float = 0


@dataclass(frozen=True, slots=True)
class Creation:
    spec: VolumeSpec
    client_token: str
    replaces: str | None = None
    volume_id: str | None = None
    exists_at: float = 0  # by then the volume surely existed
    ready: bool = False

    @property
    def class_name(self) -> str | None:
        return self.spec.tags.get(CLASS_TAG)


@dataclass(frozen=True, slots=True)
class Claimant:
    """The claim that started the job, and that gets its volume in the write that ends it."""

    instance_id: str
    claim: Claim
    request: AttachRequest
    # For a unique claim: the tags that must still match no volume when one is created, the zone
    # that alone counts if it is per_zone, and when that was last searched for.
    unique_tags: dict[str, str] | None = None
    unique_zone: str | None = None
    searched_at: float = 0
    no_rivals: tuple[str, ...] = ()  # they had the tags then and did not count: replaced ones, say
    memory_key: str | None = None  # under which the service remembers the claim's volume
    withdrawn: bool = False


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    kind: JobKind
    actor: str
    created_at: float
    reason: str | None = None
    rule: ClassRule | None = None
    claimant: Claimant | None = None
    group: str = ""  # among whose work it takes its turns
    request_digest: str | None = None  # tells a repeat under one Idempotency-Key from a mistake

    # What is to be done. The volume that the caller named comes first.
    volume_ids: tuple[str, ...] = ()
    captures: tuple[Capture, ...] = ()
    snapshot_tags: dict[str, str] | None = None
    creations: tuple[Creation, ...] = ()
    modification: ModifyVolume | None = None
    snapshots_to_delete: tuple[str, ...] = ()

    # How far it has got.
    state: JobState = JobState.RUNNING
    waiting_for: str | None = None
    error: Problem | None = None  # while it is still running, it is undoing what it had done
    attempt: Attempt | None = None
    has_called: bool = False
    evicted: tuple[str, ...] = ()  # the volumes whose takeover it has asked for
    free_since: float | None = None  # every read from then on has shown its volumes detached
    snapshots_completed: bool = False
    earlier_modification_at: float | None = None  # by EC2's clock
    dealt_with: tuple[str, ...] = ()  # the volumes and snapshots that it has no more to delete
    # What `resuming.py` found, if the database may have been put back while the job was running.
    resumed_at: float = 0
    outdated_snapshot_ids: tuple[str, ...] = ()
    copies_may_be_live: bool = False
    fresh_after: float = 0  # only reads from then on count
    updated_at: float = 0

    @property
    def running(self) -> bool:
        return self.state is JobState.RUNNING

    @property
    def replaces(self) -> bool:
        return self.kind in (JobKind.RESTORE, JobKind.MOVE)

    @property
    def needs_detached(self) -> bool:
        return self.replaces or self.kind is JobKind.DELETE

    @property
    def new_volume_ids(self) -> tuple[str, ...]:
        return tuple(each.volume_id for each in self.creations if each.volume_id)

    @property
    def snapshot_ids(self) -> tuple[str, ...]:
        return tuple(id for each in self.captures for id in each.snapshot_ids)

    @property
    def all_volume_ids(self) -> tuple[str, ...]:
        return self.volume_ids + self.new_volume_ids

    @property
    def holds_volumes(self) -> bool:
        """No other job may have them. A snapshot's content is fixed once it is taken."""
        taken = self.kind is JobKind.SNAPSHOT and bool(self.snapshot_ids)
        return self.running and not taken

    @property
    def bars_attaching(self) -> bool:
        return self.running and (self.needs_detached or self.kind is JobKind.CREATE)

    @property
    def places_needed(self) -> Counter[str]:
        """In each class, for the volumes that it has yet to learn the ids of."""
        names = (each.class_name for each in self.creations if each.volume_id is None)
        return Counter(filter(None, names))

    @property
    def reserves_places(self) -> bool:
        return self.running and self.has_called and bool(self.places_needed)
