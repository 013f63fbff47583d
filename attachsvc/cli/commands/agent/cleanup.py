"""`attachsvc agent cleanup`."""

from typing import Annotated

import typer

from attachsvc.agent.folders import Folders
from attachsvc.cli.commands.agent.display import subject, when_it_runs
from attachsvc.cli.commands.agent.options import takes_folders
from attachsvc.cli.output import say


@takes_folders
def cleanup(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what it would do.")] = False,
    *,
    folders: Folders,
) -> None:
    """Tidy the runtime folder, and list what is left over.

    Only the empty directories of volumes that are gone are removed.
    """
    from attachsvc.agent.perform.leftovers import remove_if_empty
    from attachsvc.agent.plan.progress import MountState
    from attachsvc.agent.status import read_status

    found = read_status(folders)
    for leftover in found.leftovers if dry_run else map(remove_if_empty, found.leftovers):
        if leftover.reason:
            say(f"keeping {leftover.path}: {leftover.reason}")
        else:
            say(f"{'would remove' if dry_run else 'removed'} the empty directory {leftover.path}")
    unwanted = [line for line in found.mounts if line.state == MountState.RELEASING]
    for line in unwanted:
        say(f"the agent releases {subject(line)}{when_it_runs(folders)}: {line.reason}")
    if not found.leftovers and not unwanted:
        say("Nothing is left over.")
