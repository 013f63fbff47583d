"""What the commands that call the service have in common: a client, and some arguments."""

import functools
from typing import Annotated, Any

import typer

from attachsvc.cli.flags import Command, takes_settings
from attachsvc.cli.names import resolve
from attachsvc.client import Client
from attachsvc.common.errors import Code, Error
from attachsvc.settings import ClientSettings
from attachsvc.settings.durations import parse_duration

_LONGEST = 3650 * 86400


def parse_seconds(text: str) -> float:
    try:
        seconds = float(str(parse_duration(text)))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if seconds > _LONGEST:
        raise typer.BadParameter("it is longer than ten years")
    return seconds


Volume = Annotated[
    str, typer.Argument(metavar="VOLUME", help="A volume's id, ARN or Name, or a dataset's name.")
]
Instance = Annotated[str, typer.Argument(metavar="INSTANCE", help="An instance's id, ARN or Name.")]
AnyInstance = Annotated[
    str | None, typer.Argument(metavar="INSTANCE", help="Only this instance. Default: all.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for an error too.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
Timeout = Annotated[
    float,
    typer.Option(
        parser=parse_seconds,
        metavar="DURATION",
        show_default=False,
        help="How long to wait for each attach or detach, which goes on afterwards. Default: 5m",
    ),
]
DEFAULT_TIMEOUT = 300


def takes_client(command: Command) -> Command:
    """Swap a command's first parameter for the flags that say where the service is.

    The command gets a client, and its `volume` and `instance` as ids, though names were given.
    """

    @functools.wraps(command)
    def run(settings: ClientSettings, **arguments: Any) -> None:
        for name, value in arguments.items():
            _check_text(name, value)
        token = settings.read_token()
        with Client(settings.url, token=token, ca_file=settings.ca_file) as client:
            try:
                # An empty id is most often an unset shell variable, and must not mean all.
                for kind in ("volume", "instance"):
                    if arguments.get(kind) is not None:
                        arguments[kind] = resolve(client, kind, arguments[kind])
                command(client, **arguments)
            except Error as error:
                if error.code == Code.UNAUTHENTICATED and not token:
                    error.detail = "the service needs a token: give --token-file or ATTACHSVC_TOKEN"
                raise

    return takes_settings(ClientSettings, ["url", "token_file", "ca_file"])(run)


def _check_text(name: str, value: Any) -> None:
    if isinstance(value, str) and value != value.encode(errors="replace").decode():
        raise Error(Code.INVALID_REQUEST, f"the {name} is not valid UTF-8")
