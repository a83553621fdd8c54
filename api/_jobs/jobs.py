"""A job's life: it is admitted, its files are queued, and it is finished or cancelled."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

from occlum_verify.api._errors import Problem
from occlum_verify.api._jobs.backlog import Backlog
from occlum_verify.api._jobs.holdings import Holdings
from occlum_verify.api._jobs.job import Entry, Job
from occlum_verify.api._jobs.records import Records
from occlum_verify.api._metrics import Metrics
from occlum_verify.api._queue.queue import Queue, QueueDown
from occlum_verify.api._store import files
from occlum_verify.api._store.space import Space
from occlum_verify.api._store.store import VERIFIER, Store, Task
from occlum_verify.api._store.tokens import Token
from occlum_verify.api._store.upload import Upload


@dataclass(frozen=True, kw_only=True)
class Capacity:
    max_queue: int
    max_storage: int
    keep: float
    quotas: dict[str, int]  # of a token that has none of its own; 0 for none

    def quota(self, token: Token, kind: str) -> int | None:
        return (self.quotas | token.quotas).get(kind) or None


class Jobs:
    def __init__(self, store: Store, queue: Queue, metrics: Metrics, capacity: Capacity) -> None:
        self._store, self._queue, self._metrics, self.capacity = store, queue, metrics, capacity
        self.records = Records(store)
        self.space = Space(
            store, limit=capacity.max_storage, keep=capacity.keep, pinned=self.records.pinned
        )
        self.holdings = Holdings(store, self.records, self.space)

    def backlog(self) -> Backlog:
        """A job is written before its markers, so no marker here lacks the job that made it."""
        pending = self._store.pending_names()
        return Backlog(self.records.open_jobs(), pending)

    def submit(
        self,
        token: Token,
        uploads: list[Upload],
        *,
        sign: bool,
        require_profile: str | None,
        durable: bool,
        require_policy: int = 1,
    ) -> Job:
        job = Job(
            id=f"{time.time_ns():016x}{secrets.token_hex(8)}",  # so that names sort by age
            token=token.id,
            token_hash=token.hash,
            created=time.time(),
            sign=sign,
            require_profile=require_profile,
            require_policy=require_policy,
            durable=durable,
            entries=tuple(Entry(path=u.name, sha256=u.sha256, size=u.size) for u in uploads),
        )
        try:
            with self.records.lock(token.id):
                self.holdings.make_room(job, self.capacity.quota(token, "storage"))
                with self.space.paused():
                    places = self._admit(job, uploads, self.capacity.quota(token, "queue"))
            try:
                self._queue.put(places)
            except QueueDown:
                if not durable:  # else it is on the disk, and upkeep will queue it
                    raise
            if durable:
                self.records.flush(job)
        except (QueueDown, OSError):
            self.records.forget(job)
            raise
        return job

    def _admit(self, job: Job, uploads: list[Upload], quota: int | None) -> list[tuple[int, Task]]:
        """Store a job if there is room. Return what to queue, with its place in the token's line.

        A file that only another token has queued is queued again, so as not to wait its turn.
        """
        store = self._store
        to_do = {name: t for name, t in job.tasks.items() if not files.refresh(store.result(t))}
        backlog = self.backlog() if to_do or job.sign else Backlog([], set())
        backlog.check_quota(job, to_do, quota)
        backlog.check_room(job, to_do, self.capacity.max_queue)
        for upload in uploads:
            upload.keep(store.upload(upload.sha256))
        self.holdings.add(job)
        self.records.add(job)
        self._metrics.cache.labels("miss").inc(len(to_do))
        self._metrics.cache.labels("hit").inc(len(uploads) - len(to_do))
        queued = set(backlog.queued(job.token))
        fresh = [t for name, t in to_do.items() if store.mark_pending(t) or name not in queued]
        return list(enumerate(fresh, len(queued)))

    def request(self, task: Task) -> None:
        """Have a task done that belongs to no job, next: someone waits to see it."""
        if self._store.mark_pending(task):
            self._queue.put([(0, task)])

    def judged(self, job: Job) -> Job | None:
        """The job with each file's verdict, or why it has none; None until all are settled."""
        entries = self._entries(job)
        if not all(entry.verdict or entry.error for entry in entries):
            return None
        return replace(job, entries=entries)

    def _entries(self, job: Job) -> tuple[Entry, ...]:
        outcomes = {}
        for task in job.tasks.values():
            if (value := self._store.value(task)) is not None:
                outcomes[task] = {"verdict": value["verdict"]}
            elif reason := self._store.reason_failed(task, job.created):
                outcomes[task] = {"error": f"could not be checked: {reason}"}
        return tuple(replace(each, **outcomes.get(job.task(each), {})) for each in job.entries)

    def finish(self, job: Job) -> Job:
        """End a job that is judged and, if it asked, signed. Return it as it did end."""
        job = replace(job, finished_by=VERIFIER)
        if not self.records.end(job):
            return self.current(job)
        for entry in job.entries:
            self._metrics.files.labels("error" if entry.error else entry.verdict).inc()
            files.refresh(self._store.upload(entry.sha256))
            files.refresh(self._store.result(job.task(entry)))
            self.holdings.owns(job.token, entry.sha256)
        return job

    def finish_unsigned(self, job: Job) -> Job | None:
        """Finish a job that wants no signature, if all its files are settled."""
        judged = self.judged(job)
        return judged and self.finish(judged)

    def current(self, job: Job) -> Job:
        found = self.records.find(job.token, job.id)
        if found is None:
            raise Problem(404, "the job has expired")
        return found

    def cancel(self, jobs: Iterable[Job]) -> None:
        """End jobs now, with the verdicts that they have and no signature."""
        for job in jobs:
            try:
                ended = self.records.end(replace(job, entries=self._entries(job)).as_cancelled())
            except OSError as error:
                if error.errno not in files.FULL:
                    raise
                ended = self.records.end_as_cancelled(job)
            self._metrics.files.labels("cancelled").inc(len(job.entries) if ended else 0)
        self.withdraw_unwanted()

    def withdraw_unwanted(self) -> None:
        """Unmark the files that no job waits for. A worker drops them, or breaks off."""
        with self.space.paused(shared=False):
            for task in self.backlog().unwanted():
                self._store.marker(task).unlink(missing_ok=True)
