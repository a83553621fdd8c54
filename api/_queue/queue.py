"""The queue: huey's SQLite or Redis storage, holding task names as plain bytes.

huey's serializer and task registry are not used, so no message is ever unpickled or dispatched.
Nothing read from here is believed: a name only tells a node where to look in the store.
"""

import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import redis
from huey.storage import RedisStorage, SqliteStorage  # type: ignore[import-untyped]

from occlum_verify.api._errors import SetupError
from occlum_verify.api._store.store import VERIFIER, Store, Task

_NAME = f"occlum_{VERIFIER}"  # nodes of another revision have a queue of their own
_WAIT = 0.5

Listener = Callable[[Task], None]


class QueueDown(Exception):
    pass


@contextmanager
def _reachable() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, sqlite3.Error, OSError) as error:
        raise QueueDown(f"{type(error).__name__}: {str(error)[:200]}") from error


def _task(message: object) -> Task | None:
    return Task.parse(message[:200].decode("latin-1")) if isinstance(message, bytes) else None


class Queue(ABC):
    _storage: Any

    def put(self, task: Task) -> None:
        with _reachable():
            self._storage.enqueue(task.name.encode())

    def take(self) -> Task | None:
        """The next task, or None after a short wait."""
        with _reachable():
            return _task(self._storage.dequeue())

    def waiting(self, limit: int) -> set[Task]:
        """The tasks among the next `limit` messages."""
        with _reachable():
            return set(filter(None, map(_task, self._storage.enqueued_items(limit))))

    @abstractmethod
    def announce(self, task: Task) -> None:
        """Hint that a task is settled. Hints may be lost: those who wait also poll."""

    @abstractmethod
    def listen(self, listener: Listener, stop: threading.Event) -> None:
        """Pass hints to `listener` until `stop` is set."""


class _Embedded(Queue):
    def __init__(self, store: Store) -> None:
        self._storage = SqliteStorage(_NAME, filename=str(store.root / "queue.db"), cache_mb=1)
        self._storage.sql("pragma synchronous=normal")
        self._arrivals = threading.Semaphore(0)
        self._listener: Listener | None = None

    def put(self, task: Task) -> None:
        super().put(task)
        self._arrivals.release()

    def take(self) -> Task | None:
        while (task := super().take()) is None and self._arrivals.acquire(timeout=_WAIT):
            pass
        return task

    def announce(self, task: Task) -> None:
        if listener := self._listener:
            listener(task)

    def listen(self, listener: Listener, stop: threading.Event) -> None:
        self._listener = listener
        stop.wait()
        self._listener = None


class _Redis(Queue):
    _CHANNEL = f"{_NAME}.settled"

    def __init__(self, url: str) -> None:
        try:
            pool = redis.ConnectionPool.from_url(url, socket_timeout=5, socket_connect_timeout=2)
        except ValueError:  # whose text may quote the password
            raise SetupError("--redis takes a redis://, rediss:// or unix:// URL") from None
        self._storage = RedisStorage(_NAME, connection_pool=pool, read_timeout=_WAIT)

    def announce(self, task: Task) -> None:
        with _reachable():
            self._storage.conn.publish(self._CHANNEL, task.name)

    def listen(self, listener: Listener, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                with _reachable(), self._storage.conn.pubsub() as channel:
                    channel.subscribe(self._CHANNEL)
                    while not stop.is_set():
                        message = channel.get_message(timeout=_WAIT)
                        if message and (task := _task(message["data"])):
                            listener(task)
            except QueueDown:
                stop.wait(_WAIT)


def open_queue(store: Store, redis_url: str | None) -> Queue:
    try:
        with _reachable():
            return _Redis(redis_url) if redis_url else _Embedded(store)
    except QueueDown as error:
        raise SetupError(f"cannot open the queue in {store.root}: {error}") from error
