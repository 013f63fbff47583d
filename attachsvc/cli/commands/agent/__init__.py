"""`attachsvc agent …`. Commands import the agent's modules on use, to keep other commands quick."""

import os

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
def _set_umask() -> None:
    # Workloads must be able to enter what the agent creates, and only root to change it.
    os.umask(0o022)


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
