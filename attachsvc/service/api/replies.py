"""Turning what a route returns into the bytes that this caller gets."""

from collections.abc import Mapping

from fastapi import Response
from pydantic import BaseModel

from attachsvc.service.api.intake.request import ApiRequest
from attachsvc.wire import outgoing


class ModelResponse(Response):
    """A reply that keeps its model, so that `finish` can change fields rather than bytes."""

    def __init__(
        self,
        model: BaseModel,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
        media_type: str = "application/json",
    ) -> None:
        self.model = model
        super().__init__(model.model_dump_json(by_alias=True), status, headers, media_type)


def finish(request: ApiRequest, response: Response) -> Response:
    """Put its times on the wall clock, and hide other instances from an agent."""
    if not isinstance(response, ModelResponse):
        return response
    model = outgoing.on_wall_clock(response.model, request.service.deps.clock.wall_offset)
    if request.caller and request.caller.instance_id:
        model = outgoing.without_other_instances(model, request.caller.instance_id)
    if model is response.model:
        return response
    del response.headers["content-length"]
    return ModelResponse(model, response.status_code, response.headers)
