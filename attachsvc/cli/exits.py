"""How a command ends: its exit code, and one line on standard error unless it went well."""

from enum import IntEnum

from attachsvc.core.errors import Code, Error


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

    def __init__(self, exit_code: ExitCode, message: str) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def exit_code_of(error: Error) -> ExitCode:
    return _EXIT_CODES.get(error.code, ExitCode.FAILED)


def describe(error: Error) -> str:
    """The cause, and then the codes that one would search the docs or CloudTrail for."""
    extras = (error.aws_code, error.aws_request_id)
    codes = [error.code, *(each for each in extras if each and each not in error.detail)]
    return f"{error.detail} [{', '.join(codes)}]"
