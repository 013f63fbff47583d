"""Planning for a volume that is wanted. Pure."""

from collections.abc import Iterator

from attachsvc.agent import steps
from attachsvc.agent.blankness import objection_to_format
from attachsvc.agent.disks import Disk
from attachsvc.agent.filesystems import Contents
from attachsvc.agent.mount_table import Entry, is_within
from attachsvc.agent.verdicts import Finding, State, Verdict, failed, waiting
from attachsvc.agent.workload_file import ATIME_FLAGS, MOUNT_FLAGS, Mount
from attachsvc.agent.world import View, World

_PROBE_INTERVAL = 30  # someone may repair or format by hand a disk that we refused
_BROKEN = frozenset({"ro", "emergency_ro", "shutdown"})


def plan_wanted(world: World, view: View) -> Iterator[Finding]:
    paths = {mount.path: mount.workload for mount in view.mounts}
    remember = None
    if view.record.unexplained or not paths.items() <= view.record.paths.items():
        remember = steps.Remember(view.volume, paths)
    obstacle = waiting("recording it", remember) if remember else _obstacle(world, view)
    if not remember:
        yield from ((step, None) for step in _upkeep(world, view))
    yield (obstacle.step if obstacle else None), None
    for mount in view.mounts:
        verdict = _mount_verdict(world, view, mount, obstacle)
        step = None if remember else verdict.step
        yield step, verdict.line(world, mount.workload, mount.path, view.volume)
    if not obstacle and (grow := _growth(view)):
        line = waiting("growing the filesystem", grow).line(world, None, None, view.volume)
        yield grow, line if grow.key in world.failures else None


def seal_step(world: World, mount: Mount) -> steps.Seal | None:
    bare = not world.table.all_at(mount.path)
    recorded = world.known.seals.get(mount.path) == mount.workload
    if recorded and (not bare or mount.path in world.known.sealed_now):
        return None
    if bare and _path_in_the_way(world, mount.path):
        return None
    return steps.Seal(mount.path, mount.workload, bare)


def _path_in_the_way(world: World, path: str) -> str | None:
    """An earlier path around or inside this one. Its volume must not get our directory."""
    bound = (each for record in world.known.volumes.values() for each in record.paths)
    sealed = (each for each in world.known.seals if not world.table.all_at(each))
    for other in (*bound, *sealed):
        if other != path and (is_within(path, other) or is_within(other, path)):
            return other
    return None


def _upkeep(world: World, view: View) -> Iterator[steps.Step]:
    if not view.attached:
        yield _attaching(view)[1]
    if view.staging or view.binds:
        return
    probed = view.notes.probed
    if view.record.in_use and (view.record.mountable is False or view.record.shared):
        # A pending detach waits for the volume to leave the report, and our attach for that detach.
        yield steps.ProveFree(view.volume, view.suspects)
    elif probed and view.disks == (probed.disk,) and world.now - probed.at >= _PROBE_INTERVAL:
        yield steps.Probe(view.volume, probed.disk)


def _attaching(view: View) -> tuple[str, steps.Attach]:
    claim = next((mount.claim for mount in view.mounts if mount.claim), None)
    takeover = any(mount.takeover for mount in view.mounts)
    latest = view.notes.attachment
    if latest and not latest.finished and latest.desired == "attached":
        step = steps.Attach(view.volume, claim, takeover, latest)
        return f"attaching: {latest.waiting_for}", step
    return "attaching", steps.Attach(view.volume, claim, takeover)


def _obstacle(world: World, view: View) -> Verdict | None:
    """What stands between the volume and its binds."""
    if view.dead:
        step = steps.Unmount(view.volume, view.dead[0].path, view.dead[0], pulled=True)
        return waiting("its disk was pulled away; unmounting", step)
    if view.record.shared:
        return failed("it is attached as shared, and a filesystem mounted twice is destroyed")
    if not view.record.mountable:
        if not view.attached:
            return waiting(*_attaching(view))
        return Verdict(State.WAITING, "reporting it to the service", needs_report=True)
    if view.staging:
        return None
    if world.table.all_at(staging := world.folders.staging(view.volume)):
        return failed(f"something else is mounted at {staging}")
    if not (world.out_of_patience or (view.attached and world.known.ever_reported)):
        return waiting("asking the service whether it is still attached here, and only here")
    if len(view.disks) != 1:
        return waiting(_why_no_disk(world, view))
    return _disk_verdict(view, view.disks[0])


def _why_no_disk(world: World, view: View) -> str:
    if view.disks:
        return f"several disks claim to be it: {', '.join(disk.name for disk in view.disks)}"
    on_xen = any(disk.name.startswith("xvd") for disk in world.disks.whole)
    hint = "; Xen disks have no serial, so they need --xen" if on_xen and not world.xen else ""
    return f"its disk has not appeared in {world.folders.sysfs}/block{hint}"


def _disk_verdict(view: View, disk: Disk) -> Verdict:
    # A name proves nothing after a reboot, unless the service or the filesystem confirms it.
    if disk.volume is None and not view.attached and view.record.uuid is None:
        return waiting(*_attaching(view))
    if view.notes.probed is None or view.notes.probed.disk != disk:
        return waiting(f"reading {disk.name}", steps.Probe(view.volume, disk))
    contents = view.notes.probed.contents
    if disk.volume is None and view.record.uuid not in (None, contents.uuid):
        # Even the service's word may be older than a swap of disks under this name.
        return failed(f"{disk.name} does not hold the filesystem that this volume had")
    if contents.filesystem is None:
        return _format_verdict(view, disk, contents)
    if not any(mount.filesystem in (None, contents.filesystem) for mount in view.mounts):
        return failed(f"it holds {contents.filesystem}, not {view.mounts[0].filesystem}")
    if not view.record.data_reported:
        # This ends the format grant, before there is any data that a second format could destroy.
        return Verdict(State.WAITING, "reporting its filesystem", needs_report=True)
    step = steps.Stage(view.volume, disk, contents.filesystem, contents.uuid, _options(view))
    return waiting(f"mounting {disk.name}", step)


def _format_verdict(view: View, disk: Disk, contents: Contents) -> Verdict:
    attachment = view.notes.attachment
    if attachment is None or not view.attached:
        return waiting(*_attaching(view))
    if objection := objection_to_format(contents, view.record, attachment):
        return failed(f"it has no ext4 or XFS to mount, and is not formatted because {objection}")
    if not any(mount.may_format for mount in view.mounts):
        return failed('it has no filesystem; format = "if-blank" would allow making one')
    kinds = {mount.filesystem for mount in view.mounts if mount.filesystem} or {"ext4"}
    if len(kinds) > 1:
        return failed("its workloads ask for different filesystems")
    (kind,) = kinds
    return waiting(f"formatting as {kind}", steps.Format(view.volume, disk, kind, attachment))


def _options(view: View) -> tuple[str, ...]:
    return tuple(dict.fromkeys(option for mount in view.mounts for option in mount.options))


def _mount_verdict(world: World, view: View, mount: Mount, obstacle: Verdict | None) -> Verdict:
    entry = view.binds.get(mount.path)
    if obstacle and view.dead:
        if entry not in view.dead or entry is None:
            return obstacle
        return waiting(obstacle.reason, steps.Unmount(view.volume, mount.path, entry, pulled=True))
    present = entry or view.staging
    if present and mount.filesystem not in (None, present.filesystem):
        return failed(f"it holds {present.filesystem}, not {mount.filesystem}")
    if entry:
        return _bound_verdict(world, view, mount, entry)
    if world.table.all_at(mount.path):
        return _occupied_verdict(world, view, mount.path)
    if other := _path_in_the_way(world, mount.path):
        return waiting(f"{other} overlaps it, and has to be released first")
    if seal := seal_step(world, mount):
        return waiting("preparing the directory", seal)
    if obstacle or view.staging is None:
        return obstacle or waiting("mounting")
    return waiting("binding", steps.Bind(view.volume, mount.path, view.staging, mount))


def _occupied_verdict(world: World, view: View, path: str) -> Verdict:
    for volume, record in world.known.volumes.items():
        if volume != view.volume and path in record.paths:
            return waiting(f"{volume} has to leave this path first")
    return failed(f"something else is mounted at {path}")


def _bound_verdict(world: World, view: View, mount: Mount, entry: Entry) -> Verdict:
    if world.table.visible_at(mount.path) != entry:
        return failed(f"another mount covers {mount.path}")
    if view.record.mountable is False:
        reason = "still mounted, but the service no longer counts it as attached here"
        return waiting(reason, _attaching(view)[1])
    if entry.root != f"/{mount.subpath}":
        step = steps.Unmount(view.volume, mount.path, entry)
        return waiting(f"unmounting {entry.root}, which is not the subpath asked for", step)
    if _flags_of(entry) != mount.flags:
        change = steps.SetFlags(view.volume, mount.path, entry, mount.flags)
        return waiting("changing the mount's options", change)
    if entry.options & _BROKEN and "ro" not in mount.flags:
        return failed("the filesystem has become read-only; see the kernel's log")
    if view.record.options is not None and set(view.record.options) != set(_options(view)):
        return Verdict(State.MOUNTED, "its changed options apply when the volume is next mounted")
    return Verdict(State.MOUNTED)


def _flags_of(entry: Entry) -> frozenset[str]:
    flags = entry.flags & (MOUNT_FLAGS | {"ro"})
    return flags if flags & ATIME_FLAGS else flags | {"strictatime"}


def _growth(view: View) -> steps.Grow | None:
    if view.staging is None or all("ro" in mount.flags for mount in view.mounts):
        return None
    for disk in view.disks:
        if disk.number == view.staging.number and disk.size > view.notes.grown_to:
            return steps.Grow(view.volume, disk, view.staging)
    return None
