"""`attachsvc agent wait`."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from attachsvc.agent.folders import Folders
from attachsvc.cli.commands.agent.display import subject
from attachsvc.cli.commands.agent.options import TIMEOUT, Timeout, takes_folders
from attachsvc.cli.exits import ExitCode, Stop
from attachsvc.cli.output import note
from attachsvc.common.errors import quoted

if TYPE_CHECKING:
    from attachsvc.agent.plan.progress import StatusLine
    from attachsvc.agent.status import Status

_POLL = 0.25


@takes_folders
def wait(
    workload: Annotated[str, typer.Argument(metavar="WORKLOAD", help="Its file's name.")],
    timeout: Timeout = TIMEOUT,
    *,
    folders: Folders,
) -> None:
    """Wait until all of a workload's mounts work."""
    from attachsvc.agent.plan.progress import MountState, StatusLine
    from attachsvc.agent.sources.workload_folder import read_wanted

    names = (workload, workload.removesuffix(".toml"))

    def missing(found: "Status") -> "list[StatusLine]":
        if found.drained:
            raise Stop(ExitCode.FAILED, "this instance is drained; see `attachsvc agent undrain`")
        if set(names) & set(found.forgotten):
            raise Stop(ExitCode.FAILED, f"the agent was told to forget {quoted(workload)}")
        wanted = read_wanted(folders)
        if mistake := next((it for it in wanted.mistakes if it.workload in (None, *names)), None):
            if mistake.transient:
                return [StatusLine(workload, None, None, MountState.WAITING, mistake.detail)]
            raise Stop(ExitCode.FAILED, mistake.detail)
        paths = {mount.path for mount in wanted.mounts if mount.workload in names}
        lines = [line for line in found.mounts if line.workload in names and line.path in paths]
        if not paths:
            raise Stop(ExitCode.FAILED, f"{folders.workloads} has no workload {quoted(workload)}")
        if unseen := paths - {line.path for line in lines}:  # the file changed between two reads
            return [StatusLine(workload, unseen.pop(), None, MountState.WAITING, "")]
        if found.notice and any(line.state == MountState.DRAINED for line in lines):
            raise Stop(ExitCode.FAILED, f"it is not mounted, since {found.notice}")
        # The start hook may itself be waiting for this command.
        return [e for e in lines if e.state != MountState.MOUNTED and not e.awaits_start]

    wait_until_none(missing, folders, timeout, "not mounted")


def wait_until_none(
    pending: "Callable[[Status], list[StatusLine]]", folders: Folders, timeout: float, what: str
) -> None:
    """Wait until nothing is pending, or the time is up.

    Each new reason is printed at once, so that a unit's log says what it is waiting for.
    """
    from attachsvc.agent.status import read_status

    deadline, said = time.monotonic() + timeout, list[str]()
    while lines := pending(found := read_status(folders)):
        causes = [": ".join(filter(None, (subject(each), each.reason))) for each in lines]
        if found.running is False:
            causes.append("no agent is running")
        if found.state_problem:
            causes.append(found.state_problem)
        if time.monotonic() >= deadline:
            raise Stop(ExitCode.FAILED, f"{what} after {timeout:g} s: {'; '.join(causes)}")
        for cause in (each for each in causes if each not in said):
            note(f"{what} yet: {cause}")
        said = causes
        time.sleep(_POLL)
