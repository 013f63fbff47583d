"""The planner: a pure function from the world to the next steps, and a reason for each mount."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from attachsvc.agent import steps
from attachsvc.agent.plan_mounts import plan_wanted, seal_step
from attachsvc.agent.plan_release import plan_unwanted
from attachsvc.agent.records import VolumeRecord
from attachsvc.agent.steps import Step
from attachsvc.agent.verdicts import Finding, Line, State, Verdict, failed, releasing, waiting
from attachsvc.agent.workload_file import Mount
from attachsvc.agent.world import World, view_of

REPORT_INTERVAL = 60


@dataclass(frozen=True, slots=True)
class Plan:
    steps: tuple[Step, ...]  # within a lane, the first that is not backing off runs
    lines: tuple[Line, ...]


def plan(world: World) -> Plan:
    findings = [*_report(world), *_volumes(world), *_claims(world), *_paths(world)]
    by_key: dict[str, Step] = {}
    for step in (step for step, _ in findings if step):
        by_key.setdefault(step.key, step)
    lines = [line for _, line in findings if line]
    lines += [Line(m.workload, None, None, State.FAILED, m.detail) for m in world.wishes.mistakes]
    lines.sort(key=lambda line: (line.workload is None, line.workload or "", line.path or ""))
    return Plan(tuple(by_key.values()), tuple(lines))


def _report(world: World) -> Iterator[Finding]:
    records, last = world.known.volumes, world.known.reported
    mounted = tuple(sorted(volume for volume, record in records.items() if record.in_use))
    filesystems = tuple(volume for volume in mounted if records[volume].has_data)
    if (
        last is None
        or last.mounted != mounted
        or world.now - last.at >= REPORT_INTERVAL
        or any(records[volume].mountable is None for volume in mounted)
        or not all(records[volume].data_reported for volume in filesystems)
    ):
        yield steps.Report(mounted, filesystems), None


def _volumes(world: World) -> Iterator[Finding]:
    wanted: dict[str, list[Mount]] = defaultdict(list)
    for mount in world.wanted:
        if volume := world.volume_of(mount):
            wanted[volume].append(mount)
    for volume in sorted(wanted.keys() | world.known.volumes.keys()):
        mounts = wanted[volume]
        intruders = [mount for mount in mounts if _intrudes(world, volume, mount, mounts)]
        for mount in intruders:
            verdict = failed("the pool gave it a volume that another path already has")
            yield None, verdict.line(world, mount.workload, mount.path, volume)
        view = view_of(world, volume, tuple(mount for mount in mounts if mount not in intruders))
        yield from plan_unwanted(world, view)
        if view.mounts:
            yield from plan_wanted(world, view)


def _intrudes(world: World, volume: str, mount: Mount, mounts: list[Mount]) -> bool:
    """A pool's claim can be given a volume that is here by its id. It expects one of its own."""
    recorded = world.known.volumes.get(volume, VolumeRecord()).paths
    newcomer = mount.claim is not None and mount.claim.pool and mount.path not in recorded
    return newcomer and (bool(recorded) or len(mounts) > 1)


def _claims(world: World) -> Iterator[Finding]:
    for mount in world.wanted:
        if mount.claim and world.volume_of(mount) is None:
            takeover = any(each.takeover for each in world.wanted if each.claim == mount.claim)
            verdict = waiting("claiming a volume", steps.Attach(None, mount.claim, takeover))
            yield verdict.step, verdict.line(world, mount.workload, mount.path, None)
    wanted = {mount.claim.name for mount in world.wanted if mount.claim}
    for name, volume in world.known.claims.items():
        if name not in wanted and volume not in world.known.volumes:
            verdict = releasing(f"ending the claim {name}", steps.EndClaim(name))
            yield verdict.step, verdict.line(world, None, None, volume)


def _paths(world: World) -> Iterator[Finding]:
    """A path is sealed for as long as a file asks for it, during a drain too."""
    in_use = {path for record in world.known.volumes.values() for path in record.paths}
    for mount in world.wishes.mounts:
        yield seal_step(world, mount), None
        if world.drained and mount.path not in in_use:
            verdict = Verdict(State.DRAINED, "`attachsvc agent undrain` mounts it again")
            yield None, verdict.line(world, mount.workload, mount.path, mount.volume)
    in_use |= {mount.path for mount in world.wishes.mounts}
    for path, workload in world.known.seals.items():
        if not (path in in_use or world.table.all_at(path) or world.doubt_about(workload, path)):
            verdict = releasing("unsealing the directory", steps.Unseal(path))
            yield verdict.step, verdict.line(world, workload, path, None)
