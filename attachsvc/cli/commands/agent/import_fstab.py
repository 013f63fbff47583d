"""`attachsvc agent import-fstab`."""

from pathlib import Path
from typing import Annotated

import typer

from attachsvc.agent.folders import FSTAB, Folders
from attachsvc.cli.commands.agent.options import takes_folders
from attachsvc.cli.exits import ExitCode, Stop
from attachsvc.cli.flags import takes_settings
from attachsvc.cli.output import note, say
from attachsvc.settings import ClientSettings


@takes_settings(ClientSettings, ["nvme_model"])
@takes_folders
def import_fstab(
    settings: ClientSettings,
    fstab: Annotated[Path, typer.Argument(metavar="[FSTAB]", help="It is only read.")] = FSTAB,
    write: Annotated[bool, typer.Option("--write", help="Write the files.")] = False,
    *,
    folders: Folders,
) -> None:
    """Print or write a workload file for each EBS data volume in an fstab.

    Each line that is left out is named on standard error, with the reason.
    """
    from attachsvc.agent.fstab import importing
    from attachsvc.agent.fstab.devices import Devices
    from attachsvc.agent.host.commands import cause_of
    from attachsvc.agent.host.fstab import read_fstab

    lines = read_fstab(fstab)
    try:
        found = importing.import_fstab(lines, Devices(folders, settings.nvme_model), folders)
        for line in (each for each in lines if each in found.left_out):
            note(f"Left out line {line.number}, {line.path or line.source}: {found.left_out[line]}")
        for line, caution in found.cautions:
            note(f"Warning: line {line.number}, {line.path}: {caution}")
        for file, text in found.files.items():
            if write:
                importing.write_new(file, text)
                say(f"Wrote {file}")
            else:
                say(f"# {file}")
                for each in text.split("\n"):
                    say(each)
    except OSError as error:
        raise Stop(ExitCode.FAILED, f"cannot use {cause_of(error)}") from None
    if not found.files:
        note(f"{fstab} has no volume to import.")
    elif not write:
        note("Nothing was written; --write writes these files.")
