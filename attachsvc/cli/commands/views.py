"""devices, explain and status: the commands that only look."""

from collections.abc import Iterator
from typing import Annotated

import typer

from attachsvc import wire
from attachsvc.cli.checks import is_root
from attachsvc.cli.connection import AsJson, Instance, Volume, takes_client
from attachsvc.cli.jobs import progress
from attachsvc.cli.output import say, show_json, show_table
from attachsvc.cli.text import (
    age,
    ago,
    counted,
    event_in_words,
    named,
    pause_in_words,
    stamp,
    usage,
    waiting_for,
)
from attachsvc.cli.wording import with_flags
from attachsvc.client import Client
from attachsvc.common.mounts import stop_command

_UNFINISHED_SHOWN = 10
_TROUBLES_SHOWN = 5  # of each kind


@takes_client
def devices(
    client: Client,
    instance: Instance,
    fresh: Annotated[bool, typer.Option("--fresh", help="Read EC2, not the cache.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show which volume sits at which device of an instance."""
    mapping = client.mapping(instance, fresh=fresh)
    if as_json:
        return show_json(mapping)
    facts = f"{mapping.instance_state}, {mapping.instance_type}, {mapping.zone}"
    say(f"{named(mapping.instance_id, mapping.tags.get('Name'))}: {facts}")
    room = "" if mapping.free_slots is None else f"; room for {mapping.free_slots} more"
    volumes = counted(len(mapping.devices), "volume")
    say(f"{volumes}{room}; read from EC2 {ago(mapping.observed_at)}")
    if mapping.stale:
        say("STALE: the service cannot refresh this. `attachsvc status` says why.")
    if mapping.devices:
        say()
        show_table(
            [(e.device, e.volume_id, e.state, _notes(e, mapping)) for e in mapping.devices],
            header=("DEVICE", "VOLUME", "STATE", "NOTES"),
        )


def _notes(entry: wire.Attachment, mapping: wire.Mapping) -> str:
    notes = (
        "root" if is_root(entry, mapping) else not entry.managed and "attached by others",
        entry.shared and "shared",
        entry.delete_on_termination and not is_root(entry, mapping) and "deleted on termination",
        entry.claim and f"claim {entry.claim}",
        waiting_for(entry),
    )
    return "; ".join(each for each in notes if each)


@takes_client
def explain(client: Client, volume: Volume, as_json: AsJson = False) -> None:
    """Say where a volume is, why, and what to do next."""
    explanation = client.explain(volume)
    if as_json:
        return show_json(explanation)
    _show_volume(explanation)
    for each in explanation.attachments:
        say()
        show_table(_facts(each, explanation))
    for mount in explanation.other_mounts:
        say()
        instance = named(mount.instance_id, mount.instance_name)
        say(f"The agent on {instance} says: {_mount_in_words(mount)}")
    if explanation.jobs:
        say()
    for job in explanation.jobs:
        say(_job_in_words(job))
    if explanation.events:
        say()
    for event in explanation.events:
        say(event_in_words(event, with_volume=False))
    for warning in filter(None, (each.warning for each in explanation.attachments)):
        say()
        say(f"WARNING: {warning}")
    say()
    say(explanation.advice)
    if explanation.next_command:
        say(f"  {explanation.next_command}")


def _show_volume(explanation: wire.Explanation) -> None:
    seen = (
        f"read from EC2 {ago(explanation.observed_at)}"
        if explanation.observed_at
        else "not read from EC2"
    )
    state = explanation.volume_state or (
        "not found" if explanation.observed_at else "state unknown"
    )
    say(f"{explanation.volume_id}: {state}, {seen}")
    if explanation.ec2_problem:
        say(explanation.ec2_problem)
    if explanation.replaced_by:
        say(f"REPLACED by {explanation.replaced_by}")
    if explanation.growth_blocked:
        say(f"CANNOT GROW: {_block_in_words(explanation.growth_blocked)}")


def _facts(
    entry: wire.ExplainedAttachment, explanation: wire.Explanation
) -> Iterator[tuple[str, str]]:
    attachment = entry.attachment
    yield "Instance", f"{attachment.instance_id} ({entry.instance_state or 'state unknown'})"
    yield "State", attachment.state
    if attachment.waiting_for:
        yield "Waiting", waiting_for(attachment)
    if attachment.error:
        yield "Error", f"{with_flags(attachment.error.detail)} [{attachment.error.code}]"
    if attachment.revoked:
        yield "Revoked", "by an override; an admin's attach --restore lifts that"
    if attachment.device and attachment.state not in ("detached", "failed"):
        yield "Device", "  ".join(filter(None, (attachment.device, attachment.by_id_path)))
    yield "Asked", _request(entry)
    yield (
        "EC2 shows",
        entry.ec2_state or ("no attachment" if explanation.observed_at else "unknown"),
    )
    if entry.reported_mounted is None:
        yield "Agent", "has never reported, so whether it is mounted is unknown"
    elif entry.mounts or entry.held_by is not None:
        yield "Agent", f"last reported {ago(entry.reported_at)}"
    else:
        mounted = "mounted" if entry.reported_mounted else "not mounted"
        yield "Agent", f"reported it {mounted} {ago(entry.reported_at)}"
    for mount in entry.mounts:
        yield "Mount", _mount_in_words(mount)
    if entry.held_by is not None:
        yield "Held by", entry.held_by


def _mount_in_words(mount: wire.Mount) -> str:
    place = " ".join(filter(None, (mount.workload, mount.path)))
    state = ", ".join(filter(None, (mount.state, usage(mount.used_bytes, mount.size_bytes))))
    return ": ".join(filter(None, (place, state, mount.reason)))


def _request(entry: wire.ExplainedAttachment) -> str:
    if not entry.asked_by:
        return "not through this service"
    if entry.attachment.state == "failed":  # `desired` no longer says what was asked for
        return f"by {entry.asked_by} {ago(entry.asked_at)}"
    verb = "attach" if entry.attachment.desired == "attached" else "detach"
    claim = f" as claim {entry.attachment.claim}" if entry.attachment.claim else ""
    reason = f', reason: "{entry.reason}"' if entry.reason else ""
    return f"to {verb}{claim}, by {entry.asked_by} {ago(entry.asked_at)}{reason}"


@takes_client
def status(client: Client, as_json: AsJson = False) -> None:
    """Show the fleet in a few lines, troubles first."""
    fleet = client.status()
    if as_json:
        return show_json(fleet)
    troubles = [
        *_dataset_troubles(fleet),
        *_mount_troubles(fleet),
        *_job_troubles(fleet),
        *_troubles(fleet),
    ]
    for line in troubles:
        say(line)
    if fleet.unfinished:
        _show_unfinished(fleet)
    elif not (troubles or fleet.running_jobs):
        say("Nothing is stuck or unfinished.")
    running = [_job_in_words(each) for each in fleet.running_job_list]
    heading = f"{counted(fleet.running_jobs, 'job')} running"
    for line in _section(fleet.running_jobs, heading, running, "jobs --state running"):
        say(line)
    if fleet.waiting_claims:
        say(f"{counted(fleet.waiting_claims, 'claim')} waiting in line; see `attachsvc datasets`")
    if at_risk := fleet.delete_on_termination_volumes:
        volumes = counted(fleet.delete_on_termination, "data volume")
        say(
            f"WARNING: {volumes} would be deleted by a termination (DeleteOnTermination); "
            f"start with `attachsvc explain {at_risk[0]}`"
        )
    states = ", ".join(f"{count} {state}" for state, count in fleet.attachments.items() if count)
    say(f"{counted(fleet.instances, 'instance')}; attachments: {states or 'none'}")
    say(f"attachsvc {fleet.version} in {fleet.region}; last sweep: {ago(fleet.swept_at)}")


def _dataset_troubles(fleet: wire.Status) -> Iterator[str]:
    yield from _section(
        fleet.troubled_datasets,
        f"{counted(fleet.troubled_datasets, 'dataset')} LOST or in DISPUTE",
        [f"{each.name}: {each.reason}" for each in fleet.troubled_dataset_list],
        "datasets",
    )
    yield from _section(
        fleet.unknown_class_volumes,
        f"{counted(fleet.unknown_class_volumes, 'volume')} of an UNKNOWN class, which cannot grow, "
        "follow a claim or expire until the settings have that class again",
        [
            f"{named(each.volume_id, each.volume_name)}: class {each.tag}"
            for each in fleet.unknown_class_volume_list
        ],
        "volume list",
    )


def _mount_troubles(fleet: wire.Status) -> Iterator[str]:
    yield from _section(
        fleet.failed_mounts,
        f"{counted(fleet.failed_mounts, 'mount')} FAILED",
        [_mount_and_place(each) for each in fleet.failed_mount_list],
        "mounts --failed",
    )
    yield from _section(
        fleet.full_volumes,
        f"{counted(fleet.full_volumes, 'volume')} nearly FULL",
        [_mount_and_place(each) for each in fleet.full_volume_list],
        "mounts --fuller-than 90",
    )
    yield from _section(
        fleet.silent_agents,
        f"{counted(fleet.silent_agents, 'agent')} with mounted volumes stopped reporting",
        [
            f"{named(each.instance_id, each.instance_name)}, last heard {ago(each.reported_at)}; "
            f"if it has hung, `{stop_command(each.instance_id)}` frees its volumes for a takeover"
            for each in fleet.silent_agent_list
        ],
        "mounts",
    )


def _job_troubles(fleet: wire.Status) -> Iterator[str]:
    yield from _section(
        fleet.blocked_volumes,
        f"{counted(fleet.blocked_volumes, 'volume')} CANNOT GROW",
        [
            f"{named(each.volume_id, each.volume_name)}, {_block_in_words(each)}"
            for each in fleet.blocked_volume_list
        ],
        "events --kind growth_blocked,job_failed",
    )
    yield from _section(
        fleet.failed_jobs,
        f"{counted(fleet.failed_jobs, 'job')} FAILED in the last hour",
        [_job_in_words(each) for each in fleet.failed_job_list],
        "jobs --state failed",
    )
    yield from _section(
        fleet.kept_volumes,
        f"{counted(fleet.kept_volumes, 'old volume')} KEPT in doubt, and billed until an admin "
        "runs `attachsvc volume delete`",
        [f"{named(e.volume_id, e.volume_name)}: {e.reason}" for e in fleet.kept_volume_list],
        "volume list",
    )
    for each in fleet.classes:
        if each.nearly_full:
            how = "FULL" if each.volumes >= each.max_volumes else "nearly FULL"
            yield (
                f"The class {each.name} is {how}, with {each.volumes} of {each.max_volumes} "
                f"volumes; see `attachsvc volume list --class {each.name}`"
            )


def _job_in_words(job: wire.Job) -> str:
    volumes = ", ".join(job.volume_ids) or job.volume_id
    what = f"{job.kind} of {volumes}" if volumes else job.kind
    return f"{job.id}, {what}, by {job.actor} {ago(job.created_at)}; {job.state}: {progress(job)}"


def _block_in_words(block: wire.BlockedGrowth) -> str:
    again = f"; the service tries again from {stamp(block.until)}" if block.until else ""
    return f"{block.used_percent:.0f}% full: {block.reason}{again}"


def _section(count: int, heading: str, lines: list[str], command: str) -> Iterator[str]:
    if count:
        yield heading
    yield from (f"  {each}" for each in lines[:_TROUBLES_SHOWN])
    if lines and count > _TROUBLES_SHOWN:
        yield f"  and {count - _TROUBLES_SHOWN} more; see `attachsvc {command}`"


def _mount_and_place(mount: wire.Mount) -> str:
    volume = f"{named(mount.volume_id, mount.volume_name)} on " if mount.volume_id else ""
    return f"{volume}{named(mount.instance_id, mount.instance_name)}, {_mount_in_words(mount)}"


def _troubles(fleet: wire.Status) -> Iterator[str]:
    if fleet.pause.paused:
        yield f"PAUSED until `attachsvc resume`; {pause_in_words(fleet.pause)}"
    if fleet.ec2_problem:
        yield f"{fleet.ec2_problem}; run `attachsvc doctor` beside the service"
    if fleet.unheard_agents:
        agents = counted(fleet.unheard_agents, "agent")
        yield f"The service has just restarted, and has yet to hear from {agents} with mounts"
    if fleet.quarantined_letters:
        letters = counted(fleet.quarantined_letters, "letter")
        yield f"{letters} in quarantine; see `attachsvc quarantine list`"


def _show_unfinished(fleet: wire.Status) -> None:
    shown = fleet.unfinished[:_UNFINISHED_SHOWN]
    show_table(
        [(e.state, e.volume_id, e.instance_id, age(e.updated_at), waiting_for(e)) for e in shown],
        header=("STATE", "VOLUME", "INSTANCE", "FOR", "WAITING FOR"),
    )
    total = sum(fleet.attachments.get(each, 0) for each in ("attaching", "detaching", "uncertain"))
    if total > len(shown):
        say(f"and {total - len(shown)} more")
    say(f"Start with `attachsvc explain {shown[0].volume_id}`")
    say()
