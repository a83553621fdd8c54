"""Runs jobs in forked workers, so that a crash in native code is an error and never a verdict.

`concurrent.futures.ProcessPoolExecutor` cannot do this. Measured on Python 3.11: it waits for ever
for a worker that is killed while it sends a long answer, as the kernel does when memory runs out;
it does not start under `ulimit -f 0`; and it adds 21% to the CPU time of checking a small program.
It also fails every job when one worker dies, and does not say whose file killed it, or how.
"""

import fcntl
import marshal
import os
import select
import signal
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NoReturn

from occlum_verify.common.errors import Failed, describe_error
from occlum_verify.common.stopping import STOPS

DISMISSAL = signal.SIGIO  # ends a worker; a job that must clean up first makes it `stoppable`


def run_jobs(
    job: Callable[[int], Any], total: int, workers: int
) -> Generator[tuple[int, Any], None, None]:
    """Yields `(n, job(n))` for each n below `total` as they finish, or `(n, Failed(...))`.

    What `job` returns must be plain data. A worker serves many jobs, and so stays warm.
    Closing the generator ends the workers.
    """
    waiting = list(reversed(range(total)))
    pool: list[_Worker] = []
    try:
        while waiting or pool:
            while waiting and len(pool) < workers:
                with signals_held() as mask:
                    pool.append(_Worker(job, pool, mask))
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
                with signals_held():
                    pool.remove(worker)
                    worker.stop()
            yield number, answer
    finally:
        for worker in pool:
            worker.dismiss()
        for worker in pool:
            worker.stop()


def run_job(job: Callable[[], Any]) -> Any:
    """`job()`, computed in a worker. Raises `Failed`."""
    [(_, answer)] = run_jobs(lambda _: job(), 1, 1)
    if isinstance(answer, Failed):
        raise answer
    return answer


@contextmanager
def signals_held() -> Iterator[Iterable[int]]:
    """So that no worker or thread goes unrecorded, and none runs its parent's handler."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, (*STOPS, DISMISSAL))
    try:
        yield before
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _Worker:
    def __init__(
        self, job: Callable[[int], Any], siblings: "list[_Worker]", mask: Iterable[int]
    ) -> None:
        try:
            order_reader, self.orders = os.pipe()
            answer_reader, answer_writer = os.pipe()
            lifeline_reader, lifeline = os.pipe()
            self.pid = os.fork()
        except OSError as error:
            raise Failed(f"cannot start a worker: {error.strerror}") from None
        self.number = -1
        self.descriptors = (self.orders, answer_reader, lifeline)
        if self.pid == 0:
            inherited = [fd for each in (self, *siblings) for fd in each.descriptors]
            _serve(job, order_reader, answer_writer, inherited, mask)
        # Nothing is written to the lifeline. When it closes, however this process ends, the kernel
        # sends the worker SIGIO. PR_SET_PDEATHSIG would do the same, but needs ctypes imported.
        fcntl.fcntl(lifeline_reader, fcntl.F_SETOWN, self.pid)
        fcntl.fcntl(lifeline_reader, fcntl.F_SETFL, os.O_ASYNC)
        for descriptor in (order_reader, answer_writer, lifeline_reader):
            os.close(descriptor)
        self.answers: BinaryIO = os.fdopen(answer_reader, "rb", closefd=False)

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

    def dismiss(self) -> None:
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, DISMISSAL)

    def stop(self) -> None:
        self.dismiss()
        for descriptor in self.descriptors:
            os.close(descriptor)
        if self.pid:
            self._reap()

    def _reap(self) -> int:
        pid, self.pid = self.pid, 0
        try:
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        except ChildProcessError:  # whoever started us ignores SIGCHLD
            return 0


def _serve(
    job: Callable[[int], Any], orders: int, answers: int, inherited: list[int], mask: Iterable[int]
) -> NoReturn:
    try:
        # By their default action signals end a worker at once, even within native code.
        for number in (*STOPS, DISMISSAL):
            if number == DISMISSAL or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, set(mask) - {DISMISSAL})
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
