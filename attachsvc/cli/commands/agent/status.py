"""`attachsvc agent status`."""

from typing import Annotated

import typer

from attachsvc.agent.folders import Folders
from attachsvc.cli.commands.agent.display import show_status
from attachsvc.cli.commands.agent.options import takes_folders


@takes_folders
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    folders: Folders,
) -> None:
    """Show each mount, its state and why."""
    from attachsvc.agent.status import read_status

    found = read_status(folders)
    if as_json:
        print(found.to_json())
    else:
        show_status(found)
