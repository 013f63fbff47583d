"""Planning for the paths and volumes that no workload is known to want. Pure."""

from collections.abc import Iterator

from attachsvc.agent import steps
from attachsvc.agent.records import UNKNOWN_WORKLOAD
from attachsvc.agent.verdicts import Finding, State, Verdict, releasing
from attachsvc.agent.world import View, World


def plan_unwanted(world: World, view: View) -> Iterator[Finding]:
    wanted = {mount.path for mount in view.mounts}
    for path, workload in view.record.paths.items():
        if path not in wanted:
            verdict = _path_verdict(world, view, path, workload)
            yield verdict.step, verdict.line(world, workload, path, view.volume)
    if not view.mounts and not view.record.paths:
        verdict = _volume_verdict(world, view)
        yield verdict.step, verdict.line(world, None, None, view.volume)
    elif view.staging and view.dead == (view.staging,):
        yield steps.Unmount(view.volume, view.staging.path, view.staging, pulled=True), None


def _path_verdict(world: World, view: View, path: str, workload: str) -> Verdict:
    entry = view.binds.get(path)
    if entry and entry in view.dead:
        step = steps.Unmount(view.volume, path, entry, pulled=True)
        return releasing("its disk was pulled away; unmounting", step)
    if kept := _reason_to_keep(world, view, workload, path):
        return kept
    if entry:
        return releasing("unmounting", steps.Unmount(view.volume, path, entry))
    return releasing("updating its record", steps.ForgetPath(view.volume, path))


def _reason_to_keep(world: World, view: View, workload: str, path: str | None) -> Verdict | None:
    if world.drained:
        return None
    if mistake := world.doubt_about(workload, view.volume, path or view.volume):
        whose = f"the file of {mistake.workload}" if mistake.workload else "the workloads folder"
        return Verdict(State.KEPT, f"it may still be wanted, and {whose} has to be mended first")
    unanswered = [mount.path for mount in world.wanted if world.volume_of(mount) is None]
    # A volume that an earlier claim holds has to be let go before a new claim can have it.
    unclaimed = view.volume not in world.known.claims.values()
    if unclaimed and (path in unanswered if path else unanswered):
        return Verdict(State.KEPT, "it may be the volume of a claim that is not answered yet")
    return None


def _volume_verdict(world: World, view: View) -> Verdict:
    volume, reported = view.volume, world.known.reported
    doubtful = view.record.unexplained and not view.dead
    if doubtful and (kept := _reason_to_keep(world, view, UNKNOWN_WORKLOAD, None)):
        return kept
    if view.staging:
        return releasing("unmounting", steps.Unmount(volume, view.staging.path, view.staging))
    if view.record.in_use:
        return releasing("checking that the disk is free", steps.ProveFree(volume, view.suspects))
    if reported is None or volume in reported.mounted:
        return Verdict(State.RELEASING, "unmounted; reporting it free", needs_report=True)
    latest = view.notes.attachment
    if latest and not latest.finished and latest.desired == "detached":
        step = steps.Detach(volume, view.suspects, latest)
        return releasing(f"detaching: {latest.waiting_for}", step)
    return releasing("detaching", steps.Detach(volume, view.suspects))
