"""One list of wanted mounts from all sources, without the workloads that contradict each other.

A source is a function that says what its workloads want now. The loop calls it every few seconds
and after `Agent.wake`, so it must be quick. It never raises: what it cannot tell, it returns as a
`Mistake`.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from os.path import basename

from attachsvc.agent.host.hanging import answers
from attachsvc.agent.model.mounts import is_within
from attachsvc.agent.model.wanted import (
    WORKLOAD_FOLDER,
    Mistake,
    WantedMount,
    WantedMounts,
    source_of,
)
from attachsvc.common.errors import quoted


@dataclass(frozen=True, slots=True)
class Workload:
    name: str  # see `source_of`
    origin: str  # where a message sends the user, such as the path of a file
    mounts: tuple[WantedMount, ...]
    text: str = ""  # as the user wrote it
    modified: int = field(default=0, compare=False)  # of its file, in nanoseconds


Source = Callable[[], Iterable[Workload | Mistake]]


def combine(sources: Iterable[Source], state_folder: str, runtime_folder: str) -> WantedMounts:
    results = [each for source in sources for each in source()]
    paths = {m.path for each in results if isinstance(each, Workload) for m in each.mounts}
    real = _real_paths(paths)
    results = [_resolved(each, real) if isinstance(each, Workload) else each for each in results]
    workloads = [each for each in results if isinstance(each, Workload)]
    clashes = dict(_clashes(workloads, {"state": state_folder, "runtime": runtime_folder}))
    mistakes = [each for each in results if isinstance(each, Mistake)]
    mistakes += [
        Mistake(each.name, f"{each.origin}: {clash}", each.text, source=source_of(each.name))
        for each in workloads
        if (clash := clashes.get(each.origin))
    ]
    mounts = (mount for each in workloads if each.origin not in clashes for mount in each.mounts)
    return WantedMounts(tuple(mounts), tuple(mistakes))


def _real_paths(paths: set[str]) -> dict[str, str]:
    """Each path as the kernel spells it, without those that hang.

    A link inside another wanted path is not followed. It is on that volume, where the workload
    could point it anywhere.
    """
    routes = answers(_route, paths)
    ends = {route[-1] for route in routes.values()}
    real = {}
    for path, route in routes.items():
        depth = next(depth for depth, reached in enumerate(route) if reached in ends)
        real[path] = os.path.join(route[depth], *path.split("/")[depth + 2 :])
    return real


def _route(path: str) -> list[str]:
    """The real path of each directory on the way, ending with the path's own."""
    route = ["/"]
    for name in path.split("/")[1:]:
        reached = os.path.join(route[-1], name)
        route.append(os.path.realpath(reached) if os.path.islink(reached) else reached)
    return route[1:]


def _resolved(workload: Workload, real: dict[str, str]) -> Workload | Mistake:
    for path in (mount.path for mount in workload.mounts if mount.path not in real):
        detail = f"{workload.origin}: path: {quoted(path)} does not answer; is it on a hung mount?"
        source = source_of(workload.name)
        return Mistake(workload.name, detail, workload.text, source=source, transient=True)
    mounts = (replace(mount, path=real[mount.path]) for mount in workload.mounts)
    return replace(workload, mounts=tuple(mounts))


def _clashes(workloads: list[Workload], own_folders: dict[str, str]) -> Iterator[tuple[str, str]]:
    mounts = [(workload.origin, mount) for workload in workloads for mount in workload.mounts]
    for origin, mount in mounts:
        if source_of(mount.workload) != WORKLOAD_FOLDER:
            continue  # the agent chose that path itself
        for kind, folder in own_folders.items():
            if is_within(mount.path, folder) or is_within(folder, mount.path):
                yield origin, f"path: {quoted(mount.path)} overlaps the {kind} folder {folder}"
    yield from _repeated_paths(mounts)
    yield from _disagreements(mounts)


def _repeated_paths(mounts: list[tuple[str, WantedMount]]) -> Iterator[tuple[str, str]]:
    first: dict[str, str] = {}
    for origin, mount in mounts:
        if elsewhere := first.get(mount.path):
            yield origin, f"path: {quoted(mount.path)} is also a path in {basename(elsewhere)}"
            yield elsewhere, f"path: {quoted(mount.path)} is also a path in {basename(origin)}"
        first.setdefault(mount.path, origin)


def _disagreements(mounts: list[tuple[str, WantedMount]]) -> Iterator[tuple[str, str]]:
    """The workloads that contradict each other about a volume, each with how.

    A volume is mounted once, so its workloads must agree on what is mounted.
    """
    first: dict[object, tuple[str, str]] = {}
    for origin, mount in mounts:
        mode = None if mount.mode is None else f"{mount.mode:04o}"
        for key, value, what, subpath in (
            ("filesystem", mount.filesystem, "volume", None),
            ("partition", str(mount.partition or "none"), "volume", None),
            ("class", mount.claim.class_name if mount.claim else None, "volume", None),
            ("owner", mount.owner, "directory", mount.subpath),
            ("mode", mode, "directory", mount.subpath),
        ):
            if value is None:
                continue
            subject = mount.claim.name if mount.claim else mount.volume, key, subpath
            elsewhere, other = first.setdefault(subject, (origin, value))
            if other != value:
                yield origin, f"{key}: {basename(elsewhere)} says {other} for that {what}"
                yield elsewhere, f"{key}: {basename(origin)} says {value} for that {what}"
