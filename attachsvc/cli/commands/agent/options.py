"""The flags that the agent's commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from attachsvc.cli.connection import parse_seconds

WORKLOADS = Path("/etc/attachsvc/workloads.d")
STATE = Path("/var/lib/attachsvc")
SYSFS = Path("/sys")
DEV = Path("/dev")
FSTAB = Path("/etc/fstab")
TIMEOUT = 300
SETTING_FLAGS = [
    "url",
    "token_file",
    "ca_file",
    "audience",
    "sts_endpoint",
    "login_with",
    "log_level",
    "nvme_model",
]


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
InstanceId = Annotated[
    str | None, typer.Option(metavar="ID", help="Default: ask the metadata service.")
]
Timeout = Annotated[
    float,
    typer.Option(parser=parse_seconds, metavar="DURATION", help="When to give up waiting."),
]
