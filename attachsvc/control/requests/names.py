"""What has a given Name tag. EC2 is asked, since a namesake need not be one that we track."""

from attachsvc import wire
from attachsvc.control.dependencies import Dependencies
from attachsvc.control.observe.read_timeout import READ_TIMEOUT
from attachsvc.core.observation import ObservedInstance, ObservedVolume
from attachsvc.ec2.gateway import INSTANCES, VOLUMES, tag_filters

_MOST = 20
_GONE = ("terminated", "deleted")  # EC2 lists these for a while, beside what has replaced them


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
    return [each async for page in pages for each in page.items if each.tags.get("Name") == name]
