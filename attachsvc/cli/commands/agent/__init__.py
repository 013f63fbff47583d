"""`attachsvc agent …`. Commands import the agent's modules on use, to keep other commands quick."""

import typer

from attachsvc.cli.commands.agent import cleanup, drain, run, status, wait

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Mount the volumes that the workload files ask for.",
)

for _command in (
    run.run,
    status.status,
    wait.wait,
    drain.drain,
    drain.undrain,
    cleanup.cleanup,
):
    app.command()(_command)
