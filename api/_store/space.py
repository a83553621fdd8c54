"""Keeps the store within its size and age limits, by removing what was least recently used."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path

from occlum_verify.api._errors import try_later
from occlum_verify.api._store import files
from occlum_verify.api._store.store import Store

BLOCK = 4096  # what any file is taken to cost beyond its length
_GRACE = 60  # seconds for which a new file is safe, so that its client can fetch it
_STEP = 30  # seconds to which ages are rounded in choosing what to remove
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


def _is_partial(path: str) -> bool:
    return os.path.basename(path).startswith(files.PARTIAL)


class Space:
    """`used` is exact after a sweep; between sweeps it grows by what this node adds."""

    def __init__(
        self, store: Store, *, limit: int, keep: float, pinned: Callable[[], set[Path]]
    ) -> None:
        self.used = 0
        self._limit, self._keep, self._pinned = limit, keep, pinned
        self._private = store.private
        self._directories = [store.uploads, store.results, store.pending]
        self._directories += [store.private / name for name in ("open", "jobs", "owners")]
        self._counting, self._sweeping = threading.Lock(), threading.RLock()
        self._next_sweep = 0.0
        self._next_forced_sweep = 0.0

    @contextmanager
    def paused(self, *, shared: bool = True) -> Iterator[None]:
        """No node removes anything meanwhile, so a new job can pin what it needs."""
        with ExitStack() as held:
            with files.locked(self._private / ".turn"):  # or a stream of jobs starves a sweep
                held.enter_context(files.locked(self._private / ".sweep", shared=shared))
            yield

    def claim(self, size: int) -> None:
        """Count `size` more bytes, making room for them if need be."""
        if self._count(size):
            return
        with self._sweeping:
            if self.used + size > self._limit and time.monotonic() >= self._next_forced_sweep:
                self.sweep(size)
            if not self._count(size):
                raise try_later(507, "the store is full of files that are still in use", _GRACE)

    def release(self, size: int) -> None:
        self._count(-size)

    def _count(self, size: int) -> bool:
        with self._counting:
            if size > 0 and self.used + size > self._limit:
                return False
            self.used = max(0, self.used + size)
            return True

    def sweep_if_due(self) -> None:
        if time.monotonic() >= self._next_sweep:
            self.sweep()

    def sweep(self, room: int = 0) -> None:
        with self._sweeping:
            started, before = time.monotonic(), self.used
            found = self._remove(room)
            with self._counting:
                self.used = found + max(0, self.used - before)
            took = time.monotonic() - started
            self._next_forced_sweep = started + 3 * took
            self._next_sweep = started + max(min(60, self._keep / 2), 20 * took)

    def _remove(self, room: int) -> int:
        """Remove what has expired and, if `room` does not fit, the oldest. Return what is left.

        One pass finds an age to cut at and a second removes, so that no list of all files is kept.
        """
        now, used, abandoned = time.time(), 0, False
        pinned = set(map(str, self._pinned()))
        sizes: Counter[int] = Counter()  # by age in whole steps, of what may be removed
        for modified, size, path in self._scan():
            used += size
            if _is_partial(path):
                abandoned |= now - modified > _ABANDONED
            elif path not in pinned:
                sizes[int(now - modified) // _STEP] += size

        cut = self._keep
        excess = used + room - self._limit * 9 // 10 if used + room > self._limit else 0
        for step in sorted(sizes, reverse=True):
            if excess > 0:
                cut = min(self._keep, max(_GRACE, step * _STEP))
                excess -= sizes[step]
        if not abandoned and all((step + 1) * _STEP <= cut for step in sizes):
            return used

        old = (e for e in self._scan() if now - e[0] >= (_ABANDONED if _is_partial(e[2]) else cut))
        while batch := list(islice(old, 5000)):
            with self.paused(shared=False):
                pinned = set(map(str, self._pinned()))
                for modified, size, path in batch:
                    with suppress(FileNotFoundError):  # a newer time means that it was used again
                        if path not in pinned and os.stat(path).st_mtime == modified:
                            os.unlink(path)
                            used -= size
        return used

    def _scan(self) -> Iterator[tuple[float, int, str]]:
        return chain.from_iterable(map(_scan, self._directories))
