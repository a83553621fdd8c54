"""The application: its routes, and errors as RFC 9457 problems."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from occlum_verify.api._errors import Problem, try_later
from occlum_verify.api._http import routes, schemas, site
from occlum_verify.api._http.edge import Edge
from occlum_verify.api._http.views import Json
from occlum_verify.api._log import trouble
from occlum_verify.api._node import Node
from occlum_verify.api._queue.queue import QueueDown
from occlum_verify.api._store import files
from occlum_verify.common.version import VERSION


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
        trouble("queue", error, QueueDown)
        return try_later(503, "the queue cannot be reached", 2)
    if isinstance(error, OSError):
        trouble("store", error)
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
        **({"code": problem.code} if problem.code else {}),
    }
    return Json(body, problem.status, problem.headers, "application/problem+json")


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Less FastAPI's own validation errors, which this service answers as problems."""
        document = super().openapi()
        models = document["components"]["schemas"]
        models["Problem"] = schemas.Problem.model_json_schema()
        for name in ("HTTPValidationError", "ValidationError"):
            models.pop(name, None)
        for path in document["paths"].values():
            for operation in path.values():
                responses = operation["responses"]
                if "application/json" in responses.get("422", {}).get("content", {}):
                    del responses["422"]
        return document


def create_app(node: Node) -> ASGIApp:
    app = _App(
        title="occlum-serve",
        version=VERSION,
        description="Verifies x86-64 ELF files against the Occlum sandbox policy, and signs them.",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lambda _: node.running(),
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.node = node
    app.include_router(routes.router)
    app.include_router(site.router)
    for kind in (Problem, RequestValidationError, HTTPException, QueueDown, OSError, Exception):
        app.add_exception_handler(kind, _answer_problem)
    return Edge(app, node.metrics)
