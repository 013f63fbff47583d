"""Every error as an RFC 9457 problem."""

import math

import structlog
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from attachsvc.common.errors import Code, Error, problem_of
from attachsvc.service.api.replies import ModelResponse
from attachsvc.service.control import present
from attachsvc.wire.mistakes import invalid_request

log = structlog.get_logger()

MEDIA_TYPE = "application/problem+json"


def as_error(failure: Exception) -> Error:
    match failure:
        case Error():
            return failure
        case RequestValidationError():
            return invalid_request(failure.errors())
        case HTTPException(status_code=404):
            return Error(Code.ROUTE_NOT_FOUND, "there is no such route; see /openapi.json")
        case HTTPException(status_code=405):
            return Error(Code.METHOD_NOT_ALLOWED, "this route does not take that method")
        case HTTPException(status_code=400) | ClientDisconnect():
            return Error(Code.INVALID_REQUEST, "the body is not JSON in UTF-8")
    log.error("request_crashed", exc_info=failure)
    return Error(Code.INTERNAL_ERROR, "the service has a fault; its log says more")


def respond(error: Error) -> Response:
    problem, headers = present.problem(problem_of(error)), {}
    if problem.status in (429, 503):
        headers["Retry-After"] = str(math.ceil(error.retry_after or 1))
    if problem.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return ModelResponse(problem, problem.status, headers, MEDIA_TYPE)
