"""One API node: its parts, its background threads, and waiting for workers and the signer."""

import argparse
import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from occlum_verify.api._jobs.job import Job
from occlum_verify.api._jobs.jobs import Capacity, Jobs
from occlum_verify.api._jobs.upkeep import Upkeep
from occlum_verify.api._log import trouble
from occlum_verify.api._metrics import Metrics
from occlum_verify.api._queue.queue import Queue, QueueDown
from occlum_verify.api._signing.desk import Desk
from occlum_verify.api._signing.keyring import Keyring
from occlum_verify.api._signing.notary import Notary
from occlum_verify.api._store import files
from occlum_verify.api._store.store import Store, Task
from occlum_verify.api._store.tokens import RateLimit, Token, Tokens

_TEND_SECONDS = 1.0
_POLL_SECONDS = 0.5
_SILENT_SECONDS = 15  # after which the workers count as gone
_SURVEY_SECONDS = 60
_THREADS, _THREADS_OF_A_TOKEN = 64, 4

GiveUp = Callable[[], Awaitable[bool]]
_Value = TypeVar("_Value")


class Node:
    def __init__(
        self, options: argparse.Namespace, store: Store, queue: Queue, keyring: Keyring
    ) -> None:
        self.options, self.store, self.queue, self.keyring = options, store, queue, keyring
        self.tokens = Tokens(store)
        self.rate = RateLimit(options.rate_limit)
        self.metrics = Metrics()
        capacity = Capacity(
            max_queue=options.max_queue,
            max_storage=options.max_storage,
            keep=options.keep,
            quotas={"queue": options.queue_quota, "storage": options.storage_quota},
        )
        self.jobs = Jobs(store, queue, self.metrics, capacity)
        self.upkeep = Upkeep(store, queue, self.tokens, self.jobs, self.metrics)
        self._notary = None if keyring.signer is None else Notary(store, self.tokens, keyring)
        self._desk = None if self._notary is None else Desk(self.jobs, self._notary, self.metrics)
        self.draining = False
        self._waiters: dict[Task, set[asyncio.Event]] = {}
        self._threads: defaultdict[str, asyncio.Semaphore]
        self._threads = defaultdict(partial(asyncio.Semaphore, _THREADS_OF_A_TOKEN))
        self._surveys: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        loop, stop = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(_THREADS))

        def hint(task: Task) -> None:
            if task in self._waiters:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(self._wake, task)

        def sign(job: Job) -> None:
            if self._desk is not None:  # a node with no key leaves it to one that has it
                loop.call_soon_threadsafe(self._desk.start, job)

        self.jobs.space.sweep_if_due()
        tender = threading.Thread(target=self._tend, args=(sign, stop))
        tender.start()
        threading.Thread(target=self.queue.listen, args=(hint, stop), daemon=True).start()
        try:
            yield
        finally:
            stop.set()
            await asyncio.to_thread(tender.join)
            if self._desk is not None:
                await self._desk.close()

    def _tend(self, sign: Callable[[Job], None], stop: threading.Event) -> None:
        while not stop.is_set():
            started = time.monotonic()
            try:
                self.upkeep.run(sign)
            except Exception as error:
                trouble("upkeep", error, QueueDown)
            stop.wait(min(10, max(_TEND_SECONDS, 10 * (time.monotonic() - started))))

    def troubles(self) -> dict[str, str | None]:
        """For each part, why it is not ready."""
        found: dict[str, str | None] = dict.fromkeys(("queue", "store", "workers", "signer"))
        try:
            self.queue.waiting(1)
        except QueueDown as error:
            trouble("queue", error, QueueDown)
            found["queue"] = "the queue cannot be reached"
        try:
            files.probe(self.store.uploads)
        except OSError as error:
            found["store"] = f"the store cannot be written: {error.strerror}"
        if self.store.since_heartbeat() > _SILENT_SECONDS:
            found["workers"] = f"no workers have been heard from for {_SILENT_SECONDS} s"
        found["signer"] = None if self._notary is None else self._notary.trouble()
        return found

    async def aside(self, token_id: str, work: Callable[[], _Value]) -> _Value:
        """Do a token's work off the event loop. No token gets more than a few of the threads."""
        async with self._threads[token_id]:
            return await asyncio.to_thread(work)

    def _wake(self, task: Task) -> None:
        for event in self._waiters.get(task, ()):
            event.set()

    async def _settled(self, task: Task, asked: float, deadline: float, give_up: GiveUp) -> bool:
        event = asyncio.Event()
        self._waiters.setdefault(task, set()).add(event)
        try:
            while not self.store.settled(task, asked):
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
        """The job once it has ended, or as it is after `seconds`."""
        deadline = time.monotonic() + seconds

        async def over() -> bool:
            return not self.jobs.records.is_open(job) or await give_up()

        while not job.finished:
            for task in job.tasks.values():
                if not await self._settled(task, job.created, deadline, over):
                    break
            else:
                if ended := await self._end(job):
                    return ended
            if not self.jobs.records.is_open(job):
                return await self.aside(job.token, partial(self.jobs.current, job))
            if time.monotonic() >= deadline or await give_up():
                break
        return job

    async def _end(self, job: Job) -> Job | None:
        """A settled job as it ended, or None after a short wait."""
        pause = time.monotonic() + _POLL_SECONDS
        ended = None
        if not job.sign:
            ended = await self.aside(job.token, partial(self.jobs.finish_unsigned, job))
        elif self._desk is not None and not self.upkeep.disk_full:
            done, _ = await asyncio.wait([self._desk.start(job)], timeout=_POLL_SECONDS)
            ended = done.pop().result() if done else None
        # Another node may be signing it, or a torn result may have to be made again.
        while ended is None and time.monotonic() < pause and self.jobs.records.is_open(job):
            await asyncio.sleep(_POLL_SECONDS / 10)
        return ended

    async def survey(self, token: Token, task: Task, give_up: GiveUp) -> None:
        """Have a worker draw a file, if one can in time. A token's surveys go one by one."""

        async def draining() -> bool:
            return self.draining

        deadline = time.monotonic() + _SURVEY_SECONDS
        async with self._surveys[token.id]:
            if time.monotonic() < deadline and not await give_up():
                with suppress(QueueDown):
                    asked = time.time()
                    await self.aside(token.id, partial(self.jobs.request, task))
                    await self._settled(task, asked, deadline, draining)
