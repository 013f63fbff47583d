"""What a planner can ask to have read from EC2, and the reads that it is then given."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from attachsvc.core.observation import ObservedInstance, ObservedVolume, Read


class Resource(Enum):
    VOLUME = auto()
    INSTANCE = auto()
    SNAPSHOT = auto()
    MODIFICATION = auto()  # a volume's latest, by the volume's id
    # Everything that has certain tags. The target's id is those tags, as JSON.
    TAGGED_VOLUMES = auto()
    TAGGED_SNAPSHOTS = auto()


class Target(NamedTuple):
    """One thing to read."""

    resource: Resource
    id: str


def volumes(*ids: str) -> tuple[Target, ...]:
    return tuple(Target(Resource.VOLUME, each) for each in ids)


def instances(*ids: str) -> tuple[Target, ...]:
    return tuple(Target(Resource.INSTANCE, each) for each in ids)


def snapshots(*ids: str) -> tuple[Target, ...]:
    return tuple(Target(Resource.SNAPSHOT, each) for each in ids)


def modifications(*volume_ids: str) -> tuple[Target, ...]:
    return tuple(Target(Resource.MODIFICATION, each) for each in volume_ids)


def tagged_volumes(tags: Mapping[str, str]) -> Target:
    return Target(Resource.TAGGED_VOLUMES, json.dumps(tags, sort_keys=True))


def tagged_snapshots(tags: Mapping[str, str]) -> Target:
    return Target(Resource.TAGGED_SNAPSHOTS, json.dumps(tags, sort_keys=True))


@dataclass(frozen=True, slots=True)
class Observation:
    """The latest reads made for one piece of work."""

    reads: Mapping[Target, Read[Any]] = field(default_factory=dict)
    trouble: str | None = None  # why the latest attempt to read failed

    def volume(self, volume_id: str) -> Read[ObservedVolume] | None:
        return self.reads.get(Target(Resource.VOLUME, volume_id))

    def instance(self, instance_id: str) -> Read[ObservedInstance] | None:
        return self.reads.get(Target(Resource.INSTANCE, instance_id))

    def oldest_at(self, targets: Iterable[Target]) -> float:
        """When the oldest of these reads started, or 0 if one of them was never made."""
        found = map(self.reads.get, targets)
        return min((read.at if read else 0 for read in found), default=0)
