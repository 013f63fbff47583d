"""Turns a PostgreSQL URL into the parameters that every connection to it is made with.

libpq reads the URL, so it means here what it means to `psql` and `pg_dump`. No message quotes it,
since a misread password can end up in any part of it.
"""

import re

from attachsvc.common.errors import SetupError

SCHEME = re.compile(r"(postgresql|postgres|postgresql\+psycopg)://")
_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "8000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "application_name": "attachsvc",
    "client_encoding": "UTF8",
}
# libpq would take the rest of such a password for the host or the database, and show it in errors.
_PASSWORD_CUT_SHORT = re.compile(r"[^/@]*[/@][^?]*@")
_MALFORMED = (
    "bad setting: database is not a URL that libpq reads; check its parameters' names, and "
    "percent-encode special characters: @ as %40, / as %2F, % as %25, = as %3D, a space as %20"
)


def parameters_of(url: str) -> dict[str, str]:
    """libpq's parameters: those that the URL gives, over our defaults."""
    try:
        import psycopg  # an optional extra
    except ImportError:
        raise SetupError(
            "PostgreSQL needs the extra `postgres`: pip install '.[postgres]'"
        ) from None
    rest = url.partition("://")[2]
    if _PASSWORD_CUT_SHORT.match(rest):
        raise SetupError(_MALFORMED)
    try:
        given = psycopg.conninfo.conninfo_to_dict(f"postgresql://{rest}")
    except (psycopg.Error, UnicodeError):
        raise SetupError(_MALFORMED) from None
    if not re.fullmatch(r"[0-9,]*", str(given.get("port", ""))):
        raise SetupError(_MALFORMED)
    return _DEFAULTS | {name: str(value) for name, value in given.items()}


def name_of(parameters: dict[str, str]) -> str:
    """The database's name for messages, which has no secret in it."""
    user, host, port, name = (parameters.get(key, "") for key in ("user", "host", "port", "dbname"))
    return f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{name}"
