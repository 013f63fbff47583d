"""`attachsvc agent forget`."""

from typing import TYPE_CHECKING, Annotated

import typer

from attachsvc.agent.folders import Folders
from attachsvc.cli.commands.agent.options import (
    TIMEOUT,
    Timeout,
    require_agent_has_run,
    takes_folders,
)
from attachsvc.cli.commands.agent.wait import wait_until_none
from attachsvc.cli.exits import ExitCode, Stop
from attachsvc.cli.output import say
from attachsvc.common.errors import quoted

if TYPE_CHECKING:
    from attachsvc.agent.plan.progress import StatusLine
    from attachsvc.agent.status import Status


@takes_folders
def forget(
    workload: Annotated[str, typer.Argument(metavar="WORKLOAD", help="Its file's name.")],
    timeout: Timeout = TIMEOUT,
    *,
    folders: Folders,
) -> None:
    """Stop managing a workload, and leave it mounted and attached.

    Its file is ignored until it is written again, and removing it releases nothing.
    """
    from attachsvc.agent.model.wanted import WORKLOAD_FOLDER, source_of
    from attachsvc.agent.plan.progress import MountState
    from attachsvc.agent.sources.combine import Workload
    from attachsvc.agent.sources.workload_folder import WorkloadFolder
    from attachsvc.agent.state.forgotten import mark_forgotten
    from attachsvc.agent.status import read_status

    require_agent_has_run(folders)  # a marker in a mistyped folder would protect nothing
    before = read_status(folders)
    known = {*before.forgotten, *(line.workload for line in before.mounts)}
    name = workload if workload in known else workload.removesuffix(".toml")
    if name not in known or source_of(name) != WORKLOAD_FOLDER:
        raise Stop(ExitCode.FAILED, f"{folders.workloads} has no workload {quoted(workload)}")
    _require_on_record_as(name, before, folders)
    files = (each for each in WorkloadFolder(folders.workloads)() if isinstance(each, Workload))
    mark_forgotten(folders, name, next((it.modified for it in files if it.name == name), None))
    if not before.running:
        say(f"The agent forgets {name} when it next runs. Its file can be removed now.")
        return
    volumes = {line.volume_id for line in before.mounts if line.workload == name} - {None}

    def remaining(found: "Status") -> "list[StatusLine]":
        return [
            line
            for line in found.mounts
            if (line.workload == name and line.path)
            or (line.volume_id in volumes and not line.path and line.state != MountState.WAITING)
        ]

    wait_until_none(remaining, folders, timeout, "not forgotten")
    say(f"Forgot {name}. Its volumes stay mounted and attached, and its file can be removed.")


def _require_on_record_as(name: str, status: "Status", folders: Folders) -> None:
    """The agent forgets by the name in its records, and would release a path that has another."""
    from attachsvc.agent.state.ledger import Ledger

    records = Ledger(folders, None).now.volumes
    for line in (each for each in status.mounts if each.workload == name and each.path):
        record = records.get(line.volume_id or "")
        if record and record.paths.get(line.path or "", name) != name:
            raise Stop(
                ExitCode.FAILED,
                f"{line.path} is not on record as {name}'s yet; let the agent run, and try again",
            )
