"""The application: routes, health, the web page, and errors as RFC 9457 problems."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import fastapi_offline
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse
from starlette.types import ASGIApp

from occlum_verify.api._errors import Problem, try_later
from occlum_verify.api._http import routes, schemas
from occlum_verify.api._http.edge import Edge
from occlum_verify.api._http.views import Json
from occlum_verify.api._node import Node
from occlum_verify.api._queue.queue import QueueDown
from occlum_verify.api._store import files
from occlum_verify.common.version import VERSION

_STATIC = Path(__file__).parents[1] / "static"
_SWAGGER = Path(fastapi_offline.__file__).parent / "static"
_ASSETS = {
    **{name: _STATIC / name for name in ("page.js", "page.css", "docs.js")},
    **{name: _SWAGGER / name for name in ("swagger-ui-bundle.js", "swagger-ui.css")},
}

_log = logging.getLogger("occlum-serve")
_site = APIRouter()


@_site.get("/healthz", response_model=schemas.Health)
async def healthz() -> Response:
    """The process answers."""
    return Json({"status": "ok"})


@_site.get("/readyz", response_model=schemas.Health, responses=schemas.errors(503))
def readyz(request: Request) -> Response:
    """The queue answers and the store can be written."""
    node: Node = request.app.state.node
    node.queue.waiting(1)
    try:
        files.probe(node.store.uploads)
    except OSError as error:
        raise try_later(503, f"the store cannot be written: {error.strerror}", 30) from error
    return Json({"status": "ok"})


@_site.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request) -> Response:
    """This node's Prometheus metrics."""
    text = generate_latest(request.app.state.node.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@_site.get("/", include_in_schema=False)
async def page() -> Response:
    return FileResponse(_STATIC / "page.html")


@_site.get("/docs", include_in_schema=False)
async def docs() -> Response:
    return FileResponse(_STATIC / "docs.html")


@_site.get("/static/{name}", include_in_schema=False)
async def asset(name: str) -> Response:
    if name not in _ASSETS:
        raise HTTPException(404)
    return FileResponse(_ASSETS[name])


def _as_problem(error: Exception) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, RequestValidationError):
        faults = (f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        return Problem(400, "; ".join(faults))
    if isinstance(error, HTTPException):
        detail = f"{error.detail}; /docs lists the routes"
        return Problem(error.status_code, detail, dict(error.headers or {}))
    if isinstance(error, QueueDown):
        _log.warning("queue: %r", str(error))
        return try_later(503, "the queue cannot be reached", 2)
    if isinstance(error, OSError):
        _log.warning("store: %s", error)
        if error.errno in files.FULL:
            return try_later(507, "the service's disk is full", 30)
        return try_later(503, f"the store cannot be used: {error.strerror}", 30)
    return Problem(500, "internal error; the service's log has the cause")


async def _answer_problem(request: Request, error: Exception) -> Response:
    problem = _as_problem(error)
    if problem.status == 405 and request.url.path.endswith("/v1/jobs"):
        problem.headers["Allow"] = "GET, POST"  # the router names only one route's methods
    body = {
        "type": "about:blank",
        "title": HTTPStatus(problem.status).phrase,
        "status": problem.status,
        "detail": problem.detail,
    }
    return Json(body, problem.status, problem.headers, "application/problem+json")


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Less FastAPI's own validation errors, which this service answers as problems."""
        document = super().openapi()
        schemas = document["components"]["schemas"]
        schemas["Problem"] = schemas.Problem.model_json_schema()
        for name in ("HTTPValidationError", "ValidationError"):
            schemas.pop(name, None)
        for path in document["paths"].values():
            for operation in path.values():
                responses = operation["responses"]
                if "application/json" in responses.get("422", {}).get("content", {}):
                    del responses["422"]
        return document


def create_app(node: Node) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with node.running(asyncio.get_running_loop()):
            yield

    app = _App(
        title="occlum-serve",
        version=VERSION,
        description="Verifies x86-64 ELF files against the Occlum sandbox policy, and signs them.",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.node = node
    app.include_router(routes.router)
    app.include_router(_site)
    for kind in (Problem, RequestValidationError, HTTPException, QueueDown, OSError, Exception):
        app.add_exception_handler(kind, _answer_problem)
    return Edge(app, node.metrics)
