"""What a new volume is to be like, from its class, its snapshot and the volume that it replaces."""

from collections.abc import Mapping
from dataclasses import replace

from attachsvc.core.calls import VolumeSpec
from attachsvc.core.errors import Code, Error, error_of, quoted
from attachsvc.core.observation import CLASS_TAG, ObservedSnapshot, ObservedVolume
from attachsvc.core.volume import tags as own_tags
from attachsvc.core.volume.classes import TYPES_WITH_IOPS, VolumeClass
from attachsvc.core.volume.jobs.job import Creation
from attachsvc.core.volume.tags import JOB_TAG, MOST_TAGS


def new_volume(
    volume_class: VolumeClass | None,
    zone: str,
    tags: Mapping[str, str],
    size_gib: int | None = None,
    snapshot: ObservedSnapshot | None = None,
) -> VolumeSpec:
    least = snapshot.size_gib if snapshot else 0
    size_gib = size_gib or max(least, volume_class.size_gib if volume_class else 0)
    if not size_gib:
        raise Error(Code.INVALID_REQUEST, "give a class, a size or a snapshot")
    spec = VolumeSpec(zone, size_gib, "gp3", dict(tags))
    if volume_class:
        for key, value in volume_class.tags.items():
            if tags.get(key, value) != value:
                detail = f"the class {volume_class.name} sets the tag {quoted(key)} otherwise"
                raise Error(Code.INVALID_REQUEST, detail)
        spec = replace(
            spec,
            type=volume_class.type,
            tags=spec.tags | volume_class.tags | {CLASS_TAG: volume_class.name},
            iops=volume_class.iops,
            throughput=volume_class.throughput,
            encrypted=volume_class.encrypted,
            kms_key=volume_class.kms_key,
            initialization_rate=volume_class.initialization_rate,
        )
        if problem := volume_class.too_large(size_gib):
            raise error_of(problem)
    return from_snapshot(spec, snapshot) if snapshot else spec


def successor_of(old: ObservedVolume, zone: str, volume_class: VolumeClass | None) -> VolumeSpec:
    """As the old volume is now, which may be larger or faster than its class makes them."""
    # Of a lost volume, only the class still tells the type and the speed.
    like = volume_class if volume_class and old.type is None else old
    kind = like.type or "gp3"
    return VolumeSpec(
        zone,
        old.size_gib or 1,
        kind,
        own_tags.inherited_from(old) | own_tags.for_replacing(old.id, old.tags),
        iops=like.iops if kind in TYPES_WITH_IOPS else None,
        throughput=like.throughput if kind == "gp3" else None,
        encrypted=old.encrypted,
        # Without one, the new volume has the key of its snapshot.
        kms_key=volume_class.kms_key if volume_class and old.encrypted else None,
        multi_attach=old.multi_attach,
        initialization_rate=volume_class.initialization_rate if volume_class else None,
    )


def from_snapshot(spec: VolumeSpec, snapshot: ObservedSnapshot) -> VolumeSpec:
    if snapshot.state != "completed":
        detail = f"{snapshot.id} is {snapshot.state}, and only a completed snapshot can be restored"
        raise Error(Code.SNAPSHOT_FAILED, detail, retryable=snapshot.state == "pending")
    if spec.size_gib < snapshot.size_gib:
        detail = f"{snapshot.id} needs a volume of {snapshot.size_gib} GiB or more"
        raise Error(Code.INVALID_REQUEST, detail)
    return replace(spec, snapshot_id=snapshot.id)


def creations_of(job_id: str, specs: list[VolumeSpec]) -> tuple[Creation, ...]:
    creations = []
    for number, spec in enumerate(specs):
        tags = spec.tags | {JOB_TAG: job_id}
        if len(tags) > MOST_TAGS:
            detail = f"with the service's own, the new volume would have over {MOST_TAGS} tags"
            raise Error(Code.INVALID_REQUEST, detail)
        token, old = f"attachsvc-{job_id}-{number}", tags.get(own_tags.REPLACES_TAG)
        creations.append(Creation(replace(spec, tags=tags), token, old))
    return tuple(creations)
