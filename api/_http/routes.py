"""The routes under /v1. Their docstrings are the OpenAPI descriptions."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Path, Query, Request, Response

from occlum_verify.api._errors import Problem
from occlum_verify.api._http import schemas, uploads
from occlum_verify.api._http.callers import Caller, node_of, require, require_signing
from occlum_verify.api._http.schemas import UPLOAD, Profile, errors
from occlum_verify.api._http.views import JobView, Json
from occlum_verify.api._jobs.job import JOB_ID, Job
from occlum_verify.api._store import files
from occlum_verify.api._store.store import VERIFIER, Task
from occlum_verify.api._store.tokens import Token
from occlum_verify.disasm import policy
from occlum_verify.reports import Result, render, render_html, to_json

router = APIRouter(prefix="/v1", responses=errors(400, 503))

_TOKEN_ERRORS = (401, 403, 429)
_UPLOAD_ERRORS = (*_TOKEN_ERRORS, 408, 409, 413, 415, 507)
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; sandbox"

_Shown = TypeVar("_Shown")


def _refuse_other_options(request: Request, *known: str) -> None:
    """A misspelt `require_profile`, if ignored, would approve what the client meant to reject."""
    for name in request.query_params:
        if name not in known:
            raise Problem(400, f"unknown option {name[:40]!r}: expected {' or '.join(known)}")


Name = Annotated[
    str, Query(min_length=1, max_length=uploads.MAX_NAME, description="The report's `path`")
]
Pin = Annotated[Profile | None, Query(description="Reject a file of the other profile")]
Lowest = Annotated[
    int, Query(ge=1, le=policy.VERSION, description="Reject a file of an earlier policy")
]
JobId = Annotated[str, Path(description="From the job's `id`")]
Number = Annotated[int, Path(ge=0, description="The file's place in the job, from 0")]
Wait = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for a pending job")]


async def _submit(
    request: Request,
    token: Token,
    name: str,
    pin: str | None,
    lowest: int,
    *,
    sign: bool,
    durable: bool,
) -> Job:
    node = node_of(request)
    require(token, "sign" if sign else "verify")
    _refuse_other_options(
        request, "name", "require_profile", "require_policy", *(["sign"] if durable else [])
    )
    if sign:
        require_signing(node, token)
    jobs, aside = node.jobs, partial(node.aside, token.id)
    with jobs.holdings.arriving(token.id, jobs.capacity.quota(token, "storage")) as count:
        async with uploads.receive(
            request,
            name,
            space=jobs.space,
            count=count,
            aside=aside,
            limit=node.options.max_upload,
            patience=node.options.client_timeout,
        ) as received:
            submit = partial(
                jobs.submit, sign=sign, require_profile=pin, require_policy=lowest, durable=durable
            )
            return await aside(partial(submit, token, received))


async def _show(request: Request, job: Job, show: Callable[[JobView], _Shown]) -> _Shown:
    node = node_of(request)
    return await node.aside(job.token, lambda: show(JobView(node, job)))


async def _answer_now(request: Request, job: Job) -> Response:
    node = node_of(request)

    async def give_up() -> bool:
        return node.upkeep.disk_full or await request.is_disconnected()

    job = await node.finish(job, node.options.answer_timeout, give_up)
    if job.finished:
        return await _show(request, job, JobView.whole_answer)
    where = {"Location": JobView(node, job).location}
    if node.upkeep.disk_full:
        raise Problem(507, "the service's disk is full", where)
    raise Problem(504, f"no result yet; the job goes on at {where['Location']}", where)


async def _find(request: Request, token: Token, job_id: str) -> Job:
    node = node_of(request)
    job = await node.aside(token.id, partial(node.jobs.records.find, token.id, job_id))
    if job is None:
        raise Problem(404, "this token has no such job; it may have expired")
    return job


async def _own_job(request: Request, token: Token, job_id: str, wait: float) -> Job:
    node = node_of(request)

    async def give_up() -> bool:
        return node.draining or await request.is_disconnected()

    return await node.finish(await _find(request, token, job_id), wait, give_up)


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
    request: Request,
    token: Caller,
    name: Name = "upload",
    require_profile: Pin = None,
    require_policy: Lowest = 1,
) -> Response:
    """Verify a file, and answer with the report. A rejection is a result, not an error."""
    job = await _submit(
        request, token, name, require_profile, require_policy, sign=False, durable=False
    )
    return await _answer_now(request, job)


@_route(
    "POST",
    "/sign",
    *(*_UPLOAD_ERRORS, 422, 501, 502, 504),
    response_model=schemas.Report,
    openapi_extra=UPLOAD,
)
async def sign(
    request: Request,
    token: Caller,
    name: Name = "upload",
    require_profile: Pin = None,
    require_policy: Lowest = 1,
) -> Response:
    """Verify a file. If it is approved, its result also holds a `signature`."""
    job = await _submit(
        request, token, name, require_profile, require_policy, sign=True, durable=False
    )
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
    require_policy: Lowest = 1,
    sign: Annotated[bool, Query(description="Sign the files that are approved")] = False,
) -> Response:
    """Start on a file or a batch. Once this has answered, the job survives any restart."""
    job = await _submit(
        request, token, name, require_profile, require_policy, sign=sign, durable=True
    )
    return await _show(request, job, lambda view: view.job_answer(202))


@_route("GET", "/jobs", *_TOKEN_ERRORS, response_model=schemas.JobList)
async def list_jobs(
    request: Request,
    token: Caller,
    limit: Annotated[int, Query(ge=1, le=200)] = 20,
    before: Annotated[
        str | None, Query(pattern=f"^{JOB_ID}$", description="The `next` of the page before")
    ] = None,
    name: Annotated[
        str, Query(max_length=uploads.MAX_NAME, description="Part of a file's path, in any case")
    ] = "",
) -> Response:
    """This token's jobs, newest first."""
    node = node_of(request)

    def page() -> Response:
        jobs, last = node.jobs.records.page(token.id, limit, before, name)
        listed = [JobView(node, job).summary() for job in jobs]
        return Json({"jobs": listed, **({"next": last} if last else {})})

    return await node.aside(token.id, page)


@_route("GET", "/jobs/{id}", *_TOKEN_ERRORS, 404, 410, 507, response_model=schemas.Job)
async def get_job(request: Request, token: Caller, id: JobId, wait: Wait = 0) -> Response:
    """A job's state and, once it is finished, its report."""
    job = await _own_job(request, token, id, wait)
    return await _show(request, job, JobView.job_answer)


@_route("POST", "/jobs/{id}/cancel", *_TOKEN_ERRORS, 404, 410, 507, response_model=schemas.Job)
async def cancel_job(request: Request, token: Caller, id: JobId) -> Response:
    """End a pending job now, with the verdicts that it has and no signature."""
    node, job = node_of(request), await _find(request, token, id)
    if not job.finished:
        await node.aside(token.id, partial(node.jobs.cancel, [job]))
    return await _show(request, await _find(request, token, id), JobView.job_answer)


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
    job = await _own_job(request, token, id, wait)
    if not job.finished:
        return await _show(request, job, lambda view: view.job_answer(202))
    if format == "json":
        return await _show(request, job, lambda view: view.report_answer(file))
    if format == "sarif":
        sarif = await _show(request, job, lambda view: render("sarif", view.results(file)))
        return Response(sarif, media_type="application/sarif+json")
    return await _html_report(request, token, job, file or 0)


async def _html_report(request: Request, token: Token, job: Job, number: int) -> Response:
    """A worker draws the maps and graphs. If it cannot, the page has the findings alone."""
    node = node_of(request)
    result = await _show(request, job, lambda view: view.result(number))
    task = job.task(job.entries[number], "survey")
    current = result.report is not None and task.verifier == VERIFIER
    if current and not files.refresh(node.store.result(task)):
        await node.survey(token, task, request.is_disconnected)
    survey = partial(node.store.value, task) if current else lambda: None
    page = await node.aside(token.id, lambda: render_html(result, survey()))
    return Response(
        page.encode("utf-8", "replace"),
        media_type="text/html",
        headers={"Content-Security-Policy": _REPORT_POLICY},
    )


@_route(
    "GET",
    "/jobs/{id}/files/{number}/signed",
    *(*_TOKEN_ERRORS, 404, 409, 410, 507),
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
async def download_signed(request: Request, token: Caller, id: JobId, number: Number) -> Response:
    """A file with its signature attached, ready for the loader."""
    job = await _own_job(request, token, id, 0)
    return await _show(request, job, lambda view: view.signed_file(number))


@_route("GET", "/results/{sha256}", *_TOKEN_ERRORS, 404, response_model=schemas.Report)
def get_result(
    request: Request,
    token: Caller,
    sha256: Annotated[str, Path(pattern="^[0-9a-fA-F]{64}$", description="Of the whole file")],
    name: Name = "upload",
    require_profile: Pin = None,
    require_policy: Lowest = 1,
) -> Response:
    """The report on a file that this token has sent before, with no upload."""
    require(token, "verify")
    _refuse_other_options(request, "name", "require_profile", "require_policy")
    node, task = (
        node_of(request),
        Task(sha256.lower(), require_profile, require_policy=require_policy),
    )
    report = node.store.report(task) if node.jobs.holdings.owns(token.id, task.sha256) else None
    if report is None:
        raise Problem(404, "this token has no result for that digest: upload the file")
    files.refresh(node.store.result(task))
    node.metrics.cache.labels("hit").inc()
    return Json(to_json([Result(path=name, report=report, extra={"sha256": task.sha256})]))


@_route("GET", "/token", *_TOKEN_ERRORS, response_model=schemas.TokenState)
async def get_token(request: Request, token: Caller) -> Response:
    """Whether this token's files will be signed, and how much it may send."""
    node = node_of(request)
    signing = {"available": True, "key_id": node.keyring.key_id, "reason": None}
    try:
        require_signing(node, token)
    except Problem as refusal:
        signing = {"available": False, "key_id": None, "reason": refusal.detail}

    def quotas() -> dict[str, Any]:
        jobs = node.jobs
        used = {"queue": jobs.backlog().charged(token.id), "storage": jobs.holdings.used(token.id)}
        return {k: {"limit": jobs.capacity.quota(token, k), "used": n} for k, n in used.items()}

    return Json(
        {
            "id": token.id,
            "name": token.name,
            "scopes": token.scopes,
            "signing": signing,
            "max_upload": node.options.max_upload,
            "quotas": await node.aside(token.id, quotas),
        }
    )


@_route("GET", "/keys", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def get_keys(request: Request) -> Response:
    """The public keys, as a trust store for `occlum-load --trust`. It needs no token."""
    return Response(node_of(request).keyring.published(), media_type="text/plain")
