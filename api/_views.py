"""Jobs and results as clients see them. Nothing here parses an upload."""

import base64
import json
from datetime import UTC, datetime
from typing import Any

from starlette.responses import Response

from occlum_verify.api._errors import Problem
from occlum_verify.api._jobs import Entry, Job
from occlum_verify.api._store import Store
from occlum_verify.cli._formats import to_json
from occlum_verify.cli._results import Result
from occlum_verify.verifier._signing import read_block


class Json(Response):
    """In ASCII, since a name from a binary need not be valid Unicode."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode() + b"\n"


def location(job: Job) -> str:
    return f"/v1/jobs/{job.id}"


def summary(job: Job) -> dict[str, Any]:
    failed = any(entry.error for entry in job.entries)
    shown = ("path", "sha256", "size", "verdict", "error")
    return {
        "id": job.id,
        "status": "failed" if failed else "done" if job.finished else "pending",
        "created": datetime.fromtimestamp(job.created, UTC).isoformat(timespec="seconds"),
        "sign": job.sign,
        "require_profile": job.require_profile,
        "files": [{name: getattr(entry, name) for name in shown} for entry in job.entries],
    }


def entry_at(job: Job, number: int) -> Entry:
    if number >= len(job.entries):
        raise Problem(404, f"the job has {len(job.entries)} files, numbered from 0")
    return job.entries[number]


def result(store: Store, job: Job, number: int) -> Result:
    entry = entry_at(job, number)
    if entry.verdict is None:
        return Result(path=entry.path, error=entry.error)
    report = store.report(job.task(entry))
    if report is None:
        raise Problem(410, "the job's results have expired; send the files again")
    extra: dict[str, Any] = {"sha256": entry.sha256}
    if entry.signature is not None:
        extra["signature"] = {
            **read_block(base64.b64decode(entry.signature)).to_dict(),
            "block": entry.signature,
            "download": f"{location(job)}/files/{number}/signed",
        }
    return Result(path=entry.path, report=report, error=entry.error, extra=extra)


def results(store: Store, job: Job) -> list[Result]:
    return [result(store, job, number) for number in range(len(job.entries))]


def report_answer(store: Store, job: Job) -> Response:
    return Json(
        to_json(results(store, job)), headers={"Content-Location": f"{location(job)}/report"}
    )


def job_answer(store: Store, job: Job, status: int = 200) -> Response:
    body = {**summary(job), "report": to_json(results(store, job)) if job.finished else None}
    headers = {"Location": location(job)} if status == 202 else {}
    return Json(body, status, headers if job.finished else {**headers, "Retry-After": "1"})
