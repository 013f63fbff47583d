"""`attachsvc agent status`."""

from typing import Annotated

import typer

from attachsvc.agent.folders import Folders
from attachsvc.cli.commands.agent.display import show_status
from attachsvc.cli.commands.agent.options import (
    DEV,
    STATE,
    SYSFS,
    WORKLOADS,
    Dev,
    StateFolder,
    Sysfs,
    Workloads,
)
from attachsvc.cli.output import note
from attachsvc.shared_folder import warning_for_agent


def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    workloads: Workloads = WORKLOADS,
    state: StateFolder = STATE,
    sysfs: Sysfs = SYSFS,
    dev: Dev = DEV,
) -> None:
    """Show each mount, its state and why."""
    from attachsvc.agent.status import read_status

    folders = Folders(workloads, state, sysfs, dev)
    found = read_status(folders)
    if warning := warning_for_agent(folders.state):
        note(f"Warning: {warning}")
    if as_json:
        print(found.to_json())
    else:
        show_status(found)
