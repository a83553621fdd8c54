"""Jobs: what one token asked in one request. Any API node can take any job forward.

An unfinished job is `private/open/TOKEN.JOB`, and a finished one `private/jobs/TOKEN/JOB`.
`private/owners/TOKEN.SHA256` records that a token has sent a file.
"""

import base64
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from occlum_verify.api._errors import Problem, try_later
from occlum_verify.api._http.uploads import Upload
from occlum_verify.api._metrics import Metrics
from occlum_verify.api._queue.queue import Queue, QueueDown
from occlum_verify.api._signing.notary import Notary, NotSigned, SignerFailed
from occlum_verify.api._store import files
from occlum_verify.api._store.space import Space
from occlum_verify.api._store.store import VERIFIER, Store, Task
from occlum_verify.api._store.tokens import Token

JOB_ID = "[0-9a-f]{32}"
_LISTED_FILES = 2000  # a list of jobs ends with the one that passes this


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One file of a job. A finished job's has a verdict, an error, or (not signed) both."""

    path: str
    sha256: str
    size: int
    verdict: str | None = None
    error: str | None = None
    signature: str | None = None  # base64
    signed_size: int = 0  # of the file with that signature in place of any other


@dataclass(frozen=True, kw_only=True)
class Job:
    id: str
    token: str
    token_hash: str
    created: float
    sign: bool
    require_profile: str | None
    durable: bool  # it was promised with a 202
    entries: tuple[Entry, ...]
    finished_by: str | None = None  # the verifier whose results it has

    @property
    def finished(self) -> bool:
        return self.finished_by is not None

    def task(self, entry: Entry) -> Task:
        return Task(entry.sha256, self.require_profile)

    @property
    def tasks(self) -> list[Task]:
        return list(dict.fromkeys(map(self.task, self.entries)))


def _load(path: Path) -> Job | None:
    record = files.read_json(path)
    if record is None:
        return None
    return Job(**{**record, "entries": tuple(Entry(**entry) for entry in record["entries"])})


class Jobs:
    def __init__(
        self,
        store: Store,
        queue: Queue,
        notary: Notary | None,
        metrics: Metrics,
        *,
        max_queue: int,
        max_storage: int,
        keep: float,
    ) -> None:
        self._store, self._queue, self._notary, self._metrics = store, queue, notary, metrics
        self._max_queue = max_queue
        self._open = store.private_directory("open")
        self._finished = store.private_directory("jobs")
        self._owners = store.private_directory("owners")
        self.disk_full = False  # as last seen while there was work
        self.space = Space(store, limit=max_storage, keep=keep, pinned=self._pinned)

    def submit(
        self,
        token: Token,
        uploads: list[Upload],
        *,
        sign: bool,
        require_profile: str | None,
        durable: bool,
    ) -> Job:
        job = Job(
            id=f"{time.time_ns():016x}{secrets.token_hex(8)}",  # so that names sort by age
            token=token.id,
            token_hash=token.hash,
            created=time.time(),
            sign=sign,
            require_profile=require_profile,
            durable=durable,
            entries=tuple(Entry(path=u.name, sha256=u.sha256, size=u.size) for u in uploads),
        )
        with self.space.paused():
            to_do = self._admit(job.tasks)
            if to_do and len(files.names(self._open)) >= self._max_queue:
                raise try_later(429, f"the queue is full: it holds {self._max_queue} jobs", 5)
            for upload in uploads:
                upload.keep(self._store.upload(upload.sha256))
                (self._owners / f"{token.id}.{upload.sha256}").touch()
                if durable:
                    files.sync(self._store.upload(upload.sha256))
            if durable:
                files.sync(self._store.uploads)
            files.write_json(self._open_path(job), asdict(job), durable=durable)
        try:
            self._start(to_do)
        except (QueueDown, OSError):
            if not durable:  # else it is on the disk, and `tend` will start it
                self._open_path(job).unlink(missing_ok=True)
                raise
        self._metrics.cache.labels("miss").inc(len(to_do))
        self._metrics.cache.labels("hit").inc(len(uploads) - len(to_do))
        return job

    def request(self, task: Task) -> None:
        """Have a task done that belongs to no job."""
        self._start(self._admit([task]))

    def _admit(self, tasks: list[Task]) -> list[Task]:
        """Those that are not settled, if the queue has room for them."""
        to_do = []
        for task in tasks:
            if not files.refresh(self._store.result(task)):
                self._store.forget_old_failure(task)
                if not self._store.settled(task):
                    to_do.append(task)
        new = sum(not self._store.marker(task).exists() for task in to_do)
        if new > self._max_queue:
            raise Problem(413, f"the queue holds {self._max_queue} files: split the batch")
        if new and self._store.pending_count() + new > self._max_queue:
            raise try_later(429, f"the queue is full: it holds {self._max_queue} files", 5)
        return to_do

    def _start(self, tasks: list[Task]) -> None:
        for task in [task for task in tasks if self._store.mark_pending(task)]:
            self._queue.put(task)

    def owns(self, token: Token, sha256: str) -> bool:
        return files.refresh(self._owners / f"{token.id}.{sha256}")

    def find(self, token_id: str, job_id: str) -> Job | None:
        """A job is written as finished before it stops being open, hence the third look."""
        if not re.fullmatch(JOB_ID, job_id):
            return None
        finished = self._finished / token_id / job_id
        return _load(finished) or _load(self._open / f"{token_id}.{job_id}") or _load(finished)

    def recent(self, token: Token, limit: int) -> list[Job]:
        opened = (name.partition(".") for name in files.names(self._open))
        ids = {job_id for owner, _, job_id in opened if owner == token.id}
        ids.update(files.names(self._finished / token.id))
        jobs, listed = [], 0
        for job_id in sorted(ids, reverse=True)[:limit]:
            if listed < _LISTED_FILES and (job := self.find(token.id, job_id)):
                jobs.append(job)
                listed += len(job.entries)
        return jobs

    def can_finish(self, job: Job) -> bool:
        """A node with no key leaves signing to one that has it."""
        return self._notary is not None or not job.sign

    def advance(self, job: Job) -> Job:
        """Finish a job if all its tasks are settled; else see that the others are pending."""
        if job.finished or not self.can_finish(job):
            return job
        if to_do := [task for task in job.tasks if not self._store.settled(task)]:
            with suppress(QueueDown):
                self._start(to_do)
            return job
        with ExitStack() as held:
            with suppress(FileNotFoundError):
                held.enter_context(files.locked(self._open_path(job), flags=0))
            current = self.find(job.token, job.id)
            if current is None:
                raise Problem(404, "the job has expired")
            if not current.finished:
                current = self._finish(current)
            if current.finished:
                self._open_path(job).unlink(missing_ok=True)
            return current

    def _finish(self, job: Job) -> Job:
        outcomes = {task: self._outcome(task) for task in job.tasks}
        if (None, None) in outcomes.values():  # a record was torn
            return job
        entries, signer_down = [], None
        for entry in job.entries:
            verdict, error = outcomes[job.task(entry)]
            entry = replace(entry, verdict=verdict, error=error)
            if job.sign and verdict == "approved":
                try:
                    if signer_down:  # it may take minutes to fail, or count wrong PINs
                        raise signer_down
                    entry = self._signed(job, entry)
                except NotSigned as reason:
                    signer_down = reason if isinstance(reason, SignerFailed) else None
                    entry = replace(entry, error=f"was not signed: {reason}")
            entries.append(entry)
        job = replace(job, entries=tuple(entries), finished_by=VERIFIER)
        (self._finished / job.token).mkdir(exist_ok=True)
        files.write_json(self._finished / job.token / job.id, asdict(job), durable=job.durable)
        for entry in entries:
            self._metrics.files.labels("error" if entry.error else entry.verdict).inc()
            files.refresh(self._store.upload(entry.sha256))
            files.refresh(self._store.result(job.task(entry)))
        return job

    def _outcome(self, task: Task) -> tuple[str | None, str | None]:
        if (value := self._store.value(task)) is not None:
            return value["verdict"], None
        reason = self._store.reason_failed(task)
        return None, reason and f"could not be checked: {reason}"

    def _signed(self, job: Job, entry: Entry) -> Entry:
        assert self._notary is not None
        block, size = self._notary.sign(
            job.task(entry), token_hash=job.token_hash, job=job.id, path=entry.path
        )
        self._metrics.signatures.inc()
        return replace(entry, signature=base64.b64encode(block).decode(), signed_size=size)

    def tend(self, advance_aside: Callable[[Job], object]) -> None:
        """Recover from whatever died: queue again what is pending, and finish what is settled.

        A task that a worker is busy with is queued again too; whoever takes that copy drops it.
        Jobs that sign go to `advance_aside`, since a signer can be slow.
        """
        pending = self._store.pending_tasks()
        self._metrics.pending.set(len(pending))
        self._metrics.stored.set(self.space.used)
        steps: list[Callable[[], object]] = [partial(self._check_disk, bool(pending))]
        steps += [partial(self._queue_again, pending), self.space.sweep_if_due]
        steps += [
            partial(advance_aside if job.sign else self.advance, job) for job in self._open_jobs()
        ]
        first_error = None
        for step in steps:  # one that fails does not hold up the others
            try:
                step()
            except Exception as error:
                first_error = first_error or error
        if first_error is not None:
            raise first_error

    def _check_disk(self, busy: bool) -> None:
        try:
            if busy:
                files.probe(self._store.results)
            self.disk_full = False
        except OSError as error:
            self.disk_full = error.errno in files.FULL

    def _queue_again(self, pending: list[Task]) -> None:
        if pending:
            for task in set(pending) - self._queue.waiting(2 * self._max_queue + 1000):
                self._queue.put(task)

    def _open_path(self, job: Job) -> Path:
        return self._open / f"{job.token}.{job.id}"

    def _open_jobs(self) -> Iterator[Job]:
        return filter(None, (_load(self._open / name) for name in files.names(self._open)))

    def _pinned(self) -> set[Path]:
        """What unfinished work needs, which no sweep removes."""
        store = self._store
        pinned = set()
        for task in store.pending_tasks():
            pinned |= {store.upload(task.sha256), store.marker(task)}
        for job in self._open_jobs():
            pinned.add(self._open_path(job))
            for task in job.tasks:
                pinned |= {store.upload(task.sha256), store.result(task), store.failure(task)}
        return pinned
