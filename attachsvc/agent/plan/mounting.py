"""Planning for a volume that is wanted. Pure."""

from collections.abc import Iterator

from attachsvc.agent.model.disks import Contents, Disk
from attachsvc.agent.model.mounts import ATIME_FLAGS, MOUNT_FLAGS, MountEntry, is_within
from attachsvc.agent.model.wanted import WantedMount
from attachsvc.agent.plan import steps
from attachsvc.agent.plan.blankness import objection_to_format
from attachsvc.agent.plan.facts import HostFacts, VolumeFacts
from attachsvc.agent.plan.progress import MountProgress, MountState, StepAndLine, failed, waiting

_PROBE_INTERVAL = 30  # someone may repair or format by hand a disk that we refused
_BROKEN = frozenset({"ro", "emergency_ro", "shutdown"})


def plan_wanted(host: HostFacts, facts: VolumeFacts) -> Iterator[StepAndLine]:
    paths = {mount.path: mount.workload for mount in facts.mounts}
    record_paths = None
    if facts.record.unexplained or not paths.items() <= facts.record.paths.items():
        record_paths = steps.RecordPaths(facts.volume, paths)
    obstacle = waiting("recording it", record_paths) if record_paths else _obstacle(host, facts)
    if not record_paths:
        yield from ((step, None) for step in _background_steps(host, facts))
    yield (obstacle.step if obstacle else None), None
    for mount in facts.mounts:
        progress = _mount_progress(host, facts, mount, obstacle)
        step = None if record_paths else progress.step
        yield step, progress.line(host, mount.workload, mount.path, facts.volume)
    if not obstacle and (grow := _growth(facts)):
        line = waiting("growing the filesystem", grow).line(host, None, None, facts.volume)
        yield grow, line if grow.key in host.failures else None


def seal_step(host: HostFacts, mount: WantedMount) -> steps.Seal | None:
    bare = not host.table.all_at(mount.path)
    recorded = host.ledger.seals.get(mount.path) == mount.workload
    if recorded and (not bare or mount.path in host.ledger.sealed_now):
        return None
    if bare and _path_in_the_way(host, mount.path):
        return None
    return steps.Seal(mount.path, mount.workload, bare)


def _path_in_the_way(host: HostFacts, path: str) -> str | None:
    """An earlier path around or inside this one. Its volume must not get our directory."""
    bound = (each for record in host.ledger.volumes.values() for each in record.paths)
    sealed = (each for each in host.ledger.seals if not host.table.all_at(each))
    for other in (*bound, *sealed):
        if other != path and (is_within(path, other) or is_within(other, path)):
            return other
    return None


def _background_steps(host: HostFacts, facts: VolumeFacts) -> Iterator[steps.AgentStep]:
    if not facts.attached:
        yield _attaching(facts)[1]
    if facts.staging or facts.binds:
        return
    probed = facts.cached.probed
    if facts.record.in_use and (facts.record.mountable is False or facts.record.shared):
        # A pending detach waits for the volume to leave the report, and our attach for that detach.
        yield steps.ProveFree(facts.volume, facts.disks_to_check)
    elif probed and facts.disks == (probed.disk,) and host.now - probed.at >= _PROBE_INTERVAL:
        yield steps.Probe(facts.volume, probed.disk)


def _attaching(facts: VolumeFacts) -> tuple[str, steps.Attach]:
    claim = next((mount.claim for mount in facts.mounts if mount.claim), None)
    takeover = any(mount.takeover for mount in facts.mounts)
    latest = facts.cached.attachment
    if latest and not latest.finished and latest.desired == "attached":
        step = steps.Attach(facts.volume, claim, takeover, latest)
        return f"attaching: {latest.waiting_for}", step
    return "attaching", steps.Attach(facts.volume, claim, takeover)


def _obstacle(host: HostFacts, facts: VolumeFacts) -> MountProgress | None:
    """Why the volume cannot be bound to its paths yet, if it cannot."""
    if facts.dead:
        step = steps.Unmount(facts.volume, facts.dead[0].path, facts.dead[0], pulled=True)
        return waiting("its disk was pulled away; unmounting", step)
    if facts.record.shared:
        return failed("it is attached as shared, and a filesystem mounted twice is destroyed")
    if not facts.record.mountable:
        if not facts.attached:
            return waiting(*_attaching(facts))
        return MountProgress(MountState.WAITING, "reporting it to the service", needs_report=True)
    if facts.staging:
        return None
    if host.table.all_at(staging := host.staging_path(facts.volume)):
        return failed(f"something else is mounted at {staging}")
    if not (host.startup_wait_over or (facts.attached and host.ledger.ever_reported)):
        return waiting("asking the service whether it is still attached here, and only here")
    if len(facts.disks) != 1:
        return waiting(_why_no_disk(host, facts))
    return _disk_progress(facts, facts.disks[0])


def _why_no_disk(host: HostFacts, facts: VolumeFacts) -> str:
    if facts.disks:
        return f"several disks claim to be it: {', '.join(disk.name for disk in facts.disks)}"
    on_xen = any(disk.name.startswith("xvd") for disk in host.disks.whole)
    hint = "; Xen disks have no serial, so they need --xen" if on_xen and not host.xen else ""
    return f"its disk has not appeared in {host.sysfs}/block{hint}"


def _disk_progress(facts: VolumeFacts, disk: Disk) -> MountProgress:
    # A name proves nothing after a reboot, unless the service or the filesystem confirms it.
    if disk.volume is None and not facts.attached and facts.record.uuid is None:
        return waiting(*_attaching(facts))
    if facts.cached.probed is None or facts.cached.probed.disk != disk:
        return waiting(f"reading {disk.name}", steps.Probe(facts.volume, disk))
    contents = facts.cached.probed.contents
    if disk.volume is None and facts.record.uuid not in (None, contents.uuid):
        # Even the service's word may be older than a swap of disks under this name.
        return failed(f"{disk.name} does not hold the filesystem that this volume had")
    if contents.filesystem is None:
        return _format_progress(facts, disk, contents)
    if not any(mount.filesystem in (None, contents.filesystem) for mount in facts.mounts):
        return failed(f"it holds {contents.filesystem}, not {facts.mounts[0].filesystem}")
    if not facts.record.data_reported:
        # This ends the format grant, before there is any data that a second format could destroy.
        return MountProgress(MountState.WAITING, "reporting its filesystem", needs_report=True)
    step = steps.Stage(facts.volume, disk, contents.filesystem, contents.uuid, _options(facts))
    return waiting(f"mounting {disk.name}", step)


def _format_progress(facts: VolumeFacts, disk: Disk, contents: Contents) -> MountProgress:
    attachment = facts.cached.attachment
    if attachment is None or not facts.attached:
        return waiting(*_attaching(facts))
    if objection := objection_to_format(contents, facts.record, attachment):
        return failed(f"it has no ext4 or XFS to mount, and is not formatted because {objection}")
    if not any(mount.may_format for mount in facts.mounts):
        if not contents.zeroes and not attachment.encrypted:
            return failed("it has no filesystem, and is not zeroes either, so it may be damaged")
        return failed('it has no filesystem; format = "if-blank" would allow making one')
    kinds = {mount.filesystem for mount in facts.mounts if mount.filesystem} or {"ext4"}
    if len(kinds) > 1:
        return failed("its workloads ask for different filesystems")
    (kind,) = kinds
    return waiting(
        f"formatting as {kind}", steps.Format(facts.volume, disk, kind, attachment, contents)
    )


def _options(facts: VolumeFacts) -> tuple[str, ...]:
    return tuple(dict.fromkeys(option for mount in facts.mounts for option in mount.options))


def _mount_progress(
    host: HostFacts, facts: VolumeFacts, mount: WantedMount, obstacle: MountProgress | None
) -> MountProgress:
    entry = facts.binds.get(mount.path)
    if obstacle and facts.dead:
        if entry not in facts.dead or entry is None:
            return obstacle
        return waiting(obstacle.reason, steps.Unmount(facts.volume, mount.path, entry, pulled=True))
    present = entry or facts.staging
    if present and mount.filesystem not in (None, present.filesystem):
        return failed(f"it holds {present.filesystem}, not {mount.filesystem}")
    if entry:
        return _bound_progress(host, facts, mount, entry)
    if host.table.all_at(mount.path):
        return _occupied_progress(host, facts, mount.path)
    if other := _path_in_the_way(host, mount.path):
        return waiting(f"{other} overlaps it, and has to be released first")
    if seal := seal_step(host, mount):
        return waiting("preparing the directory", seal)
    if obstacle or facts.staging is None:
        return obstacle or waiting("mounting")
    return waiting("binding", steps.Bind(facts.volume, mount.path, facts.staging, mount))


def _occupied_progress(host: HostFacts, facts: VolumeFacts, path: str) -> MountProgress:
    for volume, record in host.ledger.volumes.items():
        if volume != facts.volume and path in record.paths:
            return waiting(f"{volume} has to leave this path first")
    return failed(f"something else is mounted at {path}")


def _bound_progress(
    host: HostFacts, facts: VolumeFacts, mount: WantedMount, entry: MountEntry
) -> MountProgress:
    if host.table.visible_at(mount.path) != entry:
        return failed(f"another mount covers {mount.path}")
    if facts.record.mountable is False:
        reason = "still mounted, but the service no longer counts it as attached here"
        return waiting(reason, _attaching(facts)[1])
    if entry.root != f"/{mount.subpath}":
        step = steps.Unmount(facts.volume, mount.path, entry)
        return waiting(f"unmounting {entry.root}, which is not the subpath asked for", step)
    if _flags_of(entry) != mount.flags:
        change = steps.SetFlags(facts.volume, mount.path, entry, mount.flags)
        return waiting("changing the mount's options", change)
    if entry.options & _BROKEN and "ro" not in mount.flags:
        return failed("the filesystem has become read-only; see the kernel's log")
    if facts.record.options is not None and set(facts.record.options) != set(_options(facts)):
        return MountProgress(
            MountState.MOUNTED, "its changed options apply when the volume is next mounted"
        )
    return MountProgress(MountState.MOUNTED)


def _flags_of(entry: MountEntry) -> frozenset[str]:
    flags = entry.flags & (MOUNT_FLAGS | {"ro"})
    return flags if flags & ATIME_FLAGS else flags | {"strictatime"}


def _growth(facts: VolumeFacts) -> steps.Grow | None:
    if facts.staging is None or all("ro" in mount.flags for mount in facts.mounts):
        return None
    for disk in facts.disks:
        if disk.number == facts.staging.number and disk.size > facts.cached.grown_to:
            return steps.Grow(facts.volume, disk, facts.staging)
    return None
