"""Where jobs are kept. Any API node can take any job forward.

An unfinished job is `private/open/TOKEN.JOB`, and a finished one `private/jobs/TOKEN/JOB`.
A job ends once: by whoever first finds it open under `private/locks/TOKEN`.
"""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from occlum_verify.api._jobs.job import JOB_ID, Job
from occlum_verify.api._store import files
from occlum_verify.api._store.store import Store

_LISTED_FILES = 2000  # a list of jobs ends with the one that passes this
_SEARCHED_FILES = 20_000  # and a search, with the one that passes this


def _load(path: Path) -> Job | None:
    record = files.read_json(path)
    return None if record is None else Job.from_record(record)


class Records:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._open = store.private_directory("open")
        self._finished = store.private_directory("jobs")
        self._locks = store.private_directory("locks")
        self._known: dict[str, Job] = {}  # an open job's file never changes

    def lock(self, token_id: str) -> AbstractContextManager[int]:
        return files.locked(self._locks / token_id)

    def add(self, job: Job) -> None:
        (self._finished / job.token).mkdir(exist_ok=True)
        files.write(self._open_path(job), job.encode())

    def flush(self, job: Job) -> None:
        """Make an open job and its uploads outlast a power failure."""
        uploads = {self._store.upload(entry.sha256) for entry in job.entries}
        for path in (*uploads, self._store.uploads, self._open_path(job), self._open):
            with suppress(FileNotFoundError):  # it has finished already
                files.sync(path)

    def forget(self, job: Job) -> None:
        self._open_path(job).unlink(missing_ok=True)

    def is_open(self, job: Job) -> bool:
        return self._open_path(job).exists()

    def end(self, job: Job) -> bool:
        """Store a finished job. False if it had ended already, in another way or the same."""
        path = self._finished_path(job)
        path.parent.mkdir(exist_ok=True)
        staged = files.staged(path.parent, job.encode(), durable=job.durable)
        with staged as partial, self.lock(job.token):
            if first := self.is_open(job) and _load(path) is None:
                partial.replace(path)
        if job.durable:
            files.sync(path.parent)
        self.forget(job)
        return first

    def end_as_cancelled(self, job: Job) -> bool:
        """For a full disk, since it writes nothing: `find` knows such a record for what it is."""
        path = self._finished_path(job)
        path.parent.mkdir(exist_ok=True)
        with self.lock(job.token):
            if first := self.is_open(job) and _load(path) is None:
                self._open_path(job).replace(path)
        self.forget(job)
        return first

    @contextmanager
    def claim(self, job: Job) -> Iterator[bool]:
        """Whether this is the one node that signs for the job, until it lets go or dies."""
        with ExitStack() as held:
            try:
                file = held.enter_context(self._open_path(job).open("r+b"))
                mine = files.try_lock(file.fileno())
            except FileNotFoundError:
                mine = False
            if mine and self._ended(job.token, job.id):  # a node died half-way through `end`
                self.forget(job)
                mine = False
            yield mine

    def find(self, token_id: str, job_id: str) -> Job | None:
        """A job is written as finished before it stops being open, hence the third look."""
        if not re.fullmatch(JOB_ID, job_id):
            return None
        name = f"{token_id}.{job_id}"
        job = self._ended(token_id, job_id)
        if job is None and (self._open / name).exists():
            job = self._known.get(name) or _load(self._open / name)
        return job or self._ended(token_id, job_id)

    def _ended(self, token_id: str, job_id: str) -> Job | None:
        job = _load(self._finished / token_id / job_id)
        return job if job is None or job.finished else job.as_cancelled()

    def page(
        self, token_id: str, limit: int, before: str | None, name: str
    ) -> tuple[list[Job], str | None]:
        """Jobs older than `before` with `name` in a path, newest first; and where to go on."""
        opened = (each.partition(".") for each in files.names(self._open))
        ids = {job_id for owner, _, job_id in opened if owner == token_id}
        ids.update(files.names(self._finished / token_id))
        jobs: list[Job] = []
        listed, searched, last, name = 0, 0, None, name.casefold()
        for job_id in sorted((i for i in ids if before is None or i < before), reverse=True):
            if len(jobs) == limit or listed >= _LISTED_FILES or searched >= _SEARCHED_FILES:
                return jobs, last
            last = job_id
            if job := self.find(token_id, job_id):
                searched += len(job.entries) + 3  # opening it costs as much as a few files
                if any(name in entry.path.casefold() for entry in job.entries):
                    jobs.append(job)
                    listed += len(job.entries)
        return jobs, None

    def open_jobs(self) -> list[Job]:
        """Oldest first for each token."""
        known = self._known
        found = {n: known.get(n) or _load(self._open / n) for n in sorted(files.names(self._open))}
        self._known = known = {name: job for name, job in found.items() if job}
        return list(known.values())

    def pinned(self) -> set[Path]:
        """What unfinished work needs, which no sweep removes."""
        store = self._store
        pinned = set()
        for task in store.pending_tasks():
            pinned |= {store.upload(task.sha256), store.marker(task)}
        for job in self.open_jobs():
            pinned.add(self._open_path(job))
            for task in job.tasks.values():
                pinned |= {store.upload(task.sha256), store.result(task), store.failure(task)}
        return pinned

    def _open_path(self, job: Job) -> Path:
        return self._open / f"{job.token}.{job.id}"

    def _finished_path(self, job: Job) -> Path:
        return self._finished / job.token / job.id
