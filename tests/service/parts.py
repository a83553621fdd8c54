"""An API node in this process, with no server, no threads of its own and no workers."""

import asyncio
import os
from argparse import Namespace

from occlum_verify.api._node import Node
from occlum_verify.api._queue.embedded import EmbeddedQueue
from occlum_verify.api._queue.shared import RedisQueue
from occlum_verify.api._signing.keyring import Keyring, Trust
from occlum_verify.api._store.store import Store
from occlum_verify.api._store.upload import Upload
from occlum_verify.signing import generate_signer
from occlum_verify.verifier import verify
from tests.service.harness import sha256, task_of

DAY = 86400
OPTIONS = {"max_queue": 100, "max_storage": 1 << 20, "keep": DAY}
OPTIONS |= {"rate_limit": 0, "queue_quota": 0, "storage_quota": 0}


class Parts(Node):
    def __init__(self, root, *, key=True, redis=None, **options):
        store = Store(root)
        queue = RedisQueue(redis) if redis else EmbeddedQueue(store)
        keyring = Keyring(generate_signer() if key else None, Trust.read(None))
        super().__init__(Namespace(**OPTIONS | options), store, queue, keyring)
        self.token = self.new_token()
        self.notary, self.desk = self._notary, self._desk
        self.audit_log = store.private / "audit.log"

    def new_token(self, **quotas):
        return self.tokens.create("a test", ["verify", "sign"], **quotas)[0]

    def send(self, *files, token=None, sign=False):
        uploads = []
        try:
            for data in files:
                uploads.append(Upload("a", self.jobs.space))
                uploads[-1].write(data)
                uploads[-1].close()
            options = {"sign": sign, "require_profile": None, "durable": True}
            return self.jobs.submit(token or self.token, uploads, **options)
        finally:
            for upload in uploads:
                upload.discard()

    def submit(self, data, *, work=True, **options):
        job = self.send(data, **options)
        if work:
            self.work(data)
        return self.advance(job)

    def advance(self, job):
        """The job, finished if its files are settled."""

        async def sign():
            return self.desk and await self.desk.start(job)

        return (asyncio.run(sign()) if job.sign else self.jobs.finish_unsigned(job)) or job

    def work(self, data):
        self.store.record(task_of(data), verify(data).to_dict())
        self.store.marker(task_of(data)).unlink(missing_ok=True)

    def age(self, seconds):
        for path in self.store.root.rglob("*"):
            os.utime(path, (path.stat().st_mtime - seconds,) * 2)

    def has(self, data):
        return self.store.upload(sha256(data)).exists()
