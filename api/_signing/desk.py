"""Has jobs signed, on one thread that does nothing else and that no request waits on.

Each token hands that thread one file at a time, so tokens take turns.
"""

import asyncio
import base64
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from occlum_verify.api._errors import Problem
from occlum_verify.api._jobs.job import Entry, Job
from occlum_verify.api._jobs.jobs import Jobs
from occlum_verify.api._log import trouble
from occlum_verify.api._metrics import Metrics
from occlum_verify.api._signing.notary import Notary, NotSigned, Refused, SignerFailed


class Desk:
    def __init__(self, jobs: Jobs, notary: Notary, metrics: Metrics) -> None:
        self._jobs, self._notary, self._metrics = jobs, notary, metrics
        self._thread = ThreadPoolExecutor(1)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._running: dict[str, asyncio.Task[Job | None]] = {}

    def start(self, job: Job) -> asyncio.Task[Job | None]:
        """The one attempt on this job, whoever asks. Its result is the job, if it ended it."""
        if job.id not in self._running:
            self._running[job.id] = asyncio.create_task(self._attempt(job))
        return self._running[job.id]

    async def close(self) -> None:
        """Unfinished jobs wait in the store."""
        for attempt in self._running.values():
            attempt.cancel()
        await asyncio.to_thread(self._thread.shutdown, cancel_futures=True)

    async def _attempt(self, job: Job) -> Job | None:
        try:
            async with self._turns[job.token]:
                with self._jobs.records.claim(job) as mine:
                    judged = await asyncio.to_thread(self._jobs.judged, job) if mine else None
                    signed = judged and await self._sign_all(judged)
                    return signed and await asyncio.to_thread(self._finish, job, signed)
        except Exception as error:  # upkeep brings it back
            trouble("signing is held up", error, Problem)
            return None
        finally:
            del self._running[job.id]

    def _finish(self, job: Job, signed: Job) -> Job:
        """The token may have been revoked while the signer worked."""
        if self._notary.may_sign(job.token_hash):
            return self._jobs.finish(signed)
        self._jobs.cancel([job])
        return self._jobs.current(job)

    async def _sign_all(self, job: Job) -> Job | None:
        entries, signer_down = [], None
        for entry in job.entries:
            if entry.verdict == "approved":
                try:
                    if signer_down:  # it may take minutes to fail, or count wrong PINs
                        raise signer_down
                    signed = await asyncio.wrap_future(self._thread.submit(self._sign, job, entry))
                    if signed is None:
                        return None
                    entry = signed
                except NotSigned as reason:
                    signer_down = reason if isinstance(reason, SignerFailed) else None
                    entry = entry.not_signed(str(reason), refused=isinstance(reason, Refused))
                    self._metrics.refusals.inc(entry.refused)
            entries.append(entry)
        return replace(job, entries=tuple(entries))

    def _sign(self, job: Job, entry: Entry) -> Entry | None:
        """None if the job was cancelled meanwhile."""
        if not self._jobs.records.is_open(job):
            return None
        block, size = self._notary.sign(
            job.task(entry), token_hash=job.token_hash, job=job.id, path=entry.path
        )
        self._metrics.signatures.inc()
        return replace(entry, signature=base64.b64encode(block).decode(), signed_size=size)
