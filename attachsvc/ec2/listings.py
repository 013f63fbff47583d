"""The reads that only jobs need: snapshots, modifications, and every volume with certain tags.

As with the gateway's own reads, the caller has paid for the first call from the action's share.
"""

from collections.abc import Mapping, Sequence

from attachsvc.core.observation import ObservedModification, ObservedSnapshot, ObservedVolume
from attachsvc.ec2 import results
from attachsvc.ec2.gateway import MODIFICATIONS, SNAPSHOTS, Ec2, ReadFailed, named, tag_filters

_PAGE = 200  # botocore parses these, and holds the GIL for as long as that takes
_NO_SUCH_SNAPSHOT = ("InvalidSnapshot.NotFound", "InvalidSnapshotID.Malformed")


async def tagged_volumes(ec2: Ec2, tags: Mapping[str, str]) -> tuple[ObservedVolume, ...]:
    pages = ec2.volume_pages(tag_filters(tags))
    found = {each.id: each async for page in pages for each in page.items}
    return tuple(each for each in found.values() if tags.items() <= each.tags.items())


async def own_snapshots(ec2: Ec2, filters: Mapping[str, Sequence[str]]) -> list[ObservedSnapshot]:
    """Without the owner, EC2 also lists strangers' public snapshots, whose tags prove nothing."""
    params = {"OwnerIds": ["self"], "Filters": named(filters), "MaxResults": _PAGE}
    return [results.snapshot(each) for each in await ec2.describe(SNAPSHOTS, params, "Snapshots")]


async def snapshots(ec2: Ec2, ids: Sequence[str]) -> dict[str, ObservedSnapshot]:
    return {each.id: each for each in await own_snapshots(ec2, {"snapshot-id": ids})}


async def tagged_snapshots(ec2: Ec2, tags: Mapping[str, str]) -> tuple[ObservedSnapshot, ...]:
    found = await own_snapshots(ec2, tag_filters(tags))
    return tuple(each for each in found if tags.items() <= each.tags.items())


async def anyones_snapshot(ec2: Ec2, snapshot_id: str) -> ObservedSnapshot | None:
    """One that is named by its id may also be shared by another account."""
    try:
        found = await ec2.describe(SNAPSHOTS, {"SnapshotIds": [snapshot_id]}, "Snapshots")
    except ReadFailed as failure:
        if failure.aws_code not in _NO_SUCH_SNAPSHOT:
            raise
        return None
    return results.snapshot(found[0]) if found else None


async def modifications(ec2: Ec2, volume_ids: Sequence[str]) -> dict[str, ObservedModification]:
    """Each volume's latest. By filter, since a call by id fails for a volume that has none."""
    params = {"Filters": named({"volume-id": volume_ids}), "MaxResults": _PAGE}
    found = await ec2.describe(MODIFICATIONS, params, "VolumesModifications")
    in_order = sorted(map(results.modification, found), key=lambda each: each.started_at)
    return {each.volume_id: each for each in in_order}
