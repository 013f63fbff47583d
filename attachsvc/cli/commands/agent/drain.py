"""`attachsvc agent drain` and `undrain`."""

from typing import TYPE_CHECKING, Annotated

import typer

from attachsvc.agent.folders import Folders
from attachsvc.cli.commands.agent.display import when_it_runs
from attachsvc.cli.commands.agent.options import (
    TIMEOUT,
    Timeout,
    require_agent_has_run,
    takes_folders,
)
from attachsvc.cli.commands.agent.wait import wait_until_none
from attachsvc.cli.output import say

if TYPE_CHECKING:
    from attachsvc.agent.plan.progress import StatusLine
    from attachsvc.agent.status import Status


@takes_folders
def drain(
    wait: Annotated[bool, typer.Option("--wait", help="Wait until all is detached.")] = False,
    timeout: Timeout = TIMEOUT,
    *,
    folders: Folders,
) -> None:
    """Have the agent release every volume, until undrain.

    A drain lasts across restarts and reboots.
    """
    from attachsvc.agent.plan.progress import MountState
    from attachsvc.agent.state.drain import set_drained

    def remaining(found: "Status") -> "list[StatusLine]":
        return [
            line
            for line in found.mounts
            if line.state != MountState.DRAINED
            and (line.volume_id or line.state == MountState.RELEASING)
        ]

    if wait:
        require_agent_has_run(folders)  # or a mistyped folder would look drained
    set_drained(folders, True)
    if wait:
        wait_until_none(remaining, folders, timeout, "not released")
        say("Drained: every volume is released.")
    else:
        say(f"Draining: the agent releases every volume{when_it_runs(folders)}.")


@takes_folders
def undrain(folders: Folders) -> None:
    """End a drain."""
    from attachsvc.agent.state.drain import set_drained

    set_drained(folders, False)
    say(f"Not drained: the agent mounts what is asked for{when_it_runs(folders)}.")
