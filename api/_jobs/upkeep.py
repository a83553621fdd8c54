"""Recovers from whatever died or was lost, by bringing the queue in line with the store."""

import shutil
import time
from collections.abc import Callable
from functools import cache, partial

from occlum_verify.api._jobs.backlog import Backlog
from occlum_verify.api._jobs.job import Job
from occlum_verify.api._jobs.jobs import Jobs
from occlum_verify.api._metrics import Metrics
from occlum_verify.api._queue.queue import Queue
from occlum_verify.api._store import files
from occlum_verify.api._store.store import Store, Task
from occlum_verify.api._store.tokens import Tokens


class Upkeep:
    def __init__(
        self, store: Store, queue: Queue, tokens: Tokens, jobs: Jobs, metrics: Metrics
    ) -> None:
        self._store, self._queue, self._tokens = store, queue, tokens
        self._jobs, self._metrics = jobs, metrics
        self.disk_full = False  # as last seen while there was work

    def run(self, sign: Callable[[Job], object]) -> None:
        """One round. A job that lacks only its signatures goes to `sign`, which must not wait."""
        errors = []

        def attempt(step: Callable[[], object]) -> None:
            try:
                step()
            except Exception as error:  # one that fails does not hold up the others
                errors.append(error)

        attempt(self._cancel_revoked)
        attempt(self._jobs.space.sweep_if_due)
        backlog = self._jobs.backlog()
        attempt(partial(self._measure, backlog))
        if backlog.unwanted():
            attempt(self._jobs.withdraw_unwanted)
        for job in backlog.jobs:
            attempt(partial(self._advance, job, backlog, sign))
        attempt(partial(self._queue_again, backlog))
        if errors:
            raise errors[0]

    def _cancel_revoked(self) -> None:
        valid = cache(self._tokens.valid)
        if jobs := [job for job in self._jobs.records.open_jobs() if not valid(job.token_hash)]:
            self._jobs.cancel(jobs)

    def _measure(self, backlog: Backlog) -> None:
        now = time.time()
        self._metrics.pending.set(len(backlog.pending))
        self._metrics.oldest.set(now - min((job.created for job in backlog.jobs), default=now))
        self._metrics.stored.set(self._jobs.space.used)
        self._metrics.free.set(shutil.disk_usage(self._store.uploads).free)
        try:
            if backlog.pending or backlog.jobs:
                files.probe(self._store.results)
            self.disk_full = False
        except OSError as error:
            self.disk_full = error.errno in files.FULL

    def _advance(self, job: Job, backlog: Backlog, sign: Callable[[Job], object]) -> None:
        """Mark again a task that is neither pending nor settled; finish a job that has none."""
        for name, task in job.tasks.items():
            if name not in backlog.pending and not self._store.settled(task, job.created):
                if self._jobs.records.is_open(job) and self._store.mark_pending(task):
                    backlog.pending.add(name)
        waits = (task for name, task in job.tasks.items() if name in backlog.pending)
        if all(self._store.settled(task, job.created) for task in waits):
            if not job.sign:
                self._jobs.finish_unsigned(job)
            elif not self.disk_full:
                sign(job)

    def _queue_again(self, backlog: Backlog) -> None:
        """A task that a worker is busy with is queued too; whoever takes that copy drops it."""
        if not backlog.pending:
            return
        waiting = self._queue.waiting(10 * self._jobs.capacity.max_queue + 1000)
        missing = backlog.pending - {task.name for task in waiting}
        places = dict.fromkeys(missing, len(backlog.pending))  # at the back, if it has no job
        for token_id in {job.token for job in backlog.jobs if not missing.isdisjoint(job.tasks)}:
            for place, name in enumerate(backlog.queued(token_id)):
                if name in places:
                    places[name] = min(place, places[name])
        ordered = sorted((place, name) for name, place in places.items())
        self._queue.put((place, task) for place, name in ordered if (task := Task.parse(name)))
