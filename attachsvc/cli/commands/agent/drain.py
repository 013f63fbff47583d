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

_STILL_ATTACHED = (
    "its disk is still here, but it is not the agent's to detach; `attachsvc explain` shows whose"
)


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
    from attachsvc.agent.host.disks import volumes_present
    from attachsvc.agent.plan.progress import MountState, StatusLine
    from attachsvc.agent.state.drain import set_drained
    from attachsvc.agent.status import read_status

    seen: set[str | None] = set()

    def remaining(found: "Status") -> "list[StatusLine]":
        """What the agent still has, or else what it has let go of without having it detached."""
        lines = [
            line
            for line in found.mounts
            if line.state != MountState.DRAINED
            and (line.volume_id or line.state == MountState.RELEASING)
        ]
        seen.update(line.volume_id for line in lines)
        return lines or [
            StatusLine(None, None, volume, MountState.KEPT, _STILL_ATTACHED)
            for volume in sorted(volumes_present(folders.sysfs) & seen)
        ]

    if wait:
        require_agent_has_run(folders)  # or a mistyped folder would look drained
        remaining(read_status(folders))  # before the agent can let go of any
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
