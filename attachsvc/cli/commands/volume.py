"""The commands under `attachsvc volume`."""

from typing import Annotated

import typer

from attachsvc import wire
from attachsvc.cli.commands import restore, volume_jobs
from attachsvc.cli.connection import AsJson, Volume, takes_client
from attachsvc.cli.output import say, show_json, show_table
from attachsvc.cli.text import age, counted
from attachsvc.cli.values import parse_tags
from attachsvc.client import Client

app = typer.Typer(no_args_is_help=True, help="List and look after volumes.")


@app.command("list")
@takes_client
def list_volumes(
    client: Client,
    state: Annotated[
        str | None, typer.Option("--state", metavar="STATE", help="Such as available or in-use.")
    ] = None,
    zone: Annotated[str | None, typer.Option("--zone", metavar="ZONE", help="Only there.")] = None,
    class_name: Annotated[
        str | None, typer.Option("--class", metavar="NAME", help="Only of this class.")
    ] = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only with it. May be repeated.")
    ] = None,
    set_aside: Annotated[
        bool, typer.Option("--set-aside", help="Only those that claims avoid.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the volumes that have an attachsvc:group tag, and those that are set aside."""
    if state not in (None, *wire.VOLUME_STATES):
        raise typer.BadParameter(f"use {', '.join(wire.VOLUME_STATES)}", param_hint="--state")
    found = client.volumes(
        state=state,
        zone=zone,
        class_name=class_name,
        tags=parse_tags(tag),
        set_aside=set_aside or None,
    )
    volumes = list(found)
    if as_json:
        return show_json(volumes)
    if not volumes:
        return say("No volume found. Only those with an attachsvc:group tag are listed.")
    header = ("VOLUME", "NAME", "SIZE", "TYPE", "ZONE", "HOLDER", "IDLE", "NOTES")
    show_table(map(_row, volumes), header)
    total = sum(each.size_gib or 0 for each in volumes)
    idle = sum(each.size_gib or 0 for each in volumes if each.idle_since)
    say(f"{counted(len(volumes), 'volume')}, {total:,} GiB, of which {idle:,} GiB idle.")
    if old := [each.size_gib or 0 for each in volumes if each.replaced_by]:
        say(f"Replaced, and billed until deleted: {counted(len(old), 'volume')}, {sum(old):,} GiB.")


@app.command("clear")
@takes_client
def clear(client: Client, volume: Volume, as_json: AsJson = False) -> None:
    """Put a volume that was set aside back in its pool, once the cause is mended."""
    cleared = client.clear_set_aside(volume)
    if as_json:
        return show_json(cleared)
    say(f"{cleared.volume_id} is not set aside now, so claims take it like any other.")


for _command in (
    volume_jobs.create,
    volume_jobs.grow,
    volume_jobs.move,
    restore.restore,
    volume_jobs.delete,
    volume_jobs.forget,
):
    app.command()(_command)


def _row(volume: wire.Volume) -> tuple[str | None, ...]:
    notes = (
        volume.state not in ("available", "in-use") and volume.state,
        *(each.state for each in volume.attachments if each.state != "attached"),
        volume.class_name and f"class {volume.class_name}",
        volume.replaced_by and f"replaced by {volume.replaced_by}",
        volume.set_aside and f"set aside: {volume.set_aside.reason}",
    )
    return (
        volume.volume_id,
        volume.name,
        None if volume.size_gib is None else f"{volume.size_gib} GiB",
        volume.type,
        volume.zone,
        ", ".join(each.instance_id for each in volume.attachments) or None,
        age(volume.idle_since) if volume.idle_since else None,
        "; ".join(each for each in notes if each),
    )
