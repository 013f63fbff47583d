"""`attachsvc agent …`. The agent's modules are imported on use, to keep other commands quick."""

import signal
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from attachsvc.agent.folders import Folders
from attachsvc.cli.connection import parse_seconds
from attachsvc.cli.exits import ExitCode, Stop
from attachsvc.cli.flags import takes_settings
from attachsvc.cli.output import say, show_table
from attachsvc.core.errors import quoted
from attachsvc.core.ids import parse_instance_id
from attachsvc.settings import ClientSettings

if TYPE_CHECKING:
    from attachsvc.agent.status import Status
    from attachsvc.agent.verdicts import Line

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Mount the volumes that the workload files ask for.",
)

_WORKLOADS = Path("/etc/attachsvc/workloads.d")
_STATE = Path("/var/lib/attachsvc")
_SYSFS, _DEV = Path("/sys"), Path("/dev")
_TIMEOUT = 300
_POLL = 0.25
_FLAGS = ["url", "token_file", "ca_file", "audience", "sts_endpoint", "login_with", "log_level"]


def _parse_folder(text: str) -> Path:
    # Path("") is the current folder, whose lack of workload files would release everything.
    if text == "":
        raise typer.BadParameter("it is empty")
    return Path(text)


def _folder_option(help_text: str) -> Any:
    return typer.Option(parser=_parse_folder, metavar="DIR", help=help_text)


Workloads = Annotated[Path, _folder_option("The folder of workload files.")]
StateFolder = Annotated[Path, _folder_option("The agent's own folder.")]
Sysfs = Annotated[Path, _folder_option("Where sysfs is mounted.")]
Dev = Annotated[Path, _folder_option("Where the device nodes are.")]
Timeout = Annotated[
    float,
    typer.Option(parser=parse_seconds, metavar="DURATION", help="When to give up waiting."),
]


@app.command()
@takes_settings(ClientSettings, _FLAGS)
def run(
    settings: ClientSettings,
    once: Annotated[
        bool, typer.Option("--once", help="Converge and exit: 0 if all is as asked, else 1.")
    ] = False,
    timeout: Timeout = _TIMEOUT,
    instance_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Default: ask the metadata service.")
    ] = None,
    xen: Annotated[
        bool, typer.Option("--xen", help="Find disks that have no serial by their device name.")
    ] = False,
    workloads: Workloads = _WORKLOADS,
    state: StateFolder = _STATE,
    sysfs: Sysfs = _SYSFS,
    dev: Dev = _DEV,
) -> None:
    """Make the mounts that are asked for, and release the rest.

    Stopping it unmounts nothing.
    """
    from attachsvc.agent.imds import Imds
    from attachsvc.agent.login import connect
    from attachsvc.agent.loop import Agent
    from attachsvc.agent.syscalls import keep_heap_small
    from attachsvc.logs import configure_logging

    keep_heap_small()
    configure_logging(settings.log_level)
    instance = Imds().instance_id() if instance_id is None else parse_instance_id(instance_id)
    folders, stopped = Folders(workloads, state, sysfs, dev), _stop_on_signal()
    with Agent(folders, instance, connect(settings), xen=xen) as agent:
        if not once:
            return agent.run(stopped)
        result = agent.converge(timeout, stopped)
    _show(result)
    if not result.as_asked:
        raise Stop(ExitCode.FAILED, "not everything is as asked")


@app.command()
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    workloads: Workloads = _WORKLOADS,
    state: StateFolder = _STATE,
    sysfs: Sysfs = _SYSFS,
    dev: Dev = _DEV,
) -> None:
    """Show each mount, its state and why."""
    from attachsvc.agent.status import read_status

    found = read_status(Folders(workloads, state, sysfs, dev))
    if as_json:
        print(found.to_json())
    else:
        _show(found)


@app.command()
def wait(
    workload: Annotated[str, typer.Argument(metavar="WORKLOAD", help="Its file's name.")],
    timeout: Timeout = _TIMEOUT,
    workloads: Workloads = _WORKLOADS,
    state: StateFolder = _STATE,
    sysfs: Sysfs = _SYSFS,
    dev: Dev = _DEV,
) -> None:
    """Wait for a workload's mounts, as in ExecStartPre."""
    from attachsvc.agent.verdicts import State
    from attachsvc.agent.workloads import read_wishes

    folders, names = (
        Folders(workloads, state, sysfs, dev),
        (workload, workload.removesuffix(".toml")),
    )

    def missing(found: "Status") -> "list[Line]":
        if found.drained:
            raise Stop(ExitCode.FAILED, "this instance is drained; see `attachsvc agent undrain`")
        wishes = read_wishes(folders)
        for mistake in (each for each in wishes.mistakes if each.workload in (None, *names)):
            raise Stop(ExitCode.FAILED, mistake.detail)
        paths = {mount.path for mount in wishes.mounts if mount.workload in names}
        lines = [line for line in found.mounts if line.workload in names and line.path in paths]
        if not paths or paths != {line.path for line in lines}:
            raise Stop(ExitCode.FAILED, f"{workloads} has no workload {quoted(workload)}")
        return [line for line in lines if line.state != State.MOUNTED]

    _wait_until_none(missing, folders, timeout, "not mounted")


@app.command()
def drain(
    wait: Annotated[bool, typer.Option("--wait", help="Wait until all is detached.")] = False,
    timeout: Timeout = _TIMEOUT,
    workloads: Workloads = _WORKLOADS,
    state: StateFolder = _STATE,
    sysfs: Sysfs = _SYSFS,
    dev: Dev = _DEV,
) -> None:
    """Have the agent release every volume, until undrain.

    A drain lasts across restarts and reboots.
    """
    from attachsvc.agent.drain import set_drained
    from attachsvc.agent.verdicts import State

    def remaining(found: "Status") -> "list[Line]":
        return [
            line
            for line in found.mounts
            if line.state != State.DRAINED and (line.volume_id or line.state == State.RELEASING)
        ]

    folders = Folders(workloads, state, sysfs, dev)
    if wait and not folders.lock_file.exists():  # or a mistyped folder would look drained
        raise Stop(ExitCode.FAILED, f"no agent has ever run on {folders.state}; check --state")
    set_drained(folders, True)
    if wait:
        _wait_until_none(remaining, folders, timeout, "not released")
        say("Drained: every volume is released.")
    else:
        say(f"Draining: the agent releases every volume{_when(folders)}.")


@app.command()
def undrain(
    workloads: Workloads = _WORKLOADS,
    state: StateFolder = _STATE,
    sysfs: Sysfs = _SYSFS,
    dev: Dev = _DEV,
) -> None:
    """End a drain."""
    from attachsvc.agent.drain import set_drained

    folders = Folders(workloads, state, sysfs, dev)
    set_drained(folders, False)
    say(f"Not drained: the agent mounts what is asked for{_when(folders)}.")


@app.command()
def cleanup(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what it would do.")] = False,
    workloads: Workloads = _WORKLOADS,
    state: StateFolder = _STATE,
    sysfs: Sysfs = _SYSFS,
    dev: Dev = _DEV,
) -> None:
    """Tidy the state folder, and list what is left over.

    Only the empty directories of volumes that are gone are removed.
    """
    from attachsvc.agent.cleanup import remove_if_empty
    from attachsvc.agent.status import read_status
    from attachsvc.agent.verdicts import State

    folders = Folders(workloads, state, sysfs, dev)
    found = read_status(folders)
    for leftover in found.leftovers if dry_run else map(remove_if_empty, found.leftovers):
        if leftover.reason:
            say(f"keeping {leftover.path}: {leftover.reason}")
        else:
            say(f"{'would remove' if dry_run else 'removed'} the empty directory {leftover.path}")
    unwanted = [line for line in found.mounts if line.state == State.RELEASING]
    for line in unwanted:
        say(f"the agent releases {_subject(line)}{_when(folders)}: {line.reason}")
    if not found.leftovers and not unwanted:
        say("Nothing is left over.")


def _stop_on_signal() -> Callable[[], bool]:
    received: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda each, _frame: received.append(each))
    return lambda: bool(received)


def _wait_until_none(
    pending: "Callable[[Status], list[Line]]", folders: Folders, timeout: float, what: str
) -> None:
    from attachsvc.agent.status import read_status

    deadline = time.monotonic() + timeout
    while lines := pending(found := read_status(folders)):
        if time.monotonic() >= deadline:
            causes = [": ".join(filter(None, (_subject(each), each.reason))) for each in lines]
            causes += ["no agent is running"] if found.running is False else []
            raise Stop(ExitCode.FAILED, f"{what} after {timeout:g} s: {'; '.join(causes)}")
        time.sleep(_POLL)


def _subject(line: "Line") -> str:
    return " at ".join(filter(None, (line.volume_id, line.path)))


def _when(folders: Folders) -> str:
    from attachsvc.agent.lock import is_running

    return " when it next runs" if is_running(folders) is False else ""


def _show(found: "Status") -> None:
    rows = [(m.workload, m.path, m.volume_id, m.state.value, m.reason) for m in found.mounts]
    if rows:
        show_table(rows, ("WORKLOAD", "PATH", "VOLUME", "STATE", "WHY"))
    else:
        say("No workload asks for a mount.")
    for remark in _remarks(found):
        say(remark)


def _remarks(found: "Status") -> Iterable[str]:
    yield from (
        f"Left alone: {each.path}: {each.reason}" for each in found.leftovers if each.reason
    )
    if found.service_problem:
        yield f"The last report to the service failed: {found.service_problem}"
    if found.drained:
        yield "This instance is drained."
    if found.running is False:
        yield "No agent is running."
