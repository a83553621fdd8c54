"""The queue: huey's SQLite or Redis priority storage, holding task names as plain bytes.

huey's serializer and task registry are not used, so no message is ever unpickled or dispatched.
Nothing read from here is believed: a name only tells a node where to look in the store.

Tokens take turns, as in start-time fair queueing. Each message has a turn, the lowest goes first,
and the clock is the turn of the last one taken. A token's files are put two turns apart, starting
one past the clock. So a token with nothing queued goes before all that another has waiting, and
the clock still moves on, so that nothing waits for ever.
"""

import re
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis

from occlum_verify.api._store.store import VERIFIER, Task

NAME = f"occlum_{VERIFIER}_turns"  # nodes of another revision have a queue of their own
WAIT = 0.5
_CLOCK = "clock"
_MESSAGE = re.compile(rb"([0-9]{1,15}) ([ -~]{1,200})")

Listener = Callable[[Task], None]


class QueueDown(Exception):
    pass


def _parse(message: object) -> tuple[int, Task | None]:
    match = _MESSAGE.fullmatch(message) if isinstance(message, bytes) else None
    return (0, None) if match is None else (int(match[1]), Task.parse(match[2].decode()))


class Queue(ABC):
    @abstractmethod
    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """huey's storage."""

    @contextmanager
    def _storage(self) -> Iterator[Any]:
        try:
            with self._opened() as storage:
                yield storage
        except (redis.RedisError, sqlite3.Error, OSError) as error:
            raise QueueDown(f"{type(error).__name__}: {str(error)[:200]}") from error

    def put(self, tasks: Iterable[tuple[int, Task]]) -> None:
        """Each task comes with its place among the unfinished files of its token, from 0."""
        clock = None
        for place, task in tasks:
            with self._storage() as storage:
                if clock is None:
                    clock = _parse(storage.peek_data(_CLOCK))[0]
                turn = clock + 1 + 2 * place
                storage.enqueue(f"{turn} {task.name}".encode(), priority=-turn)
            self._arrived()

    def take(self) -> Task | None:
        """The next task, or None after a short wait."""
        with self._storage() as storage:
            message = storage.dequeue()
        task = _parse(message)[1]
        if task is not None:
            with suppress(QueueDown), self._storage() as storage:
                storage.put_data(_CLOCK, message)
        return task

    def waiting(self, limit: int) -> set[Task]:
        """The tasks among the next `limit` messages."""
        with self._storage() as storage:
            return {task for _, task in map(_parse, storage.enqueued_items(limit)) if task}

    @abstractmethod
    def _arrived(self) -> None:
        """Wake a worker of this process, if the storage does not."""

    @abstractmethod
    def announce(self, task: Task) -> None:
        """Hint that a task is settled. Hints may be lost: those who wait also poll."""

    @abstractmethod
    def listen(self, listener: Listener, stop: threading.Event) -> None:
        """Pass hints to `listener` until `stop` is set."""
