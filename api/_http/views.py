"""Jobs and results as clients see them. Nothing here parses an upload."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from starlette.responses import Response, StreamingResponse

from occlum_verify.api._errors import Problem
from occlum_verify.api._jobs.jobs import Entry, Job
from occlum_verify.api._store.store import VERIFIER, Store
from occlum_verify.reports import Result, to_json
from occlum_verify.signing import read_block

_MAX_REPORT = 32 << 20  # bytes of stored results that one answer about a batch may hold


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
    if report is None or job.finished_by != VERIFIER:
        raise Problem(410, "the job's results have expired; send the files again")
    extra: dict[str, Any] = {"sha256": entry.sha256}
    if entry.signature is not None:
        extra["signature"] = {
            **read_block(base64.b64decode(entry.signature)).to_dict(),
            "block": entry.signature,
            "download": f"{location(job)}/files/{number}/signed",
        }
    return Result(path=entry.path, report=report, error=entry.error, extra=extra)


def _too_long(store: Store, job: Job) -> bool:
    size = 0
    for entry in job.entries:
        with suppress(FileNotFoundError):
            size += store.result(job.task(entry)).stat().st_size
    return size > _MAX_REPORT


def results(store: Store, job: Job, only: int | None = None) -> list[Result]:
    if only is None and len(job.entries) > 1 and _too_long(store, job):
        raise Problem(422, f"the report is too long: ask {location(job)}/report?file=N for each")
    return [result(store, job, n) for n in (range(len(job.entries)) if only is None else [only])]


def report_answer(store: Store, job: Job, only: int | None = None) -> Response:
    where = f"{location(job)}/report" + ("" if only is None else f"?file={only}")
    return Json(to_json(results(store, job, only)), headers={"Content-Location": where})


def job_answer(store: Store, job: Job, status: int = 200) -> Response:
    whole = job.finished and (len(job.entries) == 1 or not _too_long(store, job))
    body = {**summary(job), "report": to_json(results(store, job)) if whole else None}
    headers = {"Location": location(job)} if status == 202 else {}
    return Json(body, status, headers if job.finished else {**headers, "Retry-After": "1"})


def signed_file(store: Store, entry: Entry) -> Response:
    if entry.signature is None:
        raise Problem(404, "this file has no signature")
    block = base64.b64decode(entry.signature)
    file = store.open_intact_upload(entry.sha256)
    if file is None:
        raise Problem(410, "the upload has expired; attach the job's signature to your own copy")

    def pieces() -> Iterator[bytes]:
        with file:
            while piece := file.read(min(1 << 20, entry.signed_size - len(block) - file.tell())):
                yield piece
        yield block

    name = re.sub(r"[^\w.+-]", "_", entry.path.rpartition("/")[2], flags=re.ASCII)
    name = name.removesuffix(".elf").lstrip(".")[:200] or "upload"
    headers = {
        "Content-Disposition": f'attachment; filename="{name}.signed"',
        "Content-Length": str(entry.signed_size),
    }
    return StreamingResponse(pieces(), headers=headers, media_type="application/octet-stream")
