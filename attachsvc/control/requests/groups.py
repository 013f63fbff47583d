"""An agent may have only the volumes that are in its instance's group."""

import asyncio
from typing import NamedTuple

from attachsvc.control.dependencies import Dependencies
from attachsvc.core.attachment.instance import Instance
from attachsvc.core.errors import Code, Error
from attachsvc.core.observation import GROUP_TAG, ObservedInstance, ObservedVolume, Read


class Membership(NamedTuple):
    group: str
    read: Read[ObservedVolume]


def group_of(instance: ObservedInstance | None) -> str:
    if group := instance and instance.tags.get(GROUP_TAG):
        return group
    raise Error(Code.FORBIDDEN, f"this instance has no {GROUP_TAG} tag, so it may have no volume")


async def check(deps: Dependencies, stored: Instance, volume_id: str) -> Membership:
    """The instance's tag may be a sweep old. The planner reads both again before it attaches."""
    observer, instance = deps.observer, stored.observed
    if instance is None:
        read, first = await asyncio.gather(
            observer.volumes.read(volume_id), observer.instances.read(stored.id)
        )
        instance = first.value
    else:
        read = await observer.volumes.read(volume_id)
    group = read.value and read.value.tags.get(GROUP_TAG)
    if stored.observed and group != stored.observed.tags.get(GROUP_TAG):
        instance = (await observer.instances.read(stored.id)).value
    if group_of(instance) != group or not group:
        # One answer for both, so that an agent cannot probe for volumes.
        detail = f"{volume_id} is not in this instance's {GROUP_TAG}, or does not exist"
        raise Error(Code.FORBIDDEN, detail)
    return Membership(group, read)
