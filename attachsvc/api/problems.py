"""Every error as an RFC 9457 problem."""

import math
from typing import Any

import structlog
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from attachsvc import wire
from attachsvc.api.replies import ModelResponse
from attachsvc.control import present
from attachsvc.core.errors import Code, Error, problem_of, quoted

log = structlog.get_logger()

MEDIA_TYPE = "application/problem+json"
_CAUSES_TOLD = 5


def as_error(failure: Exception) -> Error:
    match failure:
        case Error():
            return failure
        case RequestValidationError():
            causes = map(_cause, failure.errors()[:_CAUSES_TOLD])
            return Error(Code.INVALID_REQUEST, "; ".join(causes))
        case HTTPException(status_code=404):
            return Error(Code.ROUTE_NOT_FOUND, "there is no such route; see /openapi.json")
        case HTTPException(status_code=405):
            return Error(Code.METHOD_NOT_ALLOWED, "this route does not take that method")
        case HTTPException(status_code=400) | ClientDisconnect():
            return Error(Code.INVALID_REQUEST, "the body is not JSON in UTF-8")
    log.error("request_crashed", exc_info=failure)
    return Error(Code.INTERNAL_ERROR, "the service has a fault; its log says more")


def respond(error: Error) -> Response:
    problem, headers = present.problem(problem_of(error), error.retryable), {}
    if problem.status in (429, 503):
        headers["Retry-After"] = str(math.ceil(error.retry_after or 1))
    if problem.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return ModelResponse(problem, problem.status, headers, MEDIA_TYPE)


def _cause(each: dict[str, Any]) -> str:
    """Only our own checks, which quote it, repeat what the caller sent: it may be a secret."""
    if each["type"] == "json_invalid":
        return f"the body is not valid JSON: {each['ctx']['error']}"
    where = ".".join(map(str, each["loc"][1:])) or "the body"
    if each["type"] == "extra_forbidden":
        return f"{quoted(where)} is not a field of this request"
    message = each["msg"].removeprefix("Value error, ")
    if each["type"] == "model_attributes_type":
        message = "it must be a JSON object"
    elif each.get("ctx", {}).get("pattern") == wire.PRINTABLE:
        message = "it holds a control character"
    return f"{where if where.isprintable() and len(where) < 80 else quoted(where)}: {message}"
