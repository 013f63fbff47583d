"""One list of wanted mounts from all sources, without the workloads that contradict each other.

A source is a function that says what its workloads want now. The loop calls it about twice a
second, so it must be quick. It never raises: what it cannot tell, it returns as a `Mistake`.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from os.path import basename

from attachsvc.agent.model.mounts import is_within
from attachsvc.agent.model.wanted import Mistake, WantedMount, WantedMounts, source_of
from attachsvc.core.errors import quoted


@dataclass(frozen=True, slots=True)
class Workload:
    name: str  # see `source_of`
    origin: str  # where a message sends the user, such as the path of a file
    mounts: tuple[WantedMount, ...]
    text: str = ""  # as the user wrote it


Source = Callable[[], Iterable[Workload | Mistake]]


def combine(sources: Iterable[Source], state_folder: str) -> WantedMounts:
    results = [each for source in sources for each in source()]
    workloads = [_resolved(each) for each in results if isinstance(each, Workload)]
    clashes = dict(_clashes(workloads, state_folder))
    mistakes = [each for each in results if isinstance(each, Mistake)]
    mistakes += [
        Mistake(each.name, f"{each.origin}: {clash}", each.text, source=source_of(each.name))
        for each in workloads
        if (clash := clashes.get(each.origin))
    ]
    mounts = (mount for each in workloads if each.origin not in clashes for mount in each.mounts)
    return WantedMounts(tuple(mounts), tuple(mistakes))


def _resolved(workload: Workload) -> Workload:
    mounts = (replace(mount, path=os.path.realpath(mount.path)) for mount in workload.mounts)
    return replace(workload, mounts=tuple(mounts))


def _clashes(workloads: list[Workload], state: str) -> Iterator[tuple[str, str]]:
    mounts = [(workload.origin, mount) for workload in workloads for mount in workload.mounts]
    for origin, mount in mounts:
        if is_within(mount.path, state) or is_within(state, mount.path):
            yield origin, f"path: {quoted(mount.path)} overlaps the state folder {state}"
    yield from _overlapping_paths(mounts)
    yield from _differing_filesystems(mounts)


def _overlapping_paths(mounts: list[tuple[str, WantedMount]]) -> Iterator[tuple[str, str]]:
    """Nested paths are refused too: the inner directory would live on the outer volume."""
    outer: tuple[str, str] | None = None
    for origin, mount in sorted(mounts, key=lambda each: each[1].path.split("/")):
        if outer and is_within(mount.path, outer[1]):
            verb = "is also" if mount.path == outer[1] else "overlaps"
            yield origin, f"path: {quoted(mount.path)} {verb} a path in {basename(outer[0])}"
            yield outer[0], f"path: {quoted(outer[1])} {verb} a path in {basename(origin)}"
        else:
            outer = origin, mount.path


def _differing_filesystems(mounts: list[tuple[str, WantedMount]]) -> Iterator[tuple[str, str]]:
    first: dict[object, tuple[str, WantedMount]] = {}
    for origin, mount in (each for each in mounts if each[1].filesystem):
        elsewhere, other = first.setdefault(mount.volume or mount.claim, (origin, mount))
        if other.filesystem != mount.filesystem:
            yield (
                origin,
                f"filesystem: {basename(elsewhere)} says {other.filesystem} for that volume",
            )
            yield (
                elsewhere,
                f"filesystem: {basename(origin)} says {mount.filesystem} for that volume",
            )
