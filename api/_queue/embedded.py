"""The queue in `queue.db`. If that is damaged it is made anew, and upkeep fills it again."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from huey.storage import SqliteStorage  # type: ignore[import-untyped]

from occlum_verify.api._log import log
from occlum_verify.api._queue.queue import NAME, WAIT, Listener, Queue, QueueDown
from occlum_verify.api._store import files
from occlum_verify.api._store.store import Store, Task

# The statements are sound, so an error that does not come of the machine comes of the file.
_OF_THE_MACHINE = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
)
_ERRORS = (sqlite3.Error, UnicodeError, TypeError)  # the last two, for damaged text and values


class EmbeddedQueue(Queue):
    def __init__(self, store: Store) -> None:
        self._path, self._turn = store.root / "queue.db", store.root / ".queue"
        self._lock = threading.Lock()
        self._huey: Any = None
        self._inode: int | None = None
        self._arrivals = threading.Semaphore(0)
        self._listener: Listener | None = None

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with self._lock:
            try:
                if self._huey is None or self._inode != self._current_inode():
                    self._open()  # another process may have made it anew
                yield self._huey
            except _ERRORS as error:
                if not _is_damage(error):
                    raise
                with files.locked(self._turn):
                    if self._inode == self._current_inode():
                        self._discard(error)
                raise QueueDown("its file was damaged") from error

    def _current_inode(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except FileNotFoundError:
            return None

    def _open(self) -> None:
        with files.locked(self._turn):
            self._close()
            self._inode = None
            try:
                self._connect()
            except _ERRORS as error:
                if not _is_damage(error):
                    raise
                self._discard(error)
                self._connect()
            self._inode = self._current_inode()

    def _connect(self) -> None:
        huey = SqliteStorage(NAME, filename=str(self._path), cache_mb=1)
        huey.sql("pragma synchronous=normal")
        self._huey = huey

    def _close(self) -> None:
        huey, self._huey = self._huey, None
        if huey is not None:
            huey.close()

    def _discard(self, error: Exception) -> None:
        log.warning("%s is damaged (%r): it is rebuilt from the store", self._path, str(error))
        self._close()
        for suffix in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                os.unlink(f"{self._path}{suffix}")

    def _arrived(self) -> None:
        self._arrivals.release()

    def take(self) -> Task | None:
        while (task := super().take()) is None and self._arrivals.acquire(timeout=WAIT):
            pass
        return task

    def announce(self, task: Task) -> None:
        if listener := self._listener:
            listener(task)

    def listen(self, listener: Listener, stop: threading.Event) -> None:
        self._listener = listener
        stop.wait()
        self._listener = None


def _is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF not in _OF_THE_MACHINE
