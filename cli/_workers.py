"""Runs jobs in forked workers, so that a crash in native code is an error and never a verdict.

`multiprocessing` would double the command's start-up time, and its pools give up on every job
when one worker dies.
"""

import marshal
import os
import select
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn

from occlum_verify.common.errors import Failed, describe_error


def run_jobs(job: Callable[[int], Any], total: int, workers: int) -> Iterator[tuple[int, Any]]:
    """Yields `(n, job(n))` for each n below `total` as they finish, or `(n, Failed(...))`.

    What `job` returns must be plain data. A worker serves many jobs, and so stays warm.
    """
    waiting = list(reversed(range(total)))
    pool: list[_Worker] = []
    try:
        while waiting or pool:
            while waiting and len(pool) < workers:
                pool.append(_Worker(job, pool))
                pool[-1].start(waiting.pop())
            poller = select.poll()
            for worker in pool:
                poller.register(worker.answers, select.POLLIN)
            ready = poller.poll()[0][0]
            worker = next(each for each in pool if each.answers.fileno() == ready)
            number, answer = worker.number, worker.finish()
            if waiting and worker.pid:
                worker.start(waiting.pop())
            else:
                pool.remove(worker)
                worker.stop()
            yield number, answer
    finally:
        for worker in pool:
            worker.stop()


def run_job(job: Callable[[], Any]) -> Any:
    """`job()`, computed in a worker. Raises `Failed`."""
    [(_, answer)] = run_jobs(lambda _: job(), 1, 1)
    if isinstance(answer, Failed):
        raise answer
    return answer


class _Worker:
    def __init__(self, job: Callable[[int], Any], siblings: "list[_Worker]") -> None:
        order_reader, self.orders = os.pipe()
        answer_reader, answer_writer = os.pipe()
        self.number = -1
        self.pid = os.fork()
        if self.pid == 0:
            inherited = [self.orders, answer_reader]
            inherited += [fd for each in siblings for fd in (each.orders, each.answers.fileno())]
            _serve(job, order_reader, answer_writer, inherited)
        os.close(order_reader)
        os.close(answer_writer)
        self.answers: BinaryIO = os.fdopen(answer_reader, "rb")

    def start(self, number: int) -> None:
        self.number = number
        with suppress(BrokenPipeError):  # `finish` reports the death
            os.write(self.orders, number.to_bytes(8))

    def finish(self) -> Any:
        size = int.from_bytes(self.answers.read(8))
        payload = self.answers.read(size)
        if size and len(payload) == size:
            failure, answer = marshal.loads(payload)
            return answer if failure is None else Failed(failure)
        status = self._reap()
        how = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"status {status}"
        return Failed(f"internal error: the verifier crashed ({how})")

    def stop(self) -> None:
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            self._reap()
        os.close(self.orders)
        self.answers.close()

    def _reap(self) -> int:
        pid, self.pid = self.pid, 0
        try:
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        except ChildProcessError:  # whoever started us ignores SIGCHLD
            return 0


def _serve(job: Callable[[int], Any], orders: int, answers: int, inherited: list[int]) -> NoReturn:
    try:
        for descriptor in inherited:
            os.close(descriptor)
        os.dup2(2, 1)  # what a native library prints must not land in the report
        sys.stdout = sys.stderr
        with os.fdopen(answers, "wb") as stream:
            while order := os.read(orders, 8):
                try:
                    payload = marshal.dumps((None, job(int.from_bytes(order))))
                except Exception as error:
                    payload = marshal.dumps((describe_error(error), None))
                stream.write(len(payload).to_bytes(8))
                stream.write(payload)
                stream.flush()
    finally:
        os._exit(2)
