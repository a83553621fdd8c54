"""HTTP to an occlum-serve: its URL and token, proxies, and trying again."""

import io
import json
import os
import re
import ssl
import sys
import threading
import time
import urllib.parse
import urllib.request
from contextlib import suppress
from typing import Any, Self

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, MaxRetryError

from occlum_verify.common.errors import Failed

TOKEN_VARIABLES = ("OCCLUM_VERIFY_TOKEN", "OCCLUM_SERVE_TOKEN")
_BUSY_SECONDS = 600  # how long to go on while the service answers 429
_LONGEST_WAIT = 120
_SOCKET_SECONDS = 60
PARTING_SECONDS = 3
_MAX_ANSWER = 128 << 20


class RemoteError(Failed):
    """No verdict could be had. The message is for the user, and holds no token."""


class Refused(RemoteError):
    """`code` is the service's name for the cause, such as "queue-quota", or None."""

    def __init__(self, message: str, status: int, code: str | None) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class _Retry(urllib3.Retry):
    RETRY_AFTER_STATUS_CODES = frozenset()  # 413 never passes, and 429 has a budget of its own
    stopped = threading.Event()  # never set, unless `until` gives another

    def until(self, stopped: threading.Event) -> Self:
        retry = super().new()
        retry.stopped = stopped
        return retry

    def new(self, **changes: Any) -> Self:
        retry = super().new(**changes)
        retry.stopped = self.stopped
        return retry

    def sleep(self, response: urllib3.BaseHTTPResponse | None = None) -> None:
        super().sleep(response)
        if self.stopped.is_set():
            raise RemoteError("the request was given up")

    def increment(self, *args: Any, error: Any = None, **kwargs: Any) -> Self:
        if isinstance(_root_of(error), ssl.SSLCertVerificationError):
            raise error
        return super().increment(*args, **{**kwargs, "error": error})

    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float:
        """On top of the back-off, whose jitter keeps a farm's clients from returning together."""
        return min(self.asked_for(response), _LONGEST_WAIT) + self.get_backoff_time()

    def asked_for(self, response: urllib3.BaseHTTPResponse) -> float:
        with suppress(InvalidHeader):
            return super().get_retry_after(response) or 0
        return 0


_FAULTS = _Retry(
    total=6,  # about 15 s in all, if the service asks for no longer waits
    status_forcelist=(408, 500, 502, 503, 504),
    allowed_methods=None,  # a job that is started twice is verified once
    raise_on_status=False,
    backoff_factor=0.25,
    backoff_jitter=0.25,
)
_BUSY = _Retry(total=None, backoff_factor=0.25, backoff_jitter=0.25, backoff_max=16)


class Connection:
    """It connects at its first request, so workers that are forked before then share no socket."""

    def __init__(self, url: str) -> None:
        self.url, self._token = _base_url(url), _token()
        self._headers = {"Authorization": f"Bearer {self._token}", "Accept": "application/json"}
        parts = urllib.parse.urlsplit(self.url)
        local = bool(re.fullmatch(r"localhost|::1|127(\.[0-9]+){3}", parts.hostname or ""))
        if not local and parts.scheme == "http":
            warning = "over http://, others can read the token and forge verdicts: use https://"
            print(f"occlum-verify: warning: {warning}", file=sys.stderr)
        self._pool = _open_pool(parts, direct=local)
        self._stopped = threading.Event()

    def request(self, path: str, query: dict[str, str], body: bytes | None = None) -> bytes:
        """A GET, or with `body` a POST. It is tried again after whatever may pass."""
        busy, faults = _BUSY.until(self._stopped), _FAULTS.until(self._stopped)
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            response, answer = self._exchange(path, query, body, faults, _SOCKET_SECONDS)
            if 200 <= response.status < 300:
                return answer
            if response.status != 429 or time.monotonic() + busy.asked_for(response) >= deadline:
                raise self._refusal(response, answer)
            busy = busy.increment()
            busy.sleep(response)

    def stop_retrying(self) -> None:
        """From now on no request is tried again, in any thread."""
        self._stopped.set()

    def post_once(self, path: str) -> None:
        """For a process that is being stopped, and can neither wait nor report."""
        with suppress(RemoteError):
            self._exchange(path, {}, b"", _FAULTS.new(total=0), PARTING_SECONDS)

    def _exchange(
        self,
        path: str,
        query: dict[str, str],
        body: bytes | None,
        retries: urllib3.Retry,
        timeout: float,
    ) -> tuple[urllib3.BaseHTTPResponse, bytes]:
        url = self.url + path + (f"?{urllib.parse.urlencode(query)}" if query else "")
        method, headers = "GET" if body is None else "POST", dict(self._headers)
        if body is not None:
            headers |= {"Content-Type": "application/octet-stream"}
            headers |= {"Content-Length": str(len(body))}
        try:
            while True:
                response = self._pool.urlopen(
                    method,
                    url,
                    # As a file it goes in pieces: a socket's time limit is on each whole write.
                    body=None if body is None else io.BytesIO(body),
                    headers=headers,
                    retries=retries,
                    timeout=timeout,
                    redirect=False,  # the token would go along
                    preload_content=False,  # which has no limit of size
                )
                try:
                    return response, self._read(response)
                except HTTPError as error:  # urllib3 retries only what it reads itself
                    retries = (response.retries or retries).increment(method, url, error=error)
                    retries.sleep()
        except HTTPError as error:
            cause = self._quote(str(_root_of(error)))
            proxy = " through the proxy" if isinstance(self._pool, urllib3.ProxyManager) else ""
            raise RemoteError(f"cannot reach {self.url}{proxy}: {cause}") from None

    def _read(self, response: urllib3.BaseHTTPResponse) -> bytes:
        answer = bytearray()
        for piece in response.stream(decode_content=False):
            answer += piece
            if len(answer) > _MAX_ANSWER:
                response.close()
                raise RemoteError(f"the answer from {self.url} is too long")
        return bytes(answer)

    def _refusal(self, response: urllib3.BaseHTTPResponse, answer: bytes) -> Refused:
        try:
            problem = json.loads(answer[: 1 << 16])
            detail, code = str(problem["detail"]), str(problem.get("code", "")) or None
        except (LookupError, TypeError, ValueError, RecursionError):
            detail, code = str(response.reason), None
        if response.get_redirect_location():
            detail += "; a redirect is not followed, so give --remote the service's own URL"
        message = f"{self.url} answered {response.status}: {self._quote(detail)}"
        return Refused(message, response.status, code)

    def _quote(self, text: str) -> str:
        """A gateway's error may repeat the request's headers."""
        return text.replace(self._token, "[token]")[:500]


def _root_of(error: BaseException | None) -> BaseException | None:
    """The socket's or TLS's own error, which urllib3 wraps in up to three of its own."""
    while isinstance(error, HTTPError):
        inner = [error.reason] if isinstance(error, MaxRetryError) else list(error.args)
        found = [each for each in (*inner, error.__cause__) if isinstance(each, Exception)]
        if not found:
            break
        error = found[0]
    return error


def _open_pool(url: urllib.parse.SplitResult, *, direct: bool) -> urllib3.PoolManager:
    """With Python's own certificate checks, and the proxy that the usual variables name."""
    context = ssl.create_default_context() if url.scheme == "https" else None
    proxy = urllib.request.getproxies().get(url.scheme)
    if direct or not proxy or urllib.request.proxy_bypass(url.netloc):
        return urllib3.PoolManager(ssl_context=context)
    try:
        parts = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        if (url.scheme, parts.scheme) == ("https", "https"):  # as urllib, tunnel without TLS
            parts = parts._replace(scheme="http", port=parts.port or 443)
        login = urllib.parse.unquote(parts.auth) if parts.auth else None
        headers = urllib3.make_headers(proxy_basic_auth=login)
        address = parts._replace(auth=None).url
        return urllib3.ProxyManager(address, proxy_headers=headers, ssl_context=context)
    except ValueError:  # whose text may hold the proxy's password
        raise RemoteError(f"${url.scheme}_proxy is not the URL of an HTTP proxy") from None


def _base_url(url: str) -> str:
    try:
        parts = urllib.parse.urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not re.fullmatch(r"[!-~]+", url) or re.search("[@?#]", url):
        raise RemoteError("--remote takes a URL such as https://verify.example:8000, with no user")
    return url.rstrip("/").removesuffix("/v1")


def _token() -> str:
    """It may come from a file that an editor saved, with a byte-order mark and a line end."""
    values = (os.environ.get(name, "").removeprefix("\ufeff").strip() for name in TOKEN_VARIABLES)
    token = next(filter(None, values), None)
    if token is None:
        raise RemoteError(f"--remote needs the service's token in {TOKEN_VARIABLES[0]}")
    if not re.fullmatch("[!-~]+", token):
        raise RemoteError("the token holds a character that no token has")
    return token
