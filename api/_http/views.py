"""Jobs and results as clients see them. Nothing here parses an upload."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from starlette.responses import Response, StreamingResponse

from occlum_verify.api._errors import Problem
from occlum_verify.api._jobs.job import NOT_SIGNED, Entry, Job
from occlum_verify.api._node import Node
from occlum_verify.api._store.store import policy_and_revision
from occlum_verify.reports import Result, to_json
from occlum_verify.signing import Signature, read_block

_MAX_REPORT = 32 << 20  # bytes of stored results that one answer about a batch may hold
_FILE_FIELDS = ("path", "sha256", "size", "verdict", "error")


class Json(Response):
    """In ASCII, since a name from a binary need not be valid Unicode."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode() + b"\n"


def refused(detail: str, headers: dict[str, str] | None = None) -> Problem:
    return Problem(409, detail, headers, code="signing-refused")


def _claims(signature: str) -> Signature:
    return read_block(base64.b64decode(signature))


class JobView:
    """All that a client learns of a job: less the signatures that the trust store now revokes."""

    def __init__(self, node: Node, job: Job) -> None:
        def withheld(entry: Entry) -> Entry:
            if entry.signature is None:
                return entry
            claims = _claims(entry.signature)
            reason = node.keyring.refusal(
                claims.key_id, claims.verifier_revision, claims.digest, claims.policy_version
            )
            if reason is None:
                return entry
            return entry.not_signed(f"its signature is withheld: {reason}", refused=True)

        self._store = node.store
        self.job = replace(job, entries=tuple(map(withheld, job.entries)))
        self.location = f"/v1/jobs/{job.id}"

    def summary(self) -> dict[str, Any]:
        job = self.job
        failed = any(entry.error for entry in job.entries)
        return {
            "id": job.id,
            "status": "failed" if failed else "done" if job.finished else "pending",
            "cancelled": job.cancelled,
            "created": datetime.fromtimestamp(job.created, UTC).isoformat(timespec="seconds"),
            "sign": job.sign,
            "require_profile": job.require_profile,
            "require_policy": job.require_policy,
            "files": [
                {name: getattr(entry, name) for name in _FILE_FIELDS}
                | {"signing": self._signing(entry)}
                for entry in job.entries
            ],
        }

    def _signing(self, entry: Entry) -> dict[str, str | None]:
        key_id = reason = None
        if entry.signature is not None:
            state, key_id = "signed", _claims(entry.signature).key_id.hex()
        elif not self.job.sign:
            state = "not-requested"
        elif not self.job.finished:
            state = "pending"
        elif entry.error and entry.error.startswith(NOT_SIGNED):
            state, reason = "not-signed", entry.error.removeprefix(NOT_SIGNED)
        else:
            state, reason = "not-signed", f"it {entry.error or 'was rejected'}"
        return {"state": state, "key_id": key_id, "reason": reason}

    def entry(self, number: int) -> Entry:
        if number >= len(self.job.entries):
            raise Problem(404, f"the job has {len(self.job.entries)} files, numbered from 0")
        return self.job.entries[number]

    def result(self, number: int) -> Result:
        entry = self.entry(number)
        if entry.verdict is None:
            return Result(path=entry.path, error=entry.error)
        report = self._store.report(self.job.task(entry))
        if report is None:
            raise Problem(410, "the job's results have expired; send the files again")
        extra: dict[str, Any] = {"sha256": entry.sha256}
        if entry.signature is not None:
            extra["signature"] = {
                **_claims(entry.signature).to_dict(),
                "block": entry.signature,
                "download": f"{self.location}/files/{number}/signed",
            }
        return Result(path=entry.path, report=report, error=entry.error, extra=extra)

    def _too_long(self) -> bool:
        size = 0
        for entry in self.job.entries:
            with suppress(FileNotFoundError):
                size += self._store.result(self.job.task(entry)).stat().st_size
        return len(self.job.entries) > 1 and size > _MAX_REPORT

    def results(self, only: int | None = None) -> list[Result]:
        if only is not None:
            return [self.result(only)]
        if self._too_long():
            detail = f"the report is too long: ask {self.location}/report?file=N for each"
            raise Problem(422, detail)
        return list(map(self.result, range(len(self.job.entries))))

    def _report(self, only: int | None = None) -> dict[str, Any]:
        """It names the verifier that gave the verdicts, which may be an earlier one."""
        assert self.job.finished_by is not None
        report = to_json(self.results(only))
        version, revision = policy_and_revision(self.job.finished_by)
        report["tool"] |= {"max_policy_version": version, "verifier_revision": revision}
        return report

    def report_answer(self, only: int | None = None) -> Response:
        where = f"{self.location}/report" + ("" if only is None else f"?file={only}")
        return Json(self._report(only), headers={"Content-Location": where})

    def job_answer(self, status: int = 200) -> Response:
        whole = self.job.finished and not self._too_long()
        body = {**self.summary(), "report": self._report() if whole else None}
        headers = {"Location": self.location} if status == 202 else {}
        return Json(body, status, headers if self.job.finished else {**headers, "Retry-After": "1"})

    def whole_answer(self) -> Response:
        """The report of a finished job, unless a file has an error."""
        where = {"Location": self.location}
        if self.job.cancelled:
            raise Problem(409, "the job was cancelled", where, code="cancelled")
        for entry in self.job.entries:
            if entry.refused:
                raise refused(f"{entry.path} {entry.error}", where)
            if entry.error:
                raise Problem(502 if entry.verdict else 422, f"{entry.path} {entry.error}", where)
        return self.report_answer()

    def signed_file(self, number: int) -> Response:
        entry = self.entry(number)
        if entry.refused:
            raise refused(f"this file {entry.error}")
        if entry.signature is None:
            raise Problem(404, "this file has no signature")
        block = base64.b64decode(entry.signature)
        file = self._store.open_intact_upload(entry.sha256)
        if file is None:
            detail = "the upload has expired; attach the job's signature to your own copy"
            raise Problem(410, detail)

        def pieces() -> Iterator[bytes]:
            end = entry.signed_size - len(block)
            with file:
                while piece := file.read(min(1 << 20, end - file.tell())):
                    yield piece
            yield block

        name = re.sub(r"[^\w.+-]", "_", entry.path.rpartition("/")[2], flags=re.ASCII)
        name = name.removesuffix(".elf").lstrip(".")[:200] or "upload"
        headers = {
            "Content-Disposition": f'attachment; filename="{name}.signed"',
            "Content-Length": str(entry.signed_size),
        }
        return StreamingResponse(pieces(), headers=headers, media_type="application/octet-stream")
