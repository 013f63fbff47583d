"""How a command ends: its exit code, and one line on standard error unless it went well."""

from enum import IntEnum
from typing import Any

from attachsvc import wire
from attachsvc.cli.wording import with_flags
from attachsvc.common.errors import Code, Error, SetupError


class ExitCode(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    STILL_GOING = 3
    UNREACHABLE = 4
    NOT_ALLOWED = 5
    INTERRUPTED = 130


_EXIT_CODES: dict[str, ExitCode] = {
    Code.INVALID_REQUEST: ExitCode.USAGE,
    Code.UNAVAILABLE: ExitCode.UNREACHABLE,
    Code.UNAUTHENTICATED: ExitCode.NOT_ALLOWED,
    Code.FORBIDDEN: ExitCode.NOT_ALLOWED,
}


class Stop(Exception):
    """A command ends early for a reason of its own, which the service has no code for."""

    def __init__(
        self,
        exit_code: ExitCode,
        message: str,
        *,
        attachment: wire.Attachment | None = None,
        job: wire.Job | None = None,
    ) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.detail = message
        self.attachment = attachment
        self.job = job


Ending = Error | SetupError | Stop
ENDINGS = (Error, SetupError, Stop)


def exit_code_of(ending: Ending) -> ExitCode:
    if isinstance(ending, Error):
        return _EXIT_CODES.get(ending.code, ExitCode.FAILED)
    return ending.exit_code if isinstance(ending, Stop) else ExitCode.USAGE


def as_line(ending: Ending) -> str:
    """The cause, and then the codes that one would search the docs or CloudTrail for."""
    if not isinstance(ending, Error):
        return _detail(ending)
    extras = (ending.aws_code, ending.aws_request_id)
    codes = [ending.code, *(each for each in extras if each and each not in ending.detail)]
    return f"{_detail(ending)} [{', '.join(codes)}]"


def as_json(ending: Ending) -> dict[str, Any]:
    extras = ("holder", "aws_code", "aws_request_id", "attachment", "job")
    return {
        "code": ending.code if isinstance(ending, Error) else exit_code_of(ending).name.lower(),
        "detail": _detail(ending),
        **{name: value for name in extras if (value := getattr(ending, name, None))},
    }


def _detail(ending: Ending) -> str:
    return str(ending) if isinstance(ending, SetupError) else with_flags(ending.detail)
