"""The client behind `occlum-verify --remote`: it runs a job, and checks the answer."""

import base64
import hashlib
import json
import time
import urllib.parse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from occlum_verify import signing, verifier
from occlum_verify.cli._workers import signals_held
from occlum_verify.cli.verify._connection import PARTING_SECONDS, Connection, Refused, RemoteError
from occlum_verify.disasm import policy
from occlum_verify.verifier.report import Report

_JOB_SECONDS = 3600
_POLL_SECONDS = 20
_ADVICE = {
    "queue-quota": "let this token's other jobs finish, cancel some, or ask for a higher quota",
    "storage-quota": "ask the service's operator for a higher quota",
}


class NotSigned(RemoteError):
    """The service approved the file, and gave no signature."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


def _noted(data: bytes) -> policy.Policy | None:
    """The file's own policy, if it passes stage 0."""
    from occlum_verify.disasm import faults
    from occlum_verify.disasm.layout import read_layout

    try:
        return read_layout(data).policy
    except faults.Refused:
        return None


class Remote:
    def __init__(self, url: str) -> None:
        self._connection = Connection(url)
        self._url = self._connection.url

    def check(
        self,
        data: bytes,
        *,
        require_profile: str | None = None,
        require_policy: int = 1,
        sign: bool = False,
        name: str = "",
    ) -> tuple[Report, bytes | None]:
        """The service's report on `data` and, if asked for and approved, the signed file.

        `name` is for the service's list of jobs and its audit log.
        """
        sha256 = hashlib.sha256(data).hexdigest()
        query = {"require_profile": require_profile} if require_profile else {}
        noted = _noted(data)
        if noted is not None and noted.version < require_policy:  # else an older service can answer
            query["require_policy"] = str(require_policy)
        if name:
            query["name"] = name.encode(errors="replace").decode()[-1024:]
        with self._well_formed():
            answer = None if sign else self._known(sha256, query)
            answer = answer or self._run_job(data, {**query, **({"sign": "true"} if sign else {})})
            errors = [f"the file {error['message']}" for error in answer["errors"]]
            if errors and not (sign and answer["results"]):
                raise RemoteError(errors[0])
            [result] = answer["results"]
            report = Report.from_dict(result)
            if result["sha256"] != sha256:
                raise self._wrong("is about another file than was sent")
            self._check_verifier(answer["tool"], noted)
            if report.approved:
                self._check_approval(noted, report, require_profile, require_policy)
            if errors:
                raise NotSigned(errors[0], report)
            if not (sign and report.approved):
                return report, None
            block = base64.b64decode(result["signature"]["block"], validate=True)
        return report, self._signed(data, report, block)

    def _known(self, sha256: str, query: dict[str, str]) -> Any:
        try:
            return json.loads(self._request(f"/v1/results/{sha256}", query))
        except Refused as refusal:
            if refusal.status != 404:
                raise
        return None

    def _run_job(self, data: bytes, query: dict[str, str]) -> Any:
        """A thread uploads, so that a stop does not lose the ID of a job that the service took."""
        sender, sent = ThreadPoolExecutor(1), None
        try:
            with signals_held():
                sent = sender.submit(self._start_job, data, query)
            job, path = sent.result()
            job = self._finished(job, path)
        except (KeyboardInterrupt, RemoteError) as error:  # no one will come for the answer
            if isinstance(error, KeyboardInterrupt):
                self._connection.stop_retrying()
            if sent is not None:
                with suppress(TimeoutError, RemoteError):
                    _, path = sent.result(PARTING_SECONDS)
                    self._connection.post_once(f"{path}/cancel")
            raise
        finally:
            sender.shutdown(wait=False)
        if job.get("cancelled"):
            raise RemoteError(f"the job was cancelled on the service ({self._url}{path})")
        return job["report"]

    def _start_job(self, data: bytes, query: dict[str, str]) -> tuple[Any, str]:
        job = json.loads(self._request("/v1/jobs", query, data))
        return job, f"/v1/jobs/{urllib.parse.quote(job['id'], safe='')}"

    def _finished(self, job: Any, path: str) -> Any:
        deadline = time.monotonic() + _JOB_SECONDS
        while job["status"] == "pending":
            asked = time.monotonic()
            if asked > deadline:
                raise RemoteError(f"{self._url}{path} is still pending after {_JOB_SECONDS} s")
            job = json.loads(self._request(path, {"wait": str(_POLL_SECONDS)}))
            if job["status"] == "pending":
                time.sleep(max(0, asked + 1 - time.monotonic()))
        return job

    def _check_verifier(self, tool: Any, noted: policy.Policy | None) -> None:
        """A verifier that lacks the file's policy rejects it, which says nothing of the file."""
        if tool["verifier_revision"] < verifier.VERIFIER_REVISION:
            raise self._wrong(
                "comes from an older verifier than this one: upgrade the service to revision "
                f"{verifier.VERIFIER_REVISION}"
            )
        newest = tool["max_policy_version" if "max_policy_version" in tool else "policy_version"]
        if noted is not None and newest < noted.version:
            raise self._wrong(
                f"comes from a verifier that does not know policy {noted.version}: upgrade the "
                f"service, or build the program with `occlum-cc --policy={newest}`"
            )

    def _check_approval(
        self,
        noted: policy.Policy | None,
        report: Report,
        require_profile: str | None,
        require_policy: int,
    ) -> None:
        """What is cheap to know here must agree: stage 0, the policy and the profile."""
        if noted is None:
            raise self._wrong("approves a file that is not laid out for the sandbox")
        if report.policy_version != noted.version or noted.version < require_policy:
            raise self._wrong("approves the file under the wrong policy version")
        if report.profile != noted.profile or require_profile not in (None, noted.profile):
            raise self._wrong("approves the file under the wrong profile")

    def _signed(self, data: bytes, report: Report, block: bytes) -> bytes:
        try:
            trust = signing.parse_trust(self._request("/v1/keys", {}), "/v1/keys")
            claims = signing.check_signature(data, trust, detached=block)
        except (signing.Untrusted, signing.SigningError) as error:
            raise self._wrong(f"has a signature that does not fit: {error}") from None
        if claims.profile != report.profile:
            raise self._wrong("has a signature for the wrong profile")
        if claims.policy_version != report.policy_version:
            raise self._wrong("has a signature for the wrong policy version")
        return signing.attach(data, block)

    def _wrong(self, what: str) -> RemoteError:
        return RemoteError(f"the answer from {self._url} {what}")

    @contextmanager
    def _well_formed(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, RecursionError):
            raise self._wrong("is not what occlum-serve sends") from None

    def _request(self, path: str, query: dict[str, str], body: bytes | None = None) -> bytes:
        try:
            return self._connection.request(path, query, body)
        except Refused as refusal:
            if refusal.code in _ADVICE:
                raise RemoteError(f"{refusal} ({_ADVICE[refusal.code]})") from None
            raise
