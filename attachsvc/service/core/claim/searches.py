"""What a claim reads from EC2, at a cost that does not grow with its pool.

A claim for a dataset lists every match, and with `same` every volume of a set. So does a pool's, as
long as the pool fits on one page. Of a larger pool it lists only some of the volumes that are free
in its zone. Holders are read only once nothing is free.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from attachsvc.common.tags import GROUP_TAG
from attachsvc.service.core import reads
from attachsvc.service.core.claim.claim import Claim, Terms
from attachsvc.service.core.claim.steps import ClaimInput
from attachsvc.service.core.dataset.dataset import VolumeSet
from attachsvc.service.core.dataset.tags import REPLACES_TAG, is_copy
from attachsvc.service.core.observation import ObservedInstance, ObservedVolume
from attachsvc.service.core.reads import Target

SMALL_POOL = 100  # volumes
_FREE_LISTED = (
    SMALL_POOL,
    500,
    2500,
    12_500,
    62_500,
)  # at first, and each time that all were taken
_MOST_BY_ID = 1000
_GOING = ("shutting-down", "terminated")
_GOING_OR_DOWN = (*_GOING, "stopping", "stopped")


@dataclass(frozen=True, slots=True)
class Search:
    """A claim, and what EC2 showed for it."""

    claim: Claim
    instance: ObservedInstance
    volumes: Sequence[ObservedVolume] = ()  # the matches, and with `same` the rest of their sets
    read_at: float = 0  # when the earliest of those reads began
    complete: bool = False  # no match is missing, in any zone
    # Set once nothing is free. It has at least those holders that are down or going down.
    holders: Mapping[str, ObservedInstance] | None = None

    @property
    def terms(self) -> Terms:
        return self.claim.terms

    @property
    def agents_group(self) -> str | None:
        """The group that the claim's attach and takeover are confined to, if an agent asks."""
        return self.instance.tags.get(GROUP_TAG) if self.terms.by_agent else None

    @property
    def own_group(self) -> str | None:
        """The instance's. Only for an instance that has none do the claim's tags name one."""
        return self.instance.tags.get(GROUP_TAG) or self.terms.tags.get(GROUP_TAG)

    @property
    def wanted_tags(self) -> dict[str, str]:
        return self.terms.tags | ({GROUP_TAG: self.agents_group} if self.agents_group else {})

    @property
    def scoped_tags(self) -> dict[str, str]:
        """The claim's tags and its group, which make two claims the same one on any instances."""
        return ({GROUP_TAG: self.own_group} if self.own_group else {}) | self.wanted_tags

    def has_the_tags(self, volume: ObservedVolume) -> bool:
        in_a_set = self.terms.same is None or self.terms.same in volume.tags
        return (
            in_a_set
            and self.wanted_tags.items() <= volume.tags.items()
            and not is_copy(volume.tags)
        )

    def is_out_of_bounds(self, volume: ObservedVolume) -> bool:
        """Whether the claim has a class, and the volume is of another group than its own."""
        its_group = volume.tags.get(GROUP_TAG)
        return self.terms.class_name is not None and its_group not in (None, self.own_group)

    def matches(self, volume: ObservedVolume) -> bool:
        return self.has_the_tags(volume) and not self.is_out_of_bounds(volume)

    def holder(self, instance_id: str | None) -> ObservedInstance | None:
        if instance_id == self.instance.id:
            return self.instance
        return self.holders.get(instance_id or "") if self.holders else None

    def set_of(self, volume: ObservedVolume) -> VolumeSet | None:
        return VolumeSet.of(volume.tags, self.terms.same)


def find(given: ClaimInput, search: Search, *, more: bool = False) -> Search:
    """With the volumes that the claim can choose from. `more` asks for more of a large pool.

    Raises `Unread` for the reads that it lacks.
    """
    terms, tags = search.terms, search.wanted_tags
    group = {key: tags[key] for key in tags.keys() & {GROUP_TAG}}
    if terms.same:  # a set's other volumes have other tags
        whole = reads.volumes_with(group, key=terms.same)
    elif terms.unique or given.instance_filters_fail:
        whole = reads.volumes_with(tags)
    else:
        whole = reads.volumes_with(tags, most=SMALL_POOL + 1)
        if given.pool_is_large or reads.is_cut_short(whole, given.read(whole)):
            return _find_in_large_pool(given, search, more=more)
    if not (terms.of_pool or given.is_swept):
        # Only a sweep tells a database that was lost or put back of a copy that no longer has the
        # claim's tags. Until then, the store finds the replaced matches through this read.
        given.read_all([whole, reads.volumes_with(group, key=REPLACES_TAG)])
    return replace(including(given, search, [whole]), complete=True)


def with_holders(given: ClaimInput, search: Search) -> Search:
    """Add the instances that have the search's volumes; of a large pool, only those going down."""
    if search.complete:
        ids = {held.instance_id for each in search.volumes for held in each.attachments}
        ids |= {
            e.instance_id
            for v in search.volumes
            for e in given.stored.records[v.id]
            if e.holds_volume
        }
        shown = given.read_all(reads.holders(*sorted(filter(None, ids - {search.instance.id}))))
        return replace(search, holders={e.value.id: e.value for e in shown if e.value})
    states = _GOING_OR_DOWN if search.terms.takeover else _GOING
    going: Sequence[ObservedInstance] = (
        given.read(reads.instances_in(search.instance.zone, states)).value or ()
    )
    held = (e.volume_id for each in going for e in each.attachments if not each.is_root(e))
    ids_to_read = sorted({*given.stored.letting_go, *held})[:_MOST_BY_ID]
    search = including(given, search, reads.volumes(*ids_to_read))
    return replace(search, holders={each.id: each for each in going})


def including(given: ClaimInput, search: Search, targets: Sequence[Target]) -> Search:
    """Add the volumes that these reads show to the search, as far as they bear on the claim."""
    shown = given.read_all(targets)
    found = {each.id: each for each in search.volumes}
    for read in sorted(shown, key=lambda each: each.at):
        found |= {each.id: each for each in volumes_in(read.value)}
    if search.terms.of_pool:
        found = {
            id: e
            for id, e in found.items()
            if id in given.stored.records and search.has_the_tags(e)
        }
    times = [each.at for each in shown] + [search.read_at] * bool(search.read_at)
    return replace(
        search,
        volumes=list(found.values()),
        read_at=min(times, default=0),
    )


def volumes_in(value: object) -> Iterable[ObservedVolume]:
    """Those in the value of a read of any kind."""
    items = value if isinstance(value, tuple) else (value,)
    return (each for each in items if isinstance(each, ObservedVolume))


def _find_in_large_pool(given: ClaimInput, search: Search, *, more: bool) -> Search:
    # A volume whose attach is queued is still available to EC2, and has to be listed past.
    queued, instance = given.stored.unfinished_attachments, search.instance
    lists = [
        (most, reads.volumes_with(search.wanted_tags, free_in=instance.zone, most=most))
        for most in _FREE_LISTED
    ]
    in_hand = [each for each in lists if given.has(each[1])]
    most, listing = (
        in_hand[-1] if in_hand else next((e for e in lists if e[0] > 2 * queued), lists[-1])
    )
    if more and reads.is_cut_short(listing, given.read(listing)):
        listing = next((target for size, target in lists if size > most), listing)
    return including(given, search, [listing, *reads.volumes(*_worth_reading(given, search))])


def _worth_reading(given: ClaimInput, search: Search) -> list[str]:
    """The volumes that bear on a claim although EC2 may not list them as available."""
    instance, own = search.instance, given.stored.own_records
    ids = {each.volume_id for each in instance.attachments if not instance.is_root(each)}
    ids |= {each.volume_id for each in own if each.occupies_slot or each.attach or each.is_revoked}
    ids -= {each.volume_id for each in given.stored.own_claims}
    return sorted(filter(None, {*ids, search.terms.prefer, search.claim.volume_id}))
