"""A worker: a thread that takes tasks, has a warm parser process answer them, and stores that."""

import os
import signal
import threading
import time
from contextlib import suppress

from occlum_verify.api._errors import SetupError
from occlum_verify.api._log import LASTING, log, trouble
from occlum_verify.api._queue.queue import Queue, QueueDown
from occlum_verify.api._store import files
from occlum_verify.api._store.store import Store, Task
from occlum_verify.api._workers.process import Died, Limits, Parser
from occlum_verify.verifier.report import Report

TRIES = 4
_PLACE_OF_A_RETRY = 4  # so many files of each token go before it


class _Withdrawn(Exception):
    """No job wants the task any more."""


class Worker:
    def __init__(self, store: Store, queue: Queue, limits: Limits) -> None:
        self._store, self._queue, self._limits = store, queue, limits
        self._parser: Parser | None = None
        self._last_beat = 0.0

    def warm_parser(self) -> Parser:
        if self._parser is not None and self._parser.process.poll() is not None:
            self.drop_parser()
        if self._parser is None:
            self._parser = Parser(self._limits)
        return self._parser

    def drop_parser(self) -> None:
        if self._parser is not None:
            self._parser.close()
            self._parser = None

    def beat(self) -> None:
        """Tell the API nodes that a worker is at work."""
        if time.monotonic() > self._last_beat + 1:
            self._last_beat = time.monotonic()
            with suppress(OSError):
                self._store.heartbeat.touch()

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self.warm_parser()
                task = self._queue.take()
                self.beat()
                if task:
                    self._handle(task)
            except Exception as error:  # the task stays pending, and is queued again
                trouble("worker", error, QueueDown, SetupError)
                stop.wait(0.5)

    def _handle(self, task: Task) -> None:
        """Do a task if the store says that it is pending and no living worker has it."""
        try:
            marker = os.open(self._store.marker(task), os.O_RDWR)
        except FileNotFoundError:
            if not self._store.upload(task.sha256).exists():
                doubt = "a queued file is not in this store: is --data-dir the API's?"
                log.warning(doubt, extra=LASTING)
            return
        try:
            if not self._claim(task, marker):
                return
            if settled := self._store.result(task).exists() or self._try(task, marker):
                self._store.marker(task).unlink(missing_ok=True)
        except _Withdrawn:
            self.drop_parser()
            log.info("task=%s is no longer wanted", task.name)
            return
        finally:
            os.close(marker)
        if settled:
            self._queue.announce(task)
        else:
            self._queue.put([(_PLACE_OF_A_RETRY, task)])

    def _claim(self, task: Task, marker: int) -> bool:
        if files.try_lock(marker):
            return self._store.marker(task).exists()  # or its holder has just finished it
        status = os.fstat(marker)  # its holder may be frozen, far past the time limit
        overdue = time.time() - status.st_mtime > 2 * self._limits.seconds + 60
        return status.st_size > 0 and overdue

    def _try(self, task: Task, marker: int) -> bool:
        """One try, counted before it starts, since this process may not see its end."""
        tries = os.fstat(marker).st_size
        if tries >= TRIES:
            self._fail(task, f"its worker died in each of {TRIES} tries")
            return True
        parser = self.warm_parser()
        os.ftruncate(marker, tries + 1)  # a hole: this works on a full disk
        log.info("task=%s try=%d parser=%d", task.name, tries + 1, parser.process.pid)
        try:
            self._settle(task, parser)
        except Died as death:
            self.drop_parser()
            log.warning("task=%s lost its parser: %s", task.name, death)
            if tries + 1 < TRIES:
                return False
            reason = f"its parser failed in each of {TRIES} tries; in the last, {death}"
            if parser.process.returncode == -signal.SIGABRT:  # as Rust and C++ do, out of memory
                reason += f", perhaps at {self._memory_limit()}"
            self._fail(task, reason)
        except OSError:  # the store's fault, not the file's
            os.ftruncate(marker, tries)
            raise
        finally:
            if task.kind == "survey":  # that code is not trusted with the verdicts that follow
                self.drop_parser()
        return True

    def _settle(self, task: Task, parser: Parser) -> None:
        def tick() -> None:
            self.beat()
            if not self._store.marker(task).exists():
                raise _Withdrawn

        upload = self._store.upload(task.sha256)
        try:
            with upload.open("rb") as file:
                reply = parser.ask(task, file.fileno(), tick)
        except FileNotFoundError:
            reply = {"damaged": True}
        except TimeoutError:
            self.drop_parser()
            limit = f"{self._limits.seconds:g} s (--job-timeout)"
            self._fail(task, f"it took longer than the limit of {limit}")
            return

        if "out_of_memory" in reply:
            if parser.answers > 1:  # earlier files may have left it less than a new one has
                raise Died(f"it passed {self._memory_limit()}")
            self.drop_parser()
            self._fail(task, f"it passed {self._memory_limit()}")
        elif "damaged" in reply:
            upload.unlink(missing_ok=True)
            self._fail(task, "the stored copy is lost; send it again")
        elif "bug" in reply:
            self.drop_parser()
            log.error("task=%s internal error: %r", task.name, str(reply["bug"])[-4000:])
            self._fail(task, "the verifier met an internal error")
        else:
            try:
                value = dict(reply["value"])
                if task.kind == "verify":
                    value = Report.from_dict(value).to_dict()
            except (KeyError, TypeError, ValueError) as error:
                raise Died("its reply was malformed") from error
            self._store.record(task, value)

    def _memory_limit(self) -> str:
        return f"the memory limit of {self._limits.memory >> 20} MiB (--job-memory)"

    def _fail(self, task: Task, reason: str) -> None:
        log.warning("task=%s failed: %s", task.name, reason)
        self._store.record_failure(task, reason)
