"""`attachsvc agent status`."""

from typing import Annotated

import typer

from attachsvc.agent.folders import Folders
from attachsvc.cli.commands.agent.display import show_status
from attachsvc.cli.commands.agent.options import takes_folders
from attachsvc.cli.output import note
from attachsvc.shared_folder import warning_for_agent


@takes_folders
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    folders: Folders,
) -> None:
    """Show each mount, its state and why."""
    from attachsvc.agent.status import read_status

    found = read_status(folders)
    if warning := warning_for_agent(folders.state):
        note(f"Warning: {warning}")
    if as_json:
        print(found.to_json())
    else:
        show_status(found)
