"""The client behind `occlum-verify --remote`. It needs only the standard library."""

import base64
import hashlib
import http.client
import json
import os
import random
import re
import ssl
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from occlum_verify import signing, verifier
from occlum_verify.disasm import policy
from occlum_verify.verifier.report import Report

TOKEN_VARIABLES = ("OCCLUM_VERIFY_TOKEN", "OCCLUM_SERVE_TOKEN")
_TRIES = 7  # about 15 s in all, if the service asks for no longer waits
_FIRST_DELAY = 0.25
_BUSY_SECONDS = 600  # how long to go on while the service answers 429
_JOB_SECONDS = 3600
_POLL_SECONDS = 20
_SOCKET_SECONDS = 60
_MAX_ANSWER = 128 << 20
_PASSING = (408, 429, 500, 502, 503, 504)


class RemoteError(Exception):
    """No verdict could be had. The message is for the user, and holds no token."""


class _Refused(RemoteError):
    def __init__(self, message: str, status: int, retry_after: int) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        """The token would go along."""


class Remote:
    def __init__(self, url: str) -> None:
        self._url = _base_url(url)
        token = next(filter(None, (os.environ.get(n, "").strip() for n in TOKEN_VARIABLES)), None)
        if token is None:
            raise RemoteError(f"--remote needs the service's token in {TOKEN_VARIABLES[0]}")
        if not re.fullmatch("[!-~]+", token):
            raise RemoteError("the token holds a character that no token has")
        self._headers = {"Authorization": f"Bearer {token}", "Accept": "application/json"}
        host = urllib.parse.urlsplit(self._url).hostname or ""
        local = re.fullmatch(r"localhost|::1|127(\.[0-9]+){3}", host)
        if not local and self._url.lower().startswith("http:"):
            warning = "over http://, others can read the token and forge verdicts: use https://"
            print(f"occlum-verify: warning: {warning}", file=sys.stderr)
        proxies = urllib.request.ProxyHandler({} if local else None)
        self._opener = urllib.request.build_opener(_NoRedirect, proxies)

    def check(
        self, data: bytes, *, require_profile: str | None = None, sign: bool = False, name: str = ""
    ) -> tuple[Report, bytes | None]:
        """The service's report on `data` and, if asked for and approved, the signed file.

        `name` is for the service's list of jobs and its audit log.
        """
        sha256 = hashlib.sha256(data).hexdigest()
        query = {"require_profile": require_profile} if require_profile else {}
        if name:
            query["name"] = name.encode(errors="replace").decode()[-1024:]
        with self._well_formed():
            answer = None if sign else self._known(sha256, query)
            answer = answer or self._run_job(data, {**query, **({"sign": "true"} if sign else {})})
            if answer["errors"]:
                raise RemoteError(f"the file {answer['errors'][0]['message']}")
            [result] = answer["results"]
            report = Report.from_dict(result)
            if result["sha256"] != sha256:
                raise self._wrong("is about another file than was sent")
            theirs = answer["tool"]["policy_version"], answer["tool"]["verifier_revision"]
            if theirs[0] != policy.VERSION or theirs[1] < verifier.VERIFIER_REVISION:
                raise self._wrong("comes from another policy or an older verifier than this one")
            if report.approved:
                self._check_approval(data, report, require_profile)
            if not (sign and report.approved):
                return report, None
            block = base64.b64decode(result["signature"]["block"], validate=True)
        return report, self._signed(data, report, block)

    def _known(self, sha256: str, query: dict[str, str]) -> Any:
        try:
            return json.loads(self._request(f"/v1/results/{sha256}", query))
        except _Refused as refusal:
            if refusal.status != 404:
                raise
        return None

    def _run_job(self, data: bytes, query: dict[str, str]) -> Any:
        job = json.loads(self._request("/v1/jobs", query, data))
        path = f"/v1/jobs/{urllib.parse.quote(job['id'], safe='')}"
        deadline = time.monotonic() + _JOB_SECONDS
        while job["status"] == "pending":
            asked = time.monotonic()
            if asked > deadline:
                raise RemoteError(f"{self._url}{path} is still pending after {_JOB_SECONDS} s")
            job = json.loads(self._request(path, {"wait": str(_POLL_SECONDS)}))
            if job["status"] == "pending":
                time.sleep(max(0, asked + 1 - time.monotonic()))
        return job["report"]

    def _check_approval(self, data: bytes, report: Report, require_profile: str | None) -> None:
        """What is cheap to know here must agree: stage 0, and the profile."""
        from occlum_verify.disasm.faults import Refused
        from occlum_verify.disasm.layout import read_layout

        try:
            profile = read_layout(data).profile
        except Refused:
            raise self._wrong("approves a file that is not laid out for the sandbox") from None
        if report.profile != profile or require_profile not in (None, profile):
            raise self._wrong("approves the file under the wrong profile")

    def _signed(self, data: bytes, report: Report, block: bytes) -> bytes:
        try:
            trust = signing.parse_trust(self._request("/v1/keys", {}), "/v1/keys")
            claims = signing.check_signature(data, trust, detached=block)
        except (signing.Untrusted, signing.SigningError) as error:
            raise self._wrong(f"has a signature that does not fit: {error}") from None
        if claims.profile != report.profile:
            raise self._wrong("has a signature for the wrong profile")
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
        """Tries again, with jittered back-off, after whatever may pass."""
        started, tries = time.monotonic(), 0
        while True:
            tries += 1
            more, asked_for = tries < _TRIES, 0
            try:
                return self._request_once(path, query, body)
            except _Refused as refusal:
                if refusal.status == 429:
                    more = time.monotonic() + refusal.retry_after < started + _BUSY_SECONDS
                if refusal.status not in _PASSING or not more:
                    raise
                asked_for = refusal.retry_after
            except (OSError, http.client.HTTPException) as error:
                cause = (
                    getattr(error, "reason", None)
                    if type(error) is urllib.error.URLError
                    else error
                )
                if not more or isinstance(cause, ssl.SSLCertVerificationError):
                    raise RemoteError(f"cannot reach {self._url}: {cause}") from None
            delay = _FIRST_DELAY * 2 ** min(tries - 1, 6) * random.uniform(0.5, 1.25)
            time.sleep(min(asked_for, 120) + delay)

    def _request_once(self, path: str, query: dict[str, str], body: bytes | None) -> bytes:
        url = self._url + path + (f"?{urllib.parse.urlencode(query)}" if query else "")
        headers, pieces = self._headers, None
        if body is not None:  # in pieces, since a socket's time limit is on each whole write
            kind = {"Content-Type": "application/octet-stream", "Content-Length": str(len(body))}
            headers = {**headers, **kind}
            pieces = (body[start : start + (1 << 18)] for start in range(0, len(body), 1 << 18))
        request = urllib.request.Request(url, pieces, headers)
        try:
            with self._opener.open(request, timeout=_SOCKET_SECONDS) as response:
                answer: bytes = response.read(_MAX_ANSWER + 1)
                if len(answer) > _MAX_ANSWER:
                    raise self._wrong("is too long")
                if response.length:
                    raise http.client.IncompleteRead(b"", response.length)
                return answer
        except urllib.error.HTTPError as error:
            with error:
                raise self._refusal(error) from None

    def _refusal(self, error: urllib.error.HTTPError) -> _Refused:
        try:
            detail = str(json.loads(error.read(1 << 16))["detail"])
        except (OSError, http.client.HTTPException, LookupError, TypeError, ValueError):
            detail = str(error.reason)
        wait = error.headers.get("Retry-After", "")
        seconds = int(wait) if re.fullmatch("[0-9]{1,6}", wait) else 0
        return _Refused(f"{self._url} answered {error.code}: {detail[:500]}", error.code, seconds)


def _base_url(url: str) -> str:
    try:
        parts = urllib.parse.urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not re.fullmatch(r"[!-~]+", url) or re.search("[@?#]", url):
        raise RemoteError("--remote takes a URL such as https://verify.example:8000, with no user")
    return url.rstrip("/").removesuffix("/v1")
