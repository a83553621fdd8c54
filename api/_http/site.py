"""What needs no token and is no part of /v1: health, metrics and the web page."""

from pathlib import Path
from typing import Annotated, Literal

import fastapi_offline
from fastapi import APIRouter, Query, Request, Response
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse

from occlum_verify.api._errors import try_later
from occlum_verify.api._http import schemas
from occlum_verify.api._http.callers import node_of
from occlum_verify.api._http.views import Json

_STATIC = Path(__file__).parents[1] / "static"
_SWAGGER = Path(fastapi_offline.__file__).parent / "static"
_ASSETS = {
    **{path.name: path for path in _STATIC.iterdir() if path.suffix in (".js", ".css")},
    **{name: _SWAGGER / name for name in ("swagger-ui-bundle.js", "swagger-ui.css")},
}

router = APIRouter()


@router.get("/healthz", response_model=schemas.Health)
async def healthz() -> Response:
    """The process answers."""
    return Json({"status": "ok"})


@router.get("/readyz", response_model=schemas.Health, responses=schemas.errors(400, 503))
def readyz(
    request: Request,
    scope: Annotated[
        Literal["sign", "verify"], Query(description="`verify` leaves out the signer")
    ] = "sign",
) -> Response:
    """The queue answers, the store can be written, a worker lives and the signer works."""
    troubles = node_of(request).troubles()
    if scope == "verify":
        del troubles["signer"]
    if detail := "; ".join(filter(None, troubles.values())):
        raise try_later(503, detail, 2)
    return Json({"status": "ok"})


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request) -> Response:
    """This node's Prometheus metrics."""
    node = node_of(request)
    for part, trouble in node.troubles().items():
        node.metrics.ready.labels(part).set(trouble is None)
    return Response(generate_latest(node.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/", include_in_schema=False)
async def page() -> Response:
    return FileResponse(_STATIC / "page.html")


@router.get("/docs", include_in_schema=False)
async def docs() -> Response:
    return FileResponse(_STATIC / "docs.html")


@router.get("/static/{name}", include_in_schema=False)
async def asset(name: str) -> Response:
    if name not in _ASSETS:
        raise HTTPException(404)
    return FileResponse(_ASSETS[name])
