"""The queue in Redis, for nodes on several machines."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from huey.storage import PriorityRedisStorage  # type: ignore[import-untyped]

from occlum_verify.api._errors import SetupError
from occlum_verify.api._queue.queue import NAME, WAIT, Listener, Queue, QueueDown
from occlum_verify.api._store.store import Task

CHANNEL = f"{NAME}.settled"
# The client's own limit is 100, past which it fails, and each idle worker holds one. No thread
# holds more than one, so the number of threads is limit enough.
_CONNECTIONS = 1 << 20


class RedisQueue(Queue):
    def __init__(self, url: str) -> None:
        try:
            pool = redis.ConnectionPool.from_url(
                url, socket_timeout=5, socket_connect_timeout=2, max_connections=_CONNECTIONS
            )
        except ValueError:  # whose text may quote the password
            raise SetupError("--redis takes a redis://, rediss:// or unix:// URL") from None
        self._huey = PriorityRedisStorage(NAME, connection_pool=pool, read_timeout=WAIT)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        yield self._huey

    def _arrived(self) -> None:
        """Redis wakes them."""

    def announce(self, task: Task) -> None:
        with self._storage() as storage:
            storage.conn.publish(CHANNEL, task.name)

    def listen(self, listener: Listener, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                with self._storage() as storage, storage.conn.pubsub() as channel:
                    channel.subscribe(CHANNEL)
                    while not stop.is_set():
                        message = channel.get_message(timeout=WAIT)
                        name = message and message["data"]
                        if isinstance(name, bytes):
                            if task := Task.parse(name[:200].decode("latin-1")):
                                listener(task)
            except QueueDown:
                stop.wait(WAIT)
