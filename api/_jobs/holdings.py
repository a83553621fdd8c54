"""The files that each token has sent, and its quota of storage.

`private/owners/TOKEN.SHA256` records that a token has sent a file, and when it last used it.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from occlum_verify.api._errors import Problem, try_later
from occlum_verify.api._jobs.job import Job
from occlum_verify.api._jobs.records import Records
from occlum_verify.api._store import files
from occlum_verify.api._store.space import GRACE, Space
from occlum_verify.api._store.store import Store

_QUOTA = "storage-quota"
_RECOUNT_SECONDS = 60


def _full(quota: int) -> Problem:
    detail = f"this token may store {quota} bytes, and its files are still in use"
    return try_later(507, detail, GRACE, code=_QUOTA)


class Holdings:
    def __init__(self, store: Store, records: Records, space: Space) -> None:
        self._store, self._records, self._space = store, records, space
        self._owners = store.private_directory("owners")
        self._counts: dict[str, tuple[float, dict[str, int]]] = {}  # when, and sizes by SHA-256
        self._arriving: Counter[str] = Counter()
        self._lock = threading.Lock()

    def owns(self, token_id: str, sha256: str) -> bool:
        return files.refresh(self._mark(token_id, sha256))

    def add(self, job: Job) -> None:
        for entry in job.entries:
            self._mark(job.token, entry.sha256).touch()
        if count := self._counts.get(job.token):
            count[1].update(_sizes_in(job))

    def used(self, token_id: str) -> int:
        return sum(self._sizes(token_id).copy().values())

    @contextmanager
    def arriving(self, token_id: str, quota: int | None) -> Iterator[Callable[[int], None]]:
        """Counts one request's bytes. A token's uploads in progress may not pass its quota."""
        mine = 0

        def count(size: int) -> None:
            nonlocal mine
            with self._lock:
                mine += size
                self._arriving[token_id] += size
                if quota is not None and mine > quota:
                    raise Problem(413, f"this token may store {quota} bytes", code=_QUOTA)
                if quota is not None and self._arriving[token_id] > quota:
                    detail = f"this token may send {quota} bytes at once"
                    raise try_later(429, detail, 5, code=_QUOTA)

        try:
            yield count
        finally:
            with self._lock:
                self._arriving[token_id] -= mine

    def make_room(self, job: Job, quota: int | None) -> None:
        """Give up the token's least recently used files until the job's fit, or refuse it."""
        new = _sizes_in(job)
        if quota is None or sum((self._sizes(job.token) | new).values()) <= quota:
            return
        del self._counts[job.token]
        sizes = self._sizes(job.token) | new
        used = sum(sizes.values())
        if used <= quota:
            return
        with self._space.paused(shared=False):
            jobs = self._records.open_jobs()
            busy = {e.sha256 for each in jobs if each.token == job.token for e in each.entries}
            idle = sorted(self._idle(job.token, sizes.keys() - busy - new.keys()))
            if used - sum(sizes[sha256] for _, sha256 in idle) > quota:
                raise _full(quota)
            marks = (name.partition(".") for name in files.names(self._owners))
            shared = {sha256 for owner, _, sha256 in marks if owner != job.token}
            shared.update(entry.sha256 for each in jobs for entry in each.entries)
            for _, sha256 in idle:
                if used > quota * 9 // 10:  # a tenth more, so that this stays rare
                    used -= sizes[sha256]
                    self._mark(job.token, sha256).unlink(missing_ok=True)
                    if sha256 not in shared:
                        self._store.upload(sha256).unlink(missing_ok=True)
                        self._space.release(sizes[sha256])
        del self._counts[job.token]

    def _idle(self, token_id: str, digests: set[str]) -> Iterator[tuple[float, str]]:
        for sha256 in digests:
            with suppress(FileNotFoundError):
                last_use = self._mark(token_id, sha256).stat().st_mtime
                if time.time() - last_use >= GRACE:
                    yield last_use, sha256

    def _sizes(self, token_id: str) -> dict[str, int]:
        count = self._counts.get(token_id)
        if count is None or time.monotonic() - count[0] > _RECOUNT_SECONDS:
            count = time.monotonic(), {}
            for name in files.names(self._owners):
                owner, _, sha256 = name.partition(".")
                if owner == token_id:
                    with suppress(FileNotFoundError):
                        count[1][sha256] = self._store.upload(sha256).stat().st_size
            self._counts[token_id] = count
        return count[1]

    def _mark(self, token_id: str, sha256: str) -> Path:
        return self._owners / f"{token_id}.{sha256}"


def _sizes_in(job: Job) -> dict[str, int]:
    return {entry.sha256: entry.size for entry in job.entries}
