"""The `attachsvc` command: parse, call, print.

The agent runs under it, so importing it must stay light. A command imports the server, the
database or boto3 only when it runs.
"""

import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from attachsvc.cli import service
from attachsvc.cli.exits import ExitCode, Stop, describe, exit_code_of
from attachsvc.cli.text import plain
from attachsvc.core.errors import Error, SetupError

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"attachsvc {version('attachsvc')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Attach EBS volumes for a fleet of EC2 instances, and mount them safely.

    Exit codes: 0 done, 1 refused or failed, 2 bad usage or settings, 3 still going,
    4 service unreachable, 5 not allowed.
    """


app.command()(service.serve)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="attachsvc")
    except Error as error:
        _leave(exit_code_of(error), describe(error))
    except SetupError as error:
        _leave(ExitCode.USAGE, str(error))
    except Stop as stop:
        _leave(stop.exit_code, str(stop))


def _leave(exit_code: ExitCode, message: str) -> NoReturn:
    print(f"attachsvc: {plain(message)}", file=sys.stderr)
    sys.exit(exit_code)
