"""`attachsvc agent drain` and `undrain`."""

from typing import TYPE_CHECKING, Annotated

import typer

from attachsvc.agent.folders import Folders
from attachsvc.cli.commands.agent.display import when_it_runs
from attachsvc.cli.commands.agent.options import (
    DEV,
    STATE,
    SYSFS,
    TIMEOUT,
    WORKLOADS,
    Dev,
    StateFolder,
    Sysfs,
    Timeout,
    Workloads,
)
from attachsvc.cli.commands.agent.wait import wait_until_none
from attachsvc.cli.exits import ExitCode, Stop
from attachsvc.cli.output import say

if TYPE_CHECKING:
    from attachsvc.agent.plan.progress import StatusLine
    from attachsvc.agent.status import Status


def drain(
    wait: Annotated[bool, typer.Option("--wait", help="Wait until all is detached.")] = False,
    timeout: Timeout = TIMEOUT,
    workloads: Workloads = WORKLOADS,
    state: StateFolder = STATE,
    sysfs: Sysfs = SYSFS,
    dev: Dev = DEV,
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

    folders = Folders(workloads, state, sysfs, dev)
    if wait and not folders.lock_file.exists():  # or a mistyped folder would look drained
        raise Stop(ExitCode.FAILED, f"no agent has ever run on {folders.state}; check --state")
    set_drained(folders, True)
    if wait:
        wait_until_none(remaining, folders, timeout, "not released")
        say("Drained: every volume is released.")
    else:
        say(f"Draining: the agent releases every volume{when_it_runs(folders)}.")


def undrain(
    workloads: Workloads = WORKLOADS,
    state: StateFolder = STATE,
    sysfs: Sysfs = SYSFS,
    dev: Dev = DEV,
) -> None:
    """End a drain."""
    from attachsvc.agent.state.drain import set_drained

    folders = Folders(workloads, state, sysfs, dev)
    set_drained(folders, False)
    say(f"Not drained: the agent mounts what is asked for{when_it_runs(folders)}.")
