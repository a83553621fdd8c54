"""What every connection and request goes through: time limits, headers, the log and metrics."""

import asyncio
import time
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from occlum_verify.api._log import log
from occlum_verify.api._metrics import Metrics

_LINGER_SECONDS = 5
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def impatient_protocol(patience: float) -> type[H11Protocol]:
    """uvicorn waits for ever for a request's headers. This waits `patience` seconds."""

    class Protocol(H11Protocol):
        _timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._start_timer()

        def on_response_complete(self) -> None:
            self._start_timer()
            super().on_response_complete()  # type: ignore[no-untyped-call,unused-ignore]

        def connection_lost(self, exc: Exception | None) -> None:
            if self._timer is not None:
                self._timer.cancel()
            super().connection_lost(exc)

        def _start_timer(self) -> None:
            if self._timer is not None:
                self._timer.cancel()
            self._timer = self.loop.call_later(patience, self._close_if_idle)

        def _close_if_idle(self) -> None:
            if self.cycle is None or self.cycle.response_complete:
                self.transport.close()  # which first sends what is left of an answer

    return Protocol


class Edge:
    """The log gets a route's name and a token's ID: never a header, a path or a query."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if scope["method"] == "HEAD":  # uvicorn keeps its own, and so leaves out the body
            scope = {**scope, "method": "GET"}
        started, status = time.monotonic(), 500
        sent = Headers(scope=scope)
        unread = "transfer-encoding" in sent or sent.get("content-length", "0") != "0"

        async def read() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def write(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if unread:
                    headers["Connection"] = "close"
            elif unread and not message.get("more_body"):
                # Closing on a client that is still sending would reset the answer away.
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        while unread:
                            await read()
                message = {"type": "http.response.body"}
            await send(message)

        try:
            await self._app(scope, read, write)
        finally:
            route = getattr(scope.get("route"), "name", "none")
            seconds = time.monotonic() - started
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(seconds)
            if status != 200 or route not in ("healthz", "readyz", "metrics"):
                client = (scope.get("client") or "-")[0]
                token = scope.get("state", {}).get("token_id", "-")
                form = "route=%s status=%d token=%s client=%s ms=%.1f"
                log.info(form, route, status, token, client, seconds * 1000)
