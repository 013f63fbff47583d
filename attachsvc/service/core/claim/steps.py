"""What the planner of claims is given, and the changes that it answers with."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from attachsvc.common.errors import Problem
from attachsvc.common.events import Event
from attachsvc.service.core.attachment.record import Record
from attachsvc.service.core.attachment.steps import Change, Rules
from attachsvc.service.core.claim.claim import CancelledJob, Claim
from attachsvc.service.core.dataset.classes import Classes
from attachsvc.service.core.dataset.dataset import Claimed, Dataset, VolumeSet
from attachsvc.service.core.dataset.inventory import SetAside
from attachsvc.service.core.dataset.known_snapshot import KnownSnapshot
from attachsvc.service.core.dataset.known_volume import KnownVolume
from attachsvc.service.core.dataset.sets import NewVolume
from attachsvc.service.core.job.job import Job
from attachsvc.service.core.observation import ObservedVolume, Read
from attachsvc.service.core.reads import Observation, Target
from attachsvc.service.core.steps import Done, Look, Wait

# No choice rests on an older read. The attach, or the job, then checks its own guards afresh.
OLDEST_READ = 60.0


@dataclass(frozen=True, slots=True)
class StoredClaim:
    """One claim, and all else in the store that bears on it and on the volumes that it has read."""

    claim: Claim
    own_records: Sequence[Record] = ()  # its instance's
    own_claims: Sequence[Claim] = ()  # its instance's other claims that stand
    cancelled: Sequence[CancelledJob] = ()  # those of all its instance's claims
    job: Job | None = None
    instance_state: str | None = None  # as the mapping has it
    watched_from: float = 0  # the database may have missed anything before then

    # Other instances' waiting and freeing claims that come first, as far as they bear on this one.
    ahead: Sequence[Claim] = ()
    promised: Sequence[Claim] = ()  # other instances' claims that are freeing or providing a set
    unfinished_attachments: int = 0  # in the whole fleet
    letting_go: Sequence[str] = ()  # the volumes that the service is detaching, or just has
    may_start_job: bool = True  # as far as the limit on running jobs goes
    class_volumes: int = 0  # of its class, by the inventory
    can_make_room: bool = False  # that class is full, and has a cache that may go for a new one

    # Only the volumes in `records` can be chosen. The store leaves out most of a large pool.
    records: Mapping[str, Sequence[Record]] = field(default_factory=dict)
    known: Mapping[str, KnownVolume] = field(default_factory=dict)
    datasets: Sequence[Dataset] = ()
    kept_for: Mapping[str, str] = field(default_factory=dict)  # instances, by reserved volume
    set_aside: Mapping[str, SetAside] = field(default_factory=dict)
    retired: Collection[str] = ()  # caches that go once they are free, for their class's max_age
    replaced: Collection[str] = ()
    busy: Mapping[str, Problem] = field(default_factory=dict)  # a job or its claim has them
    in_jobs: Mapping[str, Problem] = field(default_factory=dict)  # so no other job may have them
    new: Sequence[tuple[float, NewVolume]] = ()  # each with the time by which it surely existed

    # For a claim with `copy`.
    snapshots: Mapping[str, KnownSnapshot] = field(default_factory=dict)
    doomed_snapshot_ids: Collection[str] = ()  # a failing job is about to delete them
    just_taken: Mapping[str, Collection[str]] = field(default_factory=dict)  # by volume
    largest_in_class: int = 0  # the most volumes that one dataset of its class has

    @property
    def record(self) -> Record | None:
        """The attachment's record for the claim's own volume."""
        return self.own_record(self.claim.volume_id)

    def own_record(self, volume_id: str | None) -> Record | None:
        return next((each for each in self.own_records if each.volume_id == volume_id), None)

    def dataset_of(self, volume_id: str) -> Dataset | None:
        return next((each for each in self.datasets if volume_id in each.volume_ids), None)

    def dataset_of_set(self, its_set: VolumeSet | None) -> Dataset | None:
        return next((e for e in self.datasets if its_set and e.volume_set == its_set), None)

    def expected_in(self, its_set: VolumeSet) -> list[str]:
        """The set's volumes that a claim has had, without those that the service has deleted."""
        dataset = self.dataset_of_set(its_set)
        return [each for each in dataset.expected_ids if not self.is_gone(each)] if dataset else []

    def is_gone(self, volume_id: str) -> bool:
        """Whether the service has deleted it."""
        return volume_id in self.known and self.known[volume_id].gone_at is not None

    def is_given_up(self, volume_id: str) -> bool:
        return volume_id in self.known and self.known[volume_id].given_up

    def live_copy_of(self, volume_id: str) -> str:
        """The volume itself, or the last of those that have replaced it in turn."""
        for _ in self.known:  # which bounds a line that tags have made a circle
            known = self.known.get(volume_id)
            volume_id = (known and known.replaced_by) or volume_id
        return volume_id


@dataclass(frozen=True, slots=True)
class ClaimChange:
    """Store this, and plan again on what is stored then."""

    claim: Claim
    events: tuple[Event, ...] = ()
    attachments: Change = field(default_factory=lambda: Change(()))
    new_job: Job | None = None
    claimed: Claimed | None = None
    set_aside: tuple[ObservedVolume, str] | None = None  # with the reason
    cleared: tuple[str, ...] = ()  # volumes that are no longer to be set aside


ClaimStep = ClaimChange | Look | Wait | Done


class Unread(Exception):
    """The plan needs these reads before it can go on."""

    def __init__(self, targets: tuple[Target, ...]) -> None:
        self.targets = targets


@dataclass(frozen=True, slots=True)
class ClaimInput:
    stored: StoredClaim
    seen: Observation
    now: float
    rules: Rules
    classes: Classes
    new_job_id: Callable[[], str]
    new_generation: Callable[[], str]
    slow_reads: Callable[[], Problem]  # says why reads have not come in time
    driven_since: float = 0  # by this leader
    is_swept: bool = False  # the store surely knows of every replaced volume
    pool_is_large: bool = False  # a recent search found it so
    instance_filters_fail: bool = False  # as they do while a zone is disrupted
    consulted: dict[Target, None] = field(default_factory=dict)  # what this pass has needed

    @property
    def claim(self) -> Claim:
        return self.stored.claim

    def has(self, target: Target) -> bool:
        """Whether there is a read of it that counts."""
        read = self.seen.reads.get(target)
        recent = read is not None and self.now - read.ended_at <= OLDEST_READ
        return read is not None and recent and read.at >= self.claim.fresh_after

    def read_all(self, targets: Sequence[Target]) -> list[Read[Any]]:
        """A read of each target. Raises `Unread` unless each has one that counts."""
        self.consulted.update(dict.fromkeys(targets))
        if missing := tuple(each for each in targets if not self.has(each)):
            raise Unread(missing)
        return [self.seen.reads[each] for each in targets]

    def read(self, target: Target) -> Read[Any]:
        return self.read_all([target])[0]

    def new_since(self, read_at: float) -> list[NewVolume]:
        """The volumes that a read from that moment may lack."""
        return [each for at, each in self.stored.new if at >= read_at - self.rules.settle_time]
