"""A worker: a thread that takes tasks, has a warm parser process answer them, and stores that."""

import fcntl
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from occlum_verify.api._errors import SetupError
from occlum_verify.api._queue.queue import Queue, QueueDown
from occlum_verify.api._store.store import VERIFIER, Store, Task
from occlum_verify.api._workers.parser import LENGTH
from occlum_verify.verifier.report import Report

TRIES = 4
_PARSER = "occlum_verify.api._workers.parser"
_START_SECONDS = 120
_MAX_REPLY = 64 << 20
_INHERITED = ("HOME", "LANG", "LD_LIBRARY_PATH", "PATH", "PYTHONHOME", "PYTHONPATH", "TMPDIR")

_log = logging.getLogger("occlum-serve")


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int


class _Died(Exception):
    pass


def _environment() -> dict[str, str]:
    """A parser may read all of PYTHONPATH, where a relative entry would come to mean `/`."""
    kept = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    entries = filter(None, kept.pop("PYTHONPATH", "").split(os.pathsep))
    return {**kept, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, entries))}


class _Parser:
    """The worker's end of `_parser.py`. The process dies with the thread that started it."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._channel, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "occlum_verify.api._workers.parser",
                    str(limits.memory),
                ],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=_environment(),
                cwd="/",
                process_group=0,
            )
        try:
            self.greeting = self._reply(_START_SECONDS)
            if self.greeting["verifier"] != VERIFIER:
                raise _Died("another release was installed; restart the service")
        except (_Died, TimeoutError) as error:
            self.close()
            raise SetupError(f"the parser process did not start: {error}") from error

    def ask(self, task: Task, descriptor: int) -> dict[str, Any]:
        """Whatever goes wrong ends the process, so that no later task gets this one's reply."""
        try:
            socket.send_fds(self._channel, [task.name.encode()], [descriptor])
            reply = self._reply(self._limits.seconds)
            if reply.get("task") != task.name:
                raise _Died("its reply was about another task")
        except BaseException as error:
            self.close()
            if isinstance(error, ConnectionError):
                raise _Died("it died") from error
            raise
        return reply

    def _reply(self, seconds: float) -> dict[str, Any]:
        deadline = time.monotonic() + seconds
        (size,) = LENGTH.unpack(self._read(LENGTH.size, deadline))
        with suppress(ValueError, RecursionError):
            if size <= _MAX_REPLY and isinstance(r := json.loads(self._read(size, deadline)), dict):
                return r
        raise _Died("its reply was too long or malformed")

    def _read(self, size: int, deadline: float) -> bytearray:
        data = bytearray()
        while len(data) < size:
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError("timed out")
            self._channel.settimeout(left)
            try:
                chunk = self._channel.recv(min(size - len(data), 1 << 16))
            except ConnectionError:
                chunk = b""
            if not chunk:
                raise _Died("it died")
            data += chunk
        return data

    def close(self) -> None:
        self._channel.close()
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class _Worker:
    def __init__(self, store: Store, queue: Queue, limits: Limits) -> None:
        self._store, self._queue, self._limits = store, queue, limits
        self._parser: _Parser | None = None
        self._warned = False

    def warm_parser(self) -> _Parser:
        if self._parser is not None and self._parser.process.poll() is not None:
            self.drop_parser()
        if self._parser is None:
            self._parser = _Parser(self._limits)
        return self._parser

    def drop_parser(self) -> None:
        if self._parser is not None:
            self._parser.close()
            self._parser = None

    def run(self, stop: threading.Event) -> None:
        last_trouble = ""
        while not stop.is_set():
            try:
                self.warm_parser()
                if task := self._queue.take():
                    self._handle(task)
                last_trouble = ""
            except Exception as error:  # the task stays pending, and is queued again
                if (trouble := f"{type(error).__name__}: {error}") != last_trouble:
                    expected = isinstance(error, QueueDown | OSError | SetupError)
                    _log.warning("worker: %r", trouble, exc_info=not expected)
                    last_trouble = trouble
                stop.wait(0.5)

    def _handle(self, task: Task) -> None:
        """Do a task if the store says that it is pending and no living worker has it."""
        try:
            marker = os.open(self._store.marker(task), os.O_RDWR)
        except FileNotFoundError:
            if not self._warned and not self._store.settled(task):
                _log.warning("task=%s is not in this store: is --data-dir the API's?", task.name)
                self._warned = True
            return
        try:
            if not self._claim(marker):
                return
            if settled := self._store.settled(task) or self._try(task, marker):
                self._store.marker(task).unlink(missing_ok=True)
        finally:
            os.close(marker)
        if settled:
            self._queue.announce(task)
        else:
            self._queue.put(task)

    def _claim(self, marker: int) -> bool:
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:  # unless its holder is frozen, far past the time limit
            status = os.fstat(marker)
            overdue = time.time() - status.st_mtime > 2 * self._limits.seconds + 60
            return status.st_size > 0 and overdue
        return True

    def _try(self, task: Task, marker: int) -> bool:
        """One try, counted before it starts, since this process may not see its end."""
        tries = os.fstat(marker).st_size
        if tries >= TRIES:
            self._fail(task, f"its worker died in each of {TRIES} tries")
            return True
        parser = self.warm_parser()
        os.ftruncate(marker, tries + 1)  # a hole: this works on a full disk
        _log.info("task=%s try=%d parser=%d", task.name, tries + 1, parser.process.pid)
        try:
            self._settle(task, parser)
        except _Died as death:
            self.drop_parser()
            _log.warning("task=%s lost its parser: %s", task.name, death)
            if tries + 1 < TRIES:
                return False
            self._fail(task, f"its parser failed in each of {TRIES} tries; in the last, {death}")
        except OSError:  # the store's fault, not the file's
            os.ftruncate(marker, tries)
            raise
        return True

    def _settle(self, task: Task, parser: _Parser) -> None:
        upload = self._store.upload(task.sha256)
        try:
            with upload.open("rb") as file:
                reply = parser.ask(task, file.fileno())
        except FileNotFoundError:
            reply = {"damaged": True}
        except TimeoutError:
            self.drop_parser()
            self._fail(task, f"it took longer than the limit of {self._limits.seconds:g} s")
            return

        if "out_of_memory" in reply:
            raise _Died(f"it passed the memory limit of {self._limits.memory >> 20} MiB")
        if "damaged" in reply:
            upload.unlink(missing_ok=True)
            self._store.record_failure(
                task, "the stored copy is lost; send it again", remember=False
            )
        elif "bug" in reply:
            self.drop_parser()
            _log.error("task=%s internal error: %r", task.name, str(reply["bug"])[-4000:])
            self._fail(task, "the verifier met an internal error")
        else:
            try:
                value = dict(reply["value"])
                if task.kind == "verify":
                    value = Report.from_dict(value).to_dict()
            except (KeyError, TypeError, ValueError) as error:
                raise _Died("its reply was malformed") from error
            if task.kind == "survey":  # that code is not trusted with the verdicts that follow
                self.drop_parser()
            self._store.record(task, value)

    def _fail(self, task: Task, reason: str) -> None:
        _log.warning("task=%s failed: %s", task.name, reason)
        self._store.record_failure(task, reason)


class Workers:
    """`count` workers, warm once this is entered. On the way out each finishes its task."""

    def __init__(self, count: int, store: Store, queue: Queue, limits: Limits) -> None:
        self._stop = threading.Event()
        self._started = threading.Semaphore(0)
        self._errors: list[Exception] = []
        self._greeting: dict[str, Any] = {}
        self._threads = [
            threading.Thread(target=self._run, args=(_Worker(store, queue, limits),), daemon=True)
            for _ in range(count)
        ]

    def _run(self, worker: _Worker) -> None:
        try:
            self._greeting = worker.warm_parser().greeting
        except Exception as error:
            self._errors.append(error)
            return
        finally:
            self._started.release()
        try:
            worker.run(self._stop)
        finally:
            worker.drop_parser()

    def check_confinement(self, store: Path, keys: list[Path]) -> None:
        if not self._greeting:
            return
        if not self._greeting["confined"]:
            _log.warning("this kernel has no Landlock: parsers can open all that this user can")
        for secret in [*keys, store]:
            for path in self._greeting["reads"]:
                if secret.resolve().is_relative_to(path):
                    trouble = f"{secret} lies in {path}, where parsers may read: move it"
                    if secret in keys:
                        raise SetupError(trouble)
                    _log.warning("%s", trouble)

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
