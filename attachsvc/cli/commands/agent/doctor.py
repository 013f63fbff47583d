"""`attachsvc agent doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from attachsvc.agent.folders import Folders
from attachsvc.cli.commands.agent.options import (
    DEV,
    FSTAB,
    SETTING_FLAGS,
    STATE,
    SYSFS,
    WORKLOADS,
    Dev,
    InstanceId,
    StateFolder,
    Sysfs,
    Workloads,
)
from attachsvc.cli.exits import ExitCode
from attachsvc.cli.flags import takes_settings
from attachsvc.cli.output import say, show_json, show_table
from attachsvc.core.findings import Verdict
from attachsvc.core.ids import parse_instance_id
from attachsvc.settings import ClientSettings


@takes_settings(ClientSettings, SETTING_FLAGS)
def doctor(
    settings: ClientSettings,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    instance_id: InstanceId = None,
    fstab: Annotated[
        Path, typer.Option(metavar="FILE", help="Checked for paths that a workload has too.")
    ] = FSTAB,
    workloads: Workloads = WORKLOADS,
    state: StateFolder = STATE,
    sysfs: Sysfs = SYSFS,
    dev: Dev = DEV,
) -> None:
    """Check that the agent can work here, and say what to fix.

    Give it the settings of `agent run`. It claims and mounts nothing.
    """
    from attachsvc.agent.doctor import examine
    from attachsvc.logs import configure_logging

    configure_logging("error")
    instance = None if instance_id is None else parse_instance_id(instance_id)
    findings = examine(settings, Folders(workloads, state, sysfs, dev), instance, fstab)
    failed = dict.fromkeys(each.check for each in findings if each.verdict is Verdict.FAILED)
    if as_json:
        show_json({"ok": not failed, "findings": findings})
    else:
        show_table((each.verdict, each.check, each.detail) for each in findings)
        say()
        say(f"Fix: {', '.join(failed)}." if failed else "Nothing failed.")
    if failed:
        raise typer.Exit(ExitCode.FAILED)
