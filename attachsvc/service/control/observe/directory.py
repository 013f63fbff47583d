"""Each instance's zone and group, as last seen. They order and split reads, and permit nothing."""

import zlib
from typing import NamedTuple

from cachetools import FIFOCache

from attachsvc.common.tags import GROUP_TAG
from attachsvc.service import fairness
from attachsvc.service.core.observation import ObservedInstance

_MOST_INSTANCES = 100_000
_GUESSED_GROUPS = 8  # few, since callers choose the names, and each gets a known group's share


class _Entry(NamedTuple):
    zone: str | None = None
    group: str = fairness.NO_GROUP


class InstanceDirectory:
    """What the latest reads showed of each instance, such as its group.

    Only the event loop changes it. Any thread may look things up.
    """

    def __init__(self) -> None:
        self._entries: FIFOCache[str, _Entry] = FIFOCache(_MOST_INSTANCES)

    def learn(self, instance: ObservedInstance | None) -> None:
        if instance:
            self._entries[instance.id] = _Entry(instance.zone, group_of(instance))

    def knows(self, instance_id: str) -> bool:
        return instance_id in self._entries

    def zone(self, instance_id: str) -> str | None:
        return self._entries.get(instance_id, _Entry()).zone

    def group(self, instance_id: str) -> str:
        return self._entries.get(instance_id, _Entry()).group

    def group_or_guess(self, instance_id: str, claim_name: str | None = None) -> str:
        """The group among which work for this instance takes its turns.

        Until EC2 has told the group, the best guess is that new instances which make the same claim
        belong together. So a thousand new runners do not hold up a database's new instance.
        """
        if claim_name is None or self.knows(instance_id):
            return self.group(instance_id)
        return f"(new instances {zlib.crc32(claim_name.encode()) % _GUESSED_GROUPS})"

    def work_for(self, instance_id: str, claim_name: str | None = None) -> None:
        """From now on the current task takes its turns as one of this instance's group."""
        fairness.work_for(lambda: self.group_or_guess(instance_id, claim_name))


def group_of(instance: ObservedInstance | None) -> str:
    return instance.tags.get(GROUP_TAG, fairness.NO_GROUP) if instance else fairness.NO_GROUP
