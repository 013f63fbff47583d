"""What has a given Name tag. EC2 is asked, since a namesake need not be one that we track."""

from attachsvc import wire
from attachsvc.common.tags import GROUP_TAG
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.control.observe.read_timeout import READ_TIMEOUT
from attachsvc.service.core.dataset.tags import REPLACES_TAG
from attachsvc.service.core.observation import DELETED_STATES, ObservedInstance, ObservedVolume
from attachsvc.service.ec2.gateway import INSTANCES, VOLUMES, tag_filters
from attachsvc.service.store.dataset import lineage

_MOST = 20
_GONE = ("terminated", *DELETED_STATES)  # EC2 lists these for a while


async def find(deps: Dependencies, kind: str, name: str) -> list[wire.Named]:
    every = await deps.observer.timeout.within(READ_TIMEOUT, _search(deps, kind, name))
    outdated = await _not_live(deps, [each for each in every if isinstance(each, ObservedVolume)])
    copies = sorted({e.id for e in every if e.id in outdated and e.state not in _GONE})[:_MOST]
    found = [each for each in every if each.id not in outdated]
    found = [each for each in found if each.state not in _GONE] or found
    by_id = {
        each.id: wire.Named(id=each.id, state=each.state, zone=each.zone, other_copies=copies)
        for each in found
    }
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


async def _not_live(deps: Dependencies, volumes: list[ObservedVolume]) -> set[str]:
    """A copy inherits the name, which passes to it when its job is done, and never passes back."""
    replaced = await deps.store.read(lambda tx: lineage.replacements_among(tx, volumes))
    standing = {(e.id, e.tags.get(GROUP_TAG)) for e in volumes if e.id not in replaced}
    unfinished = {
        e.id for e in volumes if (e.tags.get(REPLACES_TAG), e.tags.get(GROUP_TAG)) in standing
    }
    return replaced.keys() | unfinished
