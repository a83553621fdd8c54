"""One API node: its parts, its background threads, and waiting for workers."""

import argparse
import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from occlum_verify.api._jobs.jobs import Job, Jobs
from occlum_verify.api._metrics import Metrics
from occlum_verify.api._queue.queue import Queue, QueueDown
from occlum_verify.api._signing.notary import Notary
from occlum_verify.api._store.store import Store, Task
from occlum_verify.api._store.tokens import RateLimit, Tokens
from occlum_verify.signing import Signer, SigningError, key_id, load_trust, parse_trust

_TEND_SECONDS = 1.0
_POLL_SECONDS = 0.5

_log = logging.getLogger("occlum-serve")

GiveUp = Callable[[], Awaitable[bool]]


def _trust_store(signer: Signer | None, others: str | None) -> bytes:
    """The node's own key, after the operator's store of other keys and revocations."""
    text = b"occlum-trust 1\n"
    if others is not None:
        load_trust(others)  # so that a bad line is reported with its own number
        text += Path(others).read_bytes() + b"\n"
    if signer is not None:
        text += f"key {signer.public_key.hex()}  # occlum-serve\n".encode()
        if parse_trust(text).is_revoked(key_id(signer.public_key)):
            raise SigningError(f"{others} revokes the key that --key names")
    return text


class Node:
    def __init__(
        self, options: argparse.Namespace, store: Store, queue: Queue, signer: Signer | None
    ) -> None:
        self.options, self.store, self.queue = options, store, queue
        self.tokens = Tokens(store)
        self.rate = RateLimit(options.rate_limit)
        self.metrics = Metrics()
        self.notary = None if signer is None else Notary(store, self.tokens, signer)
        self.jobs = Jobs(
            store,
            queue,
            self.notary,
            self.metrics,
            max_queue=options.max_queue,
            max_storage=options.max_storage,
            keep=options.keep,
        )
        self.trust_store = _trust_store(signer, options.trust)
        self.draining = False
        self._waiters: dict[Task, set[asyncio.Event]] = {}
        self._aside: set[str] = set()
        self._signing = ThreadPoolExecutor(4)  # a slow signer must not hold up other requests

    @contextmanager
    def running(self, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
        def hint(task: Task) -> None:
            if task in self._waiters:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(self._wake, task)

        stop = threading.Event()
        self.jobs.space.sweep_if_due()
        tender = threading.Thread(target=self._tend, args=(stop,))
        tender.start()
        threading.Thread(target=self.queue.listen, args=(hint, stop), daemon=True).start()
        try:
            yield
        finally:
            stop.set()
            tender.join()
            self._signing.shutdown(cancel_futures=True)

    def _tend(self, stop: threading.Event) -> None:
        last_trouble = ""
        while not stop.is_set():
            started = time.monotonic()
            try:
                self.jobs.tend(self._advance_aside)
                last_trouble = ""
            except Exception as error:
                if (trouble := f"{type(error).__name__}: {error}") != last_trouble:
                    expected = isinstance(error, QueueDown | OSError)
                    _log.warning("upkeep: %r", trouble, exc_info=not expected)
                    last_trouble = trouble
            stop.wait(min(10, max(_TEND_SECONDS, 10 * (time.monotonic() - started))))

    def _advance_aside(self, job: Job) -> None:
        def advance() -> None:
            try:
                self.jobs.advance(job)
            except Exception as error:
                _log.warning("job=%s is held up: %r", job.id, error)
            finally:
                self._aside.discard(job.id)

        if job.id not in self._aside and not self.jobs.disk_full:
            self._aside.add(job.id)
            self._signing.submit(advance)

    def _wake(self, task: Task) -> None:
        for event in self._waiters.get(task, ()):
            event.set()

    async def settled(self, task: Task, deadline: float, give_up: GiveUp) -> bool:
        event = asyncio.Event()
        self._waiters.setdefault(task, set()).add(event)
        try:
            while not self.store.settled(task):
                left = deadline - time.monotonic()
                if left <= 0:
                    return False
                try:
                    async with asyncio.timeout(min(left, _POLL_SECONDS)):
                        await event.wait()
                    event.clear()
                except TimeoutError:
                    if await give_up():
                        return False
            return True
        finally:
            self._waiters[task].discard(event)
            if not self._waiters[task]:
                del self._waiters[task]

    async def finish(self, job: Job, seconds: float, give_up: GiveUp) -> Job:
        """The job once it is finished, or as it is after `seconds`."""
        deadline = time.monotonic() + seconds
        loop = asyncio.get_running_loop()
        while not job.finished:
            for task in job.tasks:
                if not await self.settled(task, deadline, give_up):
                    return job
            if not self.jobs.can_finish(job):
                if time.monotonic() >= deadline or await give_up():
                    return job
                await asyncio.sleep(_POLL_SECONDS)
                found = await asyncio.to_thread(self.jobs.find, job.token, job.id)
                job = found or job
                continue
            pool = self._signing if job.sign else None
            job = await loop.run_in_executor(pool, self.jobs.advance, job)
        return job
