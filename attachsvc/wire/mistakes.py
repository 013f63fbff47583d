"""Says what is wrong with a request, in the same words in the client and in the service."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from pydantic import ValidationError

from attachsvc.common.errors import Code, Error, quoted
from attachsvc.wire.common import PRINTABLE, Request

P = ParamSpec("P")
R = TypeVar("R", bound=Request)

_CAUSES_TOLD = 5


def checked(model: Callable[P, R], *args: P.args, **fields: P.kwargs) -> R:
    """Build a request's body. A value that the service would refuse raises the same `Error`."""
    try:
        return model(*args, **fields)
    except ValidationError as error:
        mistakes = [{**each, "loc": ("body", *each["loc"])} for each in error.errors()]
        raise invalid_request(mistakes) from None


def invalid_request(mistakes: Sequence[Mapping[str, Any]]) -> Error:
    """The error for pydantic's findings. Each `loc` starts with where it is, such as "body"."""
    return Error(Code.INVALID_REQUEST, "; ".join(map(_cause, mistakes[:_CAUSES_TOLD])))


def _cause(each: Mapping[str, Any]) -> str:
    """One mistake in words. The value may be a secret, so only our own validators repeat it."""
    if each["type"] == "json_invalid":
        return f"the body is not valid JSON: {each['ctx']['error']}"
    where = ".".join(map(str, each["loc"][1:])) or "the body"
    if each["type"] == "extra_forbidden":
        return f"{quoted(where)} is not a field of this request"
    message = each["msg"].removeprefix("Value error, ")
    if each["type"] == "model_attributes_type":
        message = "it must be a JSON object"
    elif each.get("ctx", {}).get("pattern") == PRINTABLE:
        message = "it holds a control character"
    return f"{where if where.isprintable() and len(where) < 80 else quoted(where)}: {message}"
