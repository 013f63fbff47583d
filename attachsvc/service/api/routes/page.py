"""The static files of the read-only page, and the spec."""

import functools
import json
from importlib.resources import files

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException

from attachsvc.service.api.intake.guard import GuardedRoute
from attachsvc.service.api.intake.request import ApiRequest

router = APIRouter(route_class=GuardedRoute, include_in_schema=False)

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_FILES = {
    each.name: (each.read_bytes(), kind)
    for each in (files("attachsvc.service.api") / "ui").iterdir()
    if (kind := _TYPES.get(each.name.rpartition(".")[2]))
}


@router.get("/")
@router.get("/ui")
async def find_page() -> Response:
    return RedirectResponse("ui/")


@router.get("/ui/{name:path}")
async def get_file(request: ApiRequest, name: str) -> Response:
    if name == "access.json":
        return JSONResponse({"needs_token": _needs_token(request)}, headers=_HEADERS)
    if (found := _FILES.get(name or "index.html")) is None:
        raise HTTPException(404)
    return Response(found[0], headers=_HEADERS, media_type=found[1])


def _needs_token(request: ApiRequest) -> bool:
    """The page asks this rather than be refused. A proxy in front may add the token itself."""
    return request.service.deps.settings.auth != "off" and "authorization" not in request.headers


@router.get("/openapi.json")
async def get_spec(request: ApiRequest) -> Response:
    return Response(_rendered(request.app), media_type="application/json")


@functools.lru_cache(maxsize=1)  # it is large, and anyone may ask for it
def _rendered(app: FastAPI) -> bytes:
    return json.dumps(app.openapi()).encode()
