"""Streams a request's files to disk, hashing them on the way, within limits of size and time."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect, Request

from occlum_verify.api._errors import Problem
from occlum_verify.api._store.space import Space
from occlum_verify.api._store.upload import Upload

MAX_NAME = 1024
MAX_FILES = 1000
_MAX_NAMES = 256 << 10  # bytes of all the names of one request, as JSON
_MIN_RATE = 16 << 10  # bytes a second, on average
_BATCH = 1 << 20  # bytes gathered for one hand-over to a thread
_FORM_OVERHEAD = 16 << 10  # what a form's own text may add to the limit

Aside = Callable[[Callable[[], None]], Awaitable[None]]  # runs it off the event loop


class _Body:
    """A body that is one file."""

    def __init__(self, name: str, space: Space, limit: int, count: Callable[[int], None]) -> None:
        self.uploads: list[Upload] = []
        self._name, self._space, self._limit, self._count = name, space, limit, count
        self._total = self._names = 0

    def _begin(self, name: str) -> None:
        if len(self.uploads) == MAX_FILES:
            raise Problem(413, f"a request may hold {MAX_FILES} files")
        if len(name) > MAX_NAME:
            raise Problem(400, f"a file's name may have {MAX_NAME} characters")
        self._names += len(json.dumps(name))
        if self._names > _MAX_NAMES:
            raise Problem(413, f"the names of a request's files may have {_MAX_NAMES} bytes in all")
        self.uploads.append(Upload(name, self._space))

    def _write(self, data: bytes) -> None:
        self._total += len(data)
        if self._total > self._limit:
            raise _too_large(self._limit)
        self._count(len(data))
        self.uploads[-1].write(data)

    def feed(self, data: bytes, last: bool) -> None:
        if not self.uploads:
            self._begin(self._name)
        self._write(data)
        if last:
            self.uploads[-1].close()


class _Form(_Body):
    """A multipart form, of which every part is a file."""

    def open(self, boundary: bytes) -> None:
        self._header = [b"", b""]
        self._disposition = b""
        self._ended = False
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._add(0, data[start:end]),
                "on_header_value": lambda data, start, end: self._add(1, data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_part,
                "on_part_data": lambda data, start, end: self._write(data[start:end]),
                "on_part_end": lambda: self.uploads[-1].close(),
                "on_end": self._end,
            },
        )

    def _add(self, half: int, text: bytes) -> None:
        self._header[half] += text

    def _end_header(self) -> None:
        if self._header[0].lower() == b"content-disposition":
            self._disposition = self._header[1]
        self._header = [b"", b""]

    def _begin_part(self) -> None:
        options = parse_options_header(self._disposition)[1]
        self._disposition = b""
        if b"filename" not in options:
            raise Problem(400, "a form holds only files (-F file=@PATH); options go in the query")
        self._begin(options[b"filename"].decode("utf-8", "replace") or self._name)

    def _end(self) -> None:
        self._ended = True

    def feed(self, data: bytes, last: bool) -> None:
        self._parser.write(data)
        if last and not self._ended:
            raise Problem(400, "the form is cut off")
        if last and not self.uploads:
            raise Problem(400, "the form holds no file")


def _too_large(limit: int) -> Problem:
    return Problem(413, f"a request may carry {limit} bytes of files")


async def _chunks(request: Request, patience: float) -> AsyncIterator[bytes]:
    """The body. Waiting uses up the client's credit of time, and bytes earn it back."""
    stream, credit = aiter(request.stream()), patience
    while True:
        started = time.monotonic()
        try:
            async with asyncio.timeout(credit):
                chunk = await anext(stream, None)
        except TimeoutError:
            raise Problem(408, "the upload stalled or was too slow") from None
        except ClientDisconnect:
            raise Problem(400, "the client left before the end of its upload") from None
        if chunk is None:
            return
        credit = min(patience, credit - (time.monotonic() - started) + len(chunk) / _MIN_RATE)
        yield chunk


@asynccontextmanager
async def receive(
    request: Request,
    name: str,
    *,
    space: Space,
    count: Callable[[int], None],
    aside: Aside,
    limit: int,
    patience: float,
) -> AsyncIterator[list[Upload]]:
    """The request's files. Those that were not kept are removed on the way out.

    `count` hears of their bytes before they are written, and may refuse them.
    """
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise Problem(415, "send the file as it is, with no Content-Encoding")
    kind, options = parse_options_header(request.headers.get("content-type"))
    is_form = kind.lower() == b"multipart/form-data"
    allowed = limit + (_FORM_OVERHEAD if is_form else 0)
    if int(request.headers.get("content-length", 0)) > allowed:
        raise _too_large(limit)

    body = (_Form if is_form else _Body)(name, space, limit, count)
    try:
        try:
            if isinstance(body, _Form):
                if not options.get(b"boundary"):
                    raise Problem(400, "the form's Content-Type names no boundary")
                body.open(options[b"boundary"])
            batch = bytearray()
            async for chunk in _chunks(request, patience):
                allowed -= len(chunk)
                if allowed < 0:
                    raise _too_large(limit)
                batch += chunk
                if len(batch) >= _BATCH:
                    await aside(partial(body.feed, bytes(batch), False))
                    batch.clear()
            await aside(partial(body.feed, bytes(batch), True))
        except FormParserError as error:
            raise Problem(400, f"the form is malformed: {error}") from error
        yield body.uploads
    finally:
        for upload in body.uploads:
            upload.discard()
