"""The durable record of one job. It is stored as JSON, so a new field needs a default."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from attachsvc.common.errors import Code, Problem
from attachsvc.common.tags import CLASS_TAG
from attachsvc.service.core.calls import Action, ModifyVolume, Result, VolumeSpec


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
    put_off_since: float = 0  # when EC2 first said "not now"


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
    token_sent_at: float = 0  # when the call that made it went out, if that is known
    alive_at: float = 0  # when EC2 last vouched for the volume, although no read showed it
    ready: bool = False
    earlier_copy: str | None = None  # the volume to snapshot for it, if not the one it replaces

    @property
    def source_id(self) -> str:
        """The volume whose snapshot it starts from, if its job takes one."""
        return self.earlier_copy or self.replaces or ""

    @property
    def class_name(self) -> str | None:
        return self.spec.tags.get(CLASS_TAG)


@dataclass(frozen=True, slots=True)
class JobClaim:
    """The claim that started the job, and that gets its volume once it is done."""

    instance_id: str
    name: str


class _Tagged(Protocol):
    @property
    def zone(self) -> str: ...
    @property
    def tags(self) -> Mapping[str, str]: ...


@dataclass(frozen=True, slots=True)
class Rivals:
    """The volumes that must not exist when a job creates a dataset's, as it would be their twin."""

    tags: dict[str, str]
    zone: str | None = None  # only those in it count
    searched_at: float = 0  # when its claim found none
    excepted: tuple[str, ...] = ()  # they had the tags then and did not count: replaced ones, say

    def include(self, volume: _Tagged) -> bool:
        return self.zone in (None, volume.zone) and self.tags.items() <= volume.tags.items()


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    kind: JobKind
    actor: str
    created_at: float
    reason: str | None = None
    rule: ClassRule | None = None
    claim: JobClaim | None = None
    group: str = ""  # among whose work it takes its turns
    request_digest: str | None = None  # tells a repeat under one Idempotency-Key from a mistake

    # What is to be done. The volume that the caller named comes first.
    volume_ids: tuple[str, ...] = ()
    captures: tuple[Capture, ...] = ()
    snapshot_tags: dict[str, str] | None = None
    creations: tuple[Creation, ...] = ()
    rivals: Rivals | None = None
    modification: ModifyVolume | None = None
    snapshots_to_delete: tuple[str, ...] = ()
    abandons: bool = False  # it replaces its volumes without waiting for them to be detached
    holder_ids: tuple[str, ...] = ()  # the instances that had those, whose agents were silent
    after_job_ids: tuple[str, ...] = ()  # it has ended these, and begins once they have wound up

    # How far it has got.
    state: JobState = JobState.RUNNING
    waiting_for: str | None = None
    error: Problem | None = None  # while it is still running, it is undoing what it had done
    ended_by: str | None = None  # the restore to which it has had to leave its volumes
    kept_snapshot_ids: tuple[str, ...] = ()  # its own that were known to be complete by then
    attempt: Attempt | None = None
    has_called: bool = False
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
    def detached_ids(self) -> tuple[str, ...]:
        """The volumes that no instance may have for as long as it goes on."""
        own = self.volume_ids if self.needs_detached and not self.abandons else ()
        return own + self.earlier_copy_ids

    @property
    def earlier_copy_ids(self) -> tuple[str, ...]:
        return tuple(each.earlier_copy for each in self.creations if each.earlier_copy)

    @property
    def gives_way(self) -> bool:
        """Whether a restore ends it. Nobody asked for it, and it may be stuck in a lost zone."""
        return self.rule is ClassRule.GROW or (self.kind is JobKind.MOVE and self.claim is not None)

    @property
    def called_off(self) -> bool:
        """Whether it was cancelled, or ended by a restore."""
        return bool(self.ended_by or (self.error and self.error.code == Code.CANCELLED))

    @property
    def undoes(self) -> bool:
        """Whether it deletes what it has made, if it fails."""
        return self.replaces or (self.kind is JobKind.CREATE and self.called_off)

    @property
    def new_volume_ids(self) -> tuple[str, ...]:
        return tuple(each.volume_id for each in self.creations if each.volume_id)

    @property
    def snapshot_ids(self) -> tuple[str, ...]:
        return tuple(id for each in self.captures for id in each.snapshot_ids)

    @property
    def doomed_snapshot_ids(self) -> set[str]:
        """Those of its own that it may be about to delete, because it is failing."""
        is_undoing = self.running and self.error and self.undoes
        return set(self.snapshot_ids) - set(self.kept_snapshot_ids) if is_undoing else set()

    @property
    def all_volume_ids(self) -> tuple[str, ...]:
        return self.volume_ids + self.new_volume_ids

    @property
    def holds_volumes(self) -> bool:
        """Whether it keeps other jobs from its volumes.

        A snapshot frees its volume early, since its content is fixed once it is taken.
        """
        taken = self.kind is JobKind.SNAPSHOT and bool(self.snapshot_ids)
        return self.running and not taken

    @property
    def bars_attaching(self) -> bool:
        return self.running and (self.needs_detached or self.kind is JobKind.CREATE)

    @property
    def places_needed(self) -> Counter[str]:
        """How many places it needs in each class, for volumes whose ids it has yet to learn."""
        names = (each.class_name for each in self.creations if each.volume_id is None)
        return Counter(filter(None, names))

    @property
    def reserves_places(self) -> bool:
        return self.running and self.has_called and bool(self.places_needed)

    def in_words(self) -> str:
        """What was asked for."""
        volumes, spec = (
            ", ".join(self.volume_ids),
            self.creations[0].spec if self.creations else None,
        )
        if self.modification:
            names = ("size_gib", "type", "iops", "throughput")
            values = ((name, getattr(self.modification, name)) for name in names)
            return f"{volumes} is to have " + ", ".join(f"{k} {v}" for k, v in values if v)
        if spec is None:
            return f"asked for {volumes or ', '.join(self.snapshots_to_delete)}"
        source = (
            f", from {id}" if (id := self.creations[0].earlier_copy or spec.snapshot_id) else ""
        )
        of_class = f" of the class {name}" if (name := self.creations[0].class_name) else ""
        instead = f", in place of {volumes}" if volumes else ""
        instead += ", which is abandoned" if self.abandons else ""
        what = f"{spec.size_gib} GiB of {spec.type}{of_class}"
        return f"asked for {what} in {spec.zone}{source}{instead}"
