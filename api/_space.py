"""Keeps the store within its size and age limits, by removing what was least recently used."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from occlum_verify.api import _files
from occlum_verify.api._errors import try_later
from occlum_verify.api._store import Store

BLOCK = 4096  # what any file is taken to cost beyond its length
_GRACE = 60  # seconds for which a new file is safe, so that its client can fetch it
_ABANDONED = 3600  # seconds after which a partial file belongs to a dead process


def _scan(directory: Path | str) -> Iterator[tuple[float, int, str]]:
    with suppress(FileNotFoundError), os.scandir(directory) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if entry.is_dir(follow_symlinks=False):
                    yield from _scan(entry.path)
                else:
                    status = entry.stat(follow_symlinks=False)
                    yield status.st_mtime, status.st_size + BLOCK, entry.path


class Space:
    """`used` is exact after a sweep; between sweeps it grows by what this node adds."""

    def __init__(
        self, store: Store, *, limit: int, keep: float, pinned: Callable[[], set[Path]]
    ) -> None:
        self.used = 0
        self._limit, self._keep, self._pinned = limit, keep, pinned
        self._lock_file = store.private / ".sweep"
        self._directories = [store.uploads, store.results]
        self._directories += [store.private / name for name in ("open", "jobs", "owners")]
        self._lock = threading.RLock()
        self._next_sweep = 0.0
        self._next_forced_sweep = 0.0

    def paused(self) -> AbstractContextManager[int]:
        """No node removes anything meanwhile, so a new job can pin what it needs."""
        return _files.locked(self._lock_file, shared=True)

    def claim(self, size: int) -> None:
        """Count `size` more bytes, making room for them if need be."""
        with self._lock:
            if self.used + size > self._limit and time.monotonic() >= self._next_forced_sweep:
                self.sweep(size)
            if self.used + size > self._limit:
                raise try_later(507, "the store is full of files that are still in use", _GRACE)
            self.used += size

    def release(self, size: int) -> None:
        with self._lock:
            self.used = max(0, self.used - size)

    def sweep_if_due(self) -> None:
        if time.monotonic() >= self._next_sweep:
            self.sweep()

    def sweep(self, room: int = 0) -> None:
        started, now = time.monotonic(), time.time()
        entries = sorted(entry for directory in self._directories for entry in _scan(directory))
        used = sum(size for _, size, _ in entries)
        target = self._limit * 9 // 10 - room if used + room > self._limit else self._limit
        with _files.locked(self._lock_file):
            pinned = set(map(str, self._pinned()))
            for modified, size, path in entries:
                age = now - modified
                if os.path.basename(path).startswith(_files.PARTIAL):
                    unwanted = age > _ABANDONED
                else:
                    unwanted = age > self._keep or (used > target and age > _GRACE)
                if unwanted and path not in pinned:
                    with suppress(FileNotFoundError):
                        if os.stat(path).st_mtime == modified:  # else it was used again
                            os.unlink(path)
                            used -= size
        self.used = used
        ended = time.monotonic()
        self._next_forced_sweep = ended + 2 * (ended - started)
        self._next_sweep = ended + max(min(60, self._keep / 2), 20 * (ended - started))
