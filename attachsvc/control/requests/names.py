"""What has a given Name tag. EC2 is asked, since a namesake need not be one that we track."""

from attachsvc import wire
from attachsvc.control.dependencies import Dependencies
from attachsvc.control.observe.read_timeout import READ_TIMEOUT
from attachsvc.core.observation import ObservedInstance, ObservedVolume
from attachsvc.core.volume.tags import REPLACES_TAG
from attachsvc.ec2.gateway import INSTANCES, VOLUMES, tag_filters
from attachsvc.store import jobs

_MOST = 20
_GONE = ("terminated", "deleting", "deleted")  # EC2 lists these for a while


async def find(deps: Dependencies, kind: str, name: str) -> list[wire.Named]:
    found = await deps.observer.timeout.within(READ_TIMEOUT, _search(deps, kind, name))
    found = [each for each in found if each.state not in _GONE] or found
    by_id = {each.id: wire.Named(id=each.id, state=each.state, zone=each.zone) for each in found}
    return [by_id[each] for each in sorted(by_id)[:_MOST]]


async def _search(
    deps: Dependencies, kind: str, name: str
) -> list[ObservedInstance | ObservedVolume]:
    ec2, tags = deps.ec2, {"Name": name}
    if kind == "instance":
        await ec2.take_share(INSTANCES)
        return [each async for page, _ in ec2.tagged_instances(tags) for each in page]
    await ec2.take_share(VOLUMES)
    pages = ec2.volume_pages(tag_filters(tags))
    found = [each async for page in pages for each in page.items if each.tags.get("Name") == name]
    return [*await _live_copies(deps, found)]


async def _live_copies(deps: Dependencies, volumes: list[ObservedVolume]) -> list[ObservedVolume]:
    """A copy inherits the name, which passes to it when its job is done, and never passes back."""
    replaced = await deps.store.read(lambda tx: jobs.replacements_among(tx, volumes))
    live = {each.id: each for each in volumes if each.id not in replaced}
    return [each for each in live.values() if each.tags.get(REPLACES_TAG) not in live]
