"""Keeps the store within its size and age limits, by removing what was least recently used."""

import errno
import os
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import chain, islice
from pathlib import Path

from occlum_verify.api._errors import try_later
from occlum_verify.api._store import files
from occlum_verify.api._store.store import Store

BLOCK = 4096  # what any file is taken to cost beyond its length
GRACE = 60  # seconds for which a new file is safe, so that its client can fetch it
_STEP = 30  # seconds to which ages are rounded in choosing what to remove
_ABANDONED = 600  # seconds after which a partial file that names no writer is a dead one's
_RESERVE = 32 << 20  # bytes of the disk that uploads leave, so that accepted jobs can finish
_SPARE_INODES = 32


def _scan(directory: Path | str) -> Iterator[tuple[float, int, str]]:
    with suppress(FileNotFoundError), os.scandir(directory) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if entry.is_dir(follow_symlinks=False):
                    yield from _scan(entry.path)
                else:
                    status = entry.stat(follow_symlinks=False)
                    yield status.st_mtime, status.st_size + BLOCK, entry.path


def _writer_of(path: str) -> str | None:
    """None for a finished file; empty for a partial one that does not say whose it is."""
    name = os.path.basename(path)
    if not name.startswith(files.PARTIAL):
        return None
    return name.removeprefix(files.PARTIAL).rpartition("-")[0]


class Space:
    """`used` is exact after a sweep; between sweeps it grows by what this node adds."""

    def __init__(
        self, store: Store, *, limit: int, keep: float, pinned: Callable[[], set[Path]]
    ) -> None:
        self.used = 0
        self._limit, self._keep, self._pinned = limit, keep, pinned
        self._private, self._uploads = store.private, store.uploads
        self._directories = [store.uploads, store.results, store.pending]
        self._directories += [store.private / name for name in ("open", "jobs", "owners")]
        self._counting, self._sweeping = threading.Lock(), threading.RLock()
        self._next_sweep = 0.0
        self._next_forced_sweep = 0.0
        self._writers = store.private_directory("writers")
        self._writer = secrets.token_hex(8)
        with self.paused():  # the lock is held for life, and tells a sweep that this node lives
            files.try_lock(os.open(self._writers / self._writer, os.O_RDWR | os.O_CREAT, 0o600))

    def new_upload(self) -> Path:
        """A name for a partial file, which a sweep removes as soon as this node is dead."""
        return files.partial_path(self._uploads, self._writer)

    @contextmanager
    def paused(self, *, shared: bool = True) -> Iterator[None]:
        """No node removes anything meanwhile, so a new job can pin what it needs."""
        with ExitStack() as held:
            with files.locked(self._private / ".turn"):  # or a stream of jobs starves a sweep
                held.enter_context(files.locked(self._private / ".sweep", shared=shared))
            yield

    def claim(self, size: int) -> None:
        """Count `size` more bytes, making room for them if need be."""
        if self._shortfall(size) <= 0 and self._count(size):
            return
        with self._sweeping:
            short = self.used + size > self._limit or self._shortfall(size) > 0
            if short and time.monotonic() >= self._next_forced_sweep:
                self.sweep(size)
            if self._shortfall(size) > 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if not self._count(size):
                raise try_later(507, "the store is full of files that are still in use", GRACE)

    def _shortfall(self, size: int) -> int:
        """How much must go for the disk to take `size` more bytes and keep its reserve."""
        disk = os.statvfs(self._uploads)
        if not disk.f_blocks:  # it does not say
            return 0
        reserve = min(_RESERVE, disk.f_blocks * disk.f_frsize // 16)
        short = size + reserve - disk.f_bavail * disk.f_frsize
        if disk.f_files and disk.f_favail < _SPARE_INODES:
            return max(short, BLOCK)
        return short

    def release(self, size: int) -> None:
        self._count(-size)

    def _count(self, size: int) -> bool:
        with self._counting:
            if size > 0 and self.used + size > self._limit:
                return False
            self.used = max(0, self.used + size)
            return True

    def sweep_if_due(self) -> None:
        due = self._next_forced_sweep if self._shortfall(0) > 0 else self._next_sweep
        if time.monotonic() >= due:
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
        now, used, abandoned = time.time(), 0, 0
        pinned = set(map(str, self._pinned()))
        dead = cache(self._is_dead)

        def expired(modified: float, path: str, cut: float) -> bool:
            writer = _writer_of(path)
            if writer:
                return dead(writer)
            return now - modified >= (cut if writer is None else _ABANDONED)

        sizes: Counter[int] = Counter()  # by age in whole steps, of what may be removed
        for modified, size, path in self._scan():
            used += size
            if _writer_of(path) is not None:
                abandoned += size if expired(modified, path, 0) else 0
            elif path not in pinned:
                sizes[int(now - modified) // _STEP] += size
        for writer in files.names(self._writers):
            if dead(writer):
                with self.paused(shared=False):  # or it may be one that is just starting
                    if self._is_dead(writer):
                        (self._writers / writer).unlink(missing_ok=True)

        cut = self._keep
        excess = self._excess(used - abandoned, room, abandoned)
        for step in sorted(sizes, reverse=True):
            if excess > 0:
                cut = min(self._keep, max(GRACE, step * _STEP))
                excess -= sizes[step]
        if not abandoned and all((step + 1) * _STEP <= cut for step in sizes):
            return used

        old = (each for each in self._scan() if expired(each[0], each[2], cut))
        while batch := list(islice(old, 5000)):
            with self.paused(shared=False):
                pinned = set(map(str, self._pinned()))
                for modified, size, path in batch:
                    with suppress(FileNotFoundError):  # a newer time means that it was used again
                        if path not in pinned and os.stat(path).st_mtime == modified:
                            os.unlink(path)
                            used -= size
        return used

    def _excess(self, used: int, room: int, abandoned: int) -> int:
        """What must go for `room` to fit, and a tenth more, so that sweeps stay rare."""
        over = max(used + room - self._limit, self._shortfall(room) - abandoned)
        return over + min(used, self._limit) // 10 if over > 0 else 0

    def _is_dead(self, writer: str) -> bool:
        try:
            with (self._writers / writer).open("r+b") as file:
                return files.try_lock(file.fileno())
        except FileNotFoundError:
            return True

    def _scan(self) -> Iterator[tuple[float, int, str]]:
        return chain.from_iterable(map(_scan, self._directories))
