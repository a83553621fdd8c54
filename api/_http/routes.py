"""The routes under /v1. Their docstrings are the OpenAPI descriptions."""

import asyncio
import time
from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from occlum_verify.api._errors import Problem
from occlum_verify.api._http import schemas, uploads, views
from occlum_verify.api._http.schemas import UPLOAD, Profile, errors
from occlum_verify.api._jobs.jobs import Job
from occlum_verify.api._node import Node
from occlum_verify.api._queue.queue import QueueDown
from occlum_verify.api._store import files
from occlum_verify.api._store.store import Task
from occlum_verify.api._store.tokens import Token
from occlum_verify.reports import Result, render, to_json

router = APIRouter(prefix="/v1", responses=errors(400, 503))

_bearer = HTTPBearer(auto_error=False, description="From `occlum-serve token new`")
_TOKEN_ERRORS = (401, 403, 429)
_UPLOAD_ERRORS = (*_TOKEN_ERRORS, 408, 413, 415, 507)
_SURVEY_SECONDS = 60
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; sandbox"


def _node(request: Request) -> Node:
    node: Node = request.app.state.node
    return node


def _require(token: Token, scope: str) -> None:
    if scope not in token.scopes:
        challenge = f'Bearer error="insufficient_scope", scope="{scope}"'
        raise Problem(403, f"the token lacks the {scope} scope", {"WWW-Authenticate": challenge})


def _refuse_other_options(request: Request, *known: str) -> None:
    """A misspelt `require_profile`, if ignored, would approve what the client meant to reject."""
    for name in request.query_params:
        if name not in known:
            raise Problem(400, f"unknown option {name[:40]!r}: expected {' or '.join(known)}")


async def _caller(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Token:
    """This runs before any of the body is read."""
    if given is None:
        raise Problem(401, "send 'Authorization: Bearer TOKEN'", {"WWW-Authenticate": "Bearer"})
    token = _node(request).tokens.authenticate(given.credentials)
    if token is None:
        challenge = 'Bearer error="invalid_token"'
        raise Problem(401, "the token is unknown or revoked", {"WWW-Authenticate": challenge})
    request.state.token_id = token.id
    _node(request).rate.charge(token)
    return token


Caller = Annotated[Token, Depends(_caller)]
Name = Annotated[
    str, Query(min_length=1, max_length=uploads.MAX_NAME, description="The report's `path`")
]
Pin = Annotated[Profile | None, Query(description="Reject a file of the other profile")]
JobId = Annotated[str, Path(description="From the job's `id`")]
Number = Annotated[int, Path(ge=0, description="The file's place in the job, from 0")]
Wait = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for a pending job")]


async def _submit(
    request: Request, token: Token, name: str, pin: str | None, *, sign: bool, durable: bool
) -> Job:
    node = _node(request)
    _require(token, "sign" if sign else "verify")
    _refuse_other_options(request, "name", "require_profile", *(["sign"] if durable else []))
    if sign and node.notary is None:
        raise Problem(501, "this service has no key: it signs only if started with --key")
    async with uploads.receive(
        request,
        name,
        directory=node.store.uploads,
        space=node.jobs.space,
        limit=node.options.max_upload,
        patience=node.options.client_timeout,
    ) as received:
        return await asyncio.to_thread(
            node.jobs.submit, token, received, sign=sign, require_profile=pin, durable=durable
        )


async def _answer_now(request: Request, job: Job) -> Response:
    node = _node(request)

    async def give_up() -> bool:
        return node.jobs.disk_full or await request.is_disconnected()

    job = await node.finish(job, node.options.answer_timeout, give_up)
    where = {"Location": views.location(job)}
    if not job.finished and node.jobs.disk_full:
        raise Problem(507, "the service's disk is full", where)
    if not job.finished:
        raise Problem(504, f"no result yet; the job goes on at {where['Location']}", where)
    for entry in job.entries:
        if entry.error:
            raise Problem(502 if entry.verdict else 422, f"{entry.path} {entry.error}", where)
    return await asyncio.to_thread(views.report_answer, node.store, job)


async def _own_job(request: Request, token: Token, job_id: str, wait: float) -> Job:
    node = _node(request)
    job = await asyncio.to_thread(node.jobs.find, token.id, job_id)
    if job is None:
        raise Problem(404, "this token has no such job; it may have expired")

    async def give_up() -> bool:
        return node.draining or await request.is_disconnected()

    return await node.finish(job, wait, give_up)


def _route(
    method: str, path: str, *statuses: int, **more: Any
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    responses = {**errors(*statuses), **more.pop("responses", {})}
    return router.api_route(path, methods=[method], responses=responses, **more)


@_route(
    "POST",
    "/verify",
    *_UPLOAD_ERRORS,
    422,
    504,
    response_model=schemas.Report,
    openapi_extra=UPLOAD,
)
async def verify(
    request: Request, token: Caller, name: Name = "upload", require_profile: Pin = None
) -> Response:
    """Verify a file, and answer with the report. A rejection is a result, not an error."""
    job = await _submit(request, token, name, require_profile, sign=False, durable=False)
    return await _answer_now(request, job)


@_route(
    "POST",
    "/sign",
    *(*_UPLOAD_ERRORS, 422, 501, 502, 504),
    response_model=schemas.Report,
    openapi_extra=UPLOAD,
)
async def sign(
    request: Request, token: Caller, name: Name = "upload", require_profile: Pin = None
) -> Response:
    """Verify a file. If it is approved, its result also holds a `signature`."""
    job = await _submit(request, token, name, require_profile, sign=True, durable=False)
    return await _answer_now(request, job)


@_route(
    "POST",
    "/jobs",
    *(*_UPLOAD_ERRORS, 501),
    status_code=202,
    response_model=schemas.Job,
    openapi_extra=UPLOAD,
)
async def start_job(
    request: Request,
    token: Caller,
    name: Name = "upload",
    require_profile: Pin = None,
    sign: Annotated[bool, Query(description="Sign the files that are approved")] = False,
) -> Response:
    """Start on a file or a batch. Once this has answered, the job survives any restart."""
    job = await _submit(request, token, name, require_profile, sign=sign, durable=True)
    return views.job_answer(_node(request).store, job, 202)


@_route("GET", "/jobs", *_TOKEN_ERRORS, response_model=schemas.JobList)
def list_jobs(
    request: Request, token: Caller, limit: Annotated[int, Query(ge=1, le=200)] = 20
) -> Response:
    """This token's jobs, newest first."""
    jobs = _node(request).jobs.recent(token, limit)
    return views.Json({"jobs": [views.summary(job) for job in jobs]})


@_route("GET", "/jobs/{id}", *_TOKEN_ERRORS, 404, 410, 507, response_model=schemas.Job)
async def get_job(request: Request, token: Caller, id: JobId, wait: Wait = 0) -> Response:
    """A job's state and, once it is finished, its report."""
    job = await _own_job(request, token, id, wait)
    return await asyncio.to_thread(views.job_answer, _node(request).store, job)


@_route(
    "GET",
    "/jobs/{id}/report",
    *(*_TOKEN_ERRORS, 404, 410, 422, 507),
    response_model=schemas.Report,
    responses={
        200: {"content": {"application/sarif+json": {}, "text/html": {}}},
        202: {"description": "The job is pending", "model": schemas.Job},
    },
)
async def get_report(
    request: Request,
    token: Caller,
    id: JobId,
    format: Literal["json", "sarif", "html"] = "json",
    file: Annotated[
        int | None,
        Query(ge=0, description="Only this file, from 0. An HTML report is about one: the first"),
    ] = None,
    wait: Wait = 0,
) -> Response:
    """A finished job's report, as the command line gives it."""
    store = _node(request).store
    job = await _own_job(request, token, id, wait)
    if not job.finished:
        return views.job_answer(store, job, 202)
    if format == "json":
        return await asyncio.to_thread(views.report_answer, store, job, file)
    if format == "sarif":
        sarif = await asyncio.to_thread(lambda: render("sarif", views.results(store, job, file)))
        return Response(sarif, media_type="application/sarif+json")
    return await _html_report(request, job, file or 0)


async def _html_report(request: Request, job: Job, number: int) -> Response:
    """A worker draws the maps and graphs. If it cannot, the page has the findings alone."""
    from occlum_verify.reports import render_html

    node = _node(request)
    result = await asyncio.to_thread(views.result, node.store, job, number)
    task = Task(job.entries[number].sha256, job.require_profile, "survey")
    if result.report is not None:
        try:
            await asyncio.to_thread(node.jobs.request, task)
            await node.settled(task, time.monotonic() + _SURVEY_SECONDS, request.is_disconnected)
        except (Problem, QueueDown):
            pass
    page = await asyncio.to_thread(lambda: render_html(result, node.store.value(task)))
    return Response(
        page.encode("utf-8", "replace"),
        media_type="text/html",
        headers={"Content-Security-Policy": _REPORT_POLICY},
    )


@_route(
    "GET",
    "/jobs/{id}/files/{number}/signed",
    *(*_TOKEN_ERRORS, 404, 410, 507),
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
async def download_signed(request: Request, token: Caller, id: JobId, number: Number) -> Response:
    """A file with its signature attached, ready for the loader."""
    entry = views.entry_at(await _own_job(request, token, id, 0), number)
    return await asyncio.to_thread(views.signed_file, _node(request).store, entry)


@_route("GET", "/results/{sha256}", *_TOKEN_ERRORS, 404, response_model=schemas.Report)
def get_result(
    request: Request,
    token: Caller,
    sha256: Annotated[str, Path(pattern="^[0-9a-fA-F]{64}$", description="Of the whole file")],
    name: Name = "upload",
    require_profile: Pin = None,
) -> Response:
    """The report on a file that this token has sent before, with no upload."""
    _require(token, "verify")
    _refuse_other_options(request, "name", "require_profile")
    node, task = _node(request), Task(sha256.lower(), require_profile)
    report = node.store.report(task) if node.jobs.owns(token, task.sha256) else None
    if report is None:
        raise Problem(404, "this token has no result for that digest: upload the file")
    files.refresh(node.store.result(task))
    node.metrics.cache.labels("hit").inc()
    return views.Json(to_json([Result(path=name, report=report, extra={"sha256": task.sha256})]))


@_route("GET", "/keys", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def get_keys(request: Request) -> Response:
    """The public keys, as a trust store for `occlum-load --trust`. It needs no token."""
    return Response(_node(request).trust_store, media_type="text/plain")
