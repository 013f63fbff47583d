"""The commands that work on the database itself. The service may be running, or not."""

import contextlib
import os
import pwd
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from attachsvc.cli.connection import AsJson, parse_seconds
from attachsvc.cli.exits import ExitCode, Stop
from attachsvc.cli.flags import takes_settings
from attachsvc.cli.output import note, say, show_json, show_table
from attachsvc.cli.text import stamp
from attachsvc.core.access import Role, Token
from attachsvc.core.errors import SetupError, quoted
from attachsvc.core.events import SERVICE
from attachsvc.core.ids import parse_instance_id
from attachsvc.settings import Settings

if TYPE_CHECKING:
    from attachsvc.store.transaction import Transaction

T = TypeVar("T")

token_app = typer.Typer(no_args_is_help=True, help="Make, list and revoke tokens, on the database.")
_on_database = takes_settings(Settings, ["database"])
_NAME = r"[A-Za-z0-9][A-Za-z0-9 ._:@/-]{0,63}(?<! )"


@token_app.command("create")
@_on_database
def create_token(
    settings: Settings,
    role: Annotated[Role, typer.Option(help="What it may do.")],
    instance: Annotated[
        str | None, typer.Option(metavar="ID", help="The one instance that an agent acts on.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="What events call its holder.")] = None,
    expires_in: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Such as 12h or 90d. Default: never.")
    ] = None,
) -> None:
    """Print a new token. Only its hash is kept, so it cannot be shown again."""
    from attachsvc.store import tokens

    if (role is Role.AGENT) != (instance is not None):
        raise Stop(ExitCode.USAGE, "--role agent needs --instance, and no other role takes it")
    if name is not None and (not re.fullmatch(_NAME, name) or name == SERVICE):
        rule = f"up to 64 letters, digits, inner spaces and ._:@/-, and not {SERVICE}"
        raise Stop(ExitCode.USAGE, f"--name {quoted(name)} must be {rule}")
    instance_id = None if instance is None else parse_instance_id(instance)
    lifetime = None if expires_in is None else _lifetime(expires_in)
    text, _ = _transact(
        settings,
        lambda tx: tokens.create(
            tx, role, actor=_actor(), name=name, instance_id=instance_id, lifetime=lifetime
        ),
        may_create=True,
    )
    say(text)


@token_app.command("list")
@_on_database
def list_tokens(settings: Settings, as_json: AsJson = False) -> None:
    """Show the tokens that have not expired."""
    from attachsvc.store import tokens

    rows = [_shown(each) for each in _transact(settings, tokens.usable)]
    if as_json:
        show_json(rows)
    elif rows:
        header = ("ID", "NAME", "ROLE", "INSTANCE", "CREATED", "EXPIRES")
        show_table(([*each.values()] for each in rows), header)
    else:
        say("There are no tokens.")


@token_app.command("revoke")
@_on_database
def revoke_token(
    settings: Settings,
    token: Annotated[str, typer.Argument(metavar="ID_OR_NAME", help="As `token list` shows it.")],
) -> None:
    """Revoke one token, or all of one name. A running service follows within two seconds."""
    from attachsvc.store import tokens

    revoked = []
    if re.fullmatch(_NAME, wanted := token.strip()):  # ids fit it too
        revoked = _transact(settings, lambda tx: tokens.revoke(tx, wanted, _actor()))
    if not revoked:  # what was typed is not repeated, since it may be a token's text
        raise Stop(ExitCode.FAILED, "no token has that id or name; see `attachsvc token list`")
    for each in revoked:
        say(f"Revoked {each.id}, the {each.role} token named {each.name}.")


@_on_database
def backup(
    settings: Settings, file: Annotated[Path, typer.Argument(help="A new file for the copy.")]
) -> None:
    """Copy an SQLite database, even while the service runs."""
    from attachsvc.store import backup as copies
    from attachsvc.store.database import Database

    with contextlib.closing(Database(settings.database)) as database:
        copies.backup(database, file)
    say(f"Copied {database.name} to {file}.")


@_on_database
def restore(
    settings: Settings, file: Annotated[Path, typer.Argument(help="What `backup` wrote.")]
) -> None:
    """Load a backup into a new SQLite or PostgreSQL database.

    Requests that were open in the backup are dropped, and the service starts paused.
    """
    from attachsvc.store import backup as copies
    from attachsvc.store.database import Database

    with contextlib.closing(Database(settings.database)) as database:
        copies.restore(file, database, time.time(), _actor())
    say(f"Restored {file} into {database.name}.")
    say("Start the service, give the agents a minute to report, then run `attachsvc resume`.")


def _transact(
    settings: Settings, work: "Callable[[Transaction], T]", *, may_create: bool = False
) -> T:
    from attachsvc.store.database import Database
    from attachsvc.store.store import transact

    with contextlib.closing(Database(settings.database)) as database:
        if database.path and not os.path.exists(database.path):
            if not may_create:
                raise SetupError(
                    f"there is no database at {database.name}; give the service's own --config "
                    "or --database, as the service's user"
                )
            note(f"Creating the database {database.name}.")
        database.prepare()
        return transact(database, time.time(), work)


def _lifetime(text: str) -> float:
    with contextlib.suppress(typer.BadParameter):
        if (seconds := parse_seconds(text)) >= 1:
            return seconds
    raise Stop(ExitCode.USAGE, f"--expires-in {quoted(text)} is not a duration from 1s to 3650d")


def _actor() -> str:
    try:
        return f"user:{pwd.getpwuid(os.getuid()).pw_name}"
    except KeyError:
        return f"user:{os.getuid()}"


def _shown(token: Token) -> dict[str, str | None]:
    def moment(seconds: float) -> str:
        return stamp(datetime.fromtimestamp(seconds, UTC))

    return {
        "id": token.id,
        "name": token.name,
        "role": token.role,
        "instance_id": token.instance_id,
        "created_at": moment(token.created_at),
        "expires_at": moment(token.expires_at) if token.expires_at else None,
    }
