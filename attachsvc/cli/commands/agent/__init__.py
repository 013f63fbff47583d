"""`attachsvc agent …`. Commands import the agent's modules on use, to keep other commands quick."""

import importlib
import os
import sys

import typer

from attachsvc.cli.commands.agent import (
    cleanup,
    doctor,
    drain,
    forget,
    import_fstab,
    run,
    status,
    wait,
)

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Mount the volumes that the workload files ask for.",
)


@app.callback()
def _prepare() -> None:
    # Workloads must be able to enter what the agent creates, and only root to change it.
    os.umask(0o022)
    _import_structlog_without_rich()


def _import_structlog_without_rich() -> None:
    """structlog loads rich if it can, for output that we do not use. That is 4 MB in each agent."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("structlog")
        finally:
            del sys.modules["rich"]


for _command in (
    run.run,
    status.status,
    wait.wait,
    drain.drain,
    drain.undrain,
    cleanup.cleanup,
    doctor.doctor,
    import_fstab.import_fstab,
    forget.forget,
):
    app.command()(_command)
