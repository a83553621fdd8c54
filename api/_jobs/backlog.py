"""What each token has waiting, and whether the queue has room for more of it."""

from collections.abc import Collection
from dataclasses import dataclass

from occlum_verify.api._errors import Problem, try_later
from occlum_verify.api._jobs.job import Job
from occlum_verify.api._store.store import Task

_QUOTA = "queue-quota"


@dataclass(frozen=True)
class Backlog:
    """The open jobs, and the names of the pending tasks, as they were at one time."""

    jobs: list[Job]
    pending: set[str]

    def queued(self, token_id: str) -> list[str]:
        """The token's tasks that wait for a worker or are running, oldest first."""
        names = (name for job in self.jobs if job.token == token_id for name in job.tasks)
        return [name for name in dict.fromkeys(names) if name in self.pending]

    def unwanted(self) -> list[Task]:
        """The pending verifications that no job waits for."""
        names = self.pending.difference(*(job.tasks for job in self.jobs))
        return [task for task in map(Task.parse, names) if task and task.kind == "verify"]

    def charged(self, token_id: str) -> int:
        """What counts against the token's quota: its files that wait for a worker or the signer."""
        return sum(
            len(job.entries) if job.sign else len(job.tasks.keys() & self.pending)
            for job in self.jobs
            if job.token == token_id
        )

    def check_quota(self, job: Job, to_do: Collection[str], quota: int | None) -> None:
        more = len(job.entries) if job.sign else len(to_do)
        if quota is None or not more:
            return
        limit = f"this token may have {quota} unfinished files"
        if more > quota:
            raise Problem(413, f"{limit}: split the batch", code=_QUOTA)
        if self.charged(job.token) + more > quota:
            raise try_later(429, f"{limit}: wait, or cancel a job", 5, code=_QUOTA)

    def check_room(self, job: Job, to_do: Collection[str], limit: int) -> None:
        """A full queue still takes a token's equal share of it, so that none shuts out the rest."""
        new = sum(name not in self.pending for name in to_do)
        if new > limit:
            raise Problem(413, f"the queue holds {limit} files: split the batch")
        if not to_do and not job.sign:
            return
        too_many_files = new and len(self.pending) + new > limit
        if not too_many_files and len(self.jobs) < limit:
            return

        # Jobs that wait only for the signer are not in the way of one that needs no signer.
        jobs = [j for j in self.jobs if job.sign or not self.pending.isdisjoint(j.tasks)]
        share = max(1, limit // len({job.token, *(each.token for each in jobs)}))
        if too_many_files and len(self.queued(job.token)) + new > share:
            raise try_later(429, f"the queue is full: it holds {limit} files", 5)
        if len(jobs) >= limit and sum(each.token == job.token for each in jobs) >= share:
            raise try_later(429, f"the queue is full: it holds {limit} jobs", 5)
