"""The workers of one node."""

import threading
from pathlib import Path
from typing import Any

from occlum_verify.api._errors import SetupError
from occlum_verify.api._log import log
from occlum_verify.api._queue.queue import Queue
from occlum_verify.api._store.store import Store
from occlum_verify.api._workers.process import Limits
from occlum_verify.api._workers.worker import Worker


class Workers:
    """`count` workers, warm once this is entered. On the way out each finishes its task."""

    def __init__(self, count: int, store: Store, queue: Queue, limits: Limits) -> None:
        self._stop = threading.Event()
        self._started = threading.Semaphore(0)
        self._errors: list[Exception] = []
        self._greeting: dict[str, Any] = {}
        self._threads = [
            threading.Thread(target=self._run, args=(Worker(store, queue, limits),), daemon=True)
            for _ in range(count)
        ]

    def _run(self, worker: Worker) -> None:
        try:
            self._greeting = worker.warm_parser().greeting
            worker.beat()
        except Exception as error:
            self._errors.append(error)
            return
        finally:
            self._started.release()
        try:
            worker.run(self._stop)
        finally:
            worker.drop_parser()

    def check_confinement(self, store: Path) -> None:
        if not self._greeting.get("confined", True):
            log.warning("this kernel has no Landlock: parsers can open all that this user can")
        if not self._greeting.get("offline", True):
            log.warning("this system has no seccomp filter for parsers: they can open sockets")
        try:
            self.refuse_readable([store])
        except SetupError as error:
            log.warning("%s", error)

    def refuse_readable(self, secrets: list[Path]) -> None:
        for secret in secrets:
            for path in self._greeting.get("reads", ()):
                if secret.resolve().is_relative_to(path):
                    raise SetupError(f"{secret} lies in {path}, where parsers may read: move it")

    def __enter__(self) -> "Workers":
        for thread in self._threads:
            thread.start()
        for _ in self._threads:
            self._started.acquire()
        if self._errors:
            self.__exit__()
            raise self._errors[0]
        return self

    def stop_taking(self) -> None:
        self._stop.set()

    def __exit__(self, *_: object) -> None:
        self.stop_taking()
        for thread in self._threads:
            thread.join()
