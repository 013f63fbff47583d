"""Whether a volume that its agent reports as filling up is to grow."""

from dataclasses import dataclass

from attachsvc.common.sizes import GIB
from attachsvc.common.tags import GROUP_TAG
from attachsvc.service.core.dataset.classes import Classes, class_of
from attachsvc.service.core.dataset.known_volume import GrowthBlock, KnownVolume
from attachsvc.service.core.observation import ObservedInstance, ObservedVolume

# A filesystem spans its volume if it has this much of it. One that has yet to follow the last
# growth has about two thirds, and its report must not cause the next.
_SPANS = 0.8


@dataclass(frozen=True, slots=True)
class FilesystemUsage:
    volume_id: str
    size_bytes: int
    used_bytes: int

    @property
    def percent(self) -> float:
        return 100 * self.used_bytes / self.size_bytes


@dataclass(frozen=True, slots=True)
class WantedSize:
    size_gib: int
    reason: str


def decide(
    usage: FilesystemUsage,
    volume: ObservedVolume,
    instance: ObservedInstance,
    known: KnownVolume,
    classes: Classes,
    now: float,
) -> WantedSize | GrowthBlock | None:
    """The size to grow the volume to, or why it cannot grow.

    None if it need not grow, or if this instance's report has no say in that.
    """
    found, group = class_of(classes, volume), instance.tags.get(GROUP_TAG)
    if found is None or found.grow_at is None or usage.percent < found.grow_at:
        return None
    in_group = group in found.groups and volume.tags.get(GROUP_TAG) == group
    if not in_group or volume.attachment_to(instance.id) is None or known.replaced_by:
        return None
    size_gib = max(volume.size_gib or 0, known.size_gib or 0)
    if usage.size_bytes < _SPANS * size_gib * GIB:
        return None
    if (grown := found.grown(size_gib)) == size_gib:
        detail = f"it has {size_gib} GiB, the max_size of the class {found.name}"
        return GrowthBlock(f"{detail}; it can grow once an admin raises that", None)
    if known.waits_to_grow(now):
        return known.growth_block
    return WantedSize(
        grown, f"it is {usage.percent:.0f}% full, and its class grows at {found.grow_at}%"
    )
