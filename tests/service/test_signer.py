"""A slow or hung signer holds up only those who sign, and /readyz tells."""

import asyncio
import os
import shlex
import threading
import time
import tracemalloc
from types import SimpleNamespace

import pytest

from occlum_verify import signing
from occlum_verify.api._http.views import JobView
from occlum_verify.api._signing import notary
from occlum_verify.signing import SigningError
from tests.service.harness import PATIENCE, approved, problem, result, until
from tests.service.parts import Parts


def intercept(parts, before):
    """Have the signer call `before` first."""
    real = parts.keyring.signer

    def sign(message):
        before()
        return real.sign(message)

    parts.keyring.signer = SimpleNamespace(public_key=real.public_key, sign=sign)


def test_a_hung_signer_blocks_nobody_who_only_verifies(start, key, tmp_path):
    gate, asked = tmp_path / "go", tmp_path / "asked"
    script = f"echo >>{asked}; while test -d {tmp_path} -a ! -e {gate}; do sleep 0.2; done; "
    script += f"openssl pkeyutl -sign -rawin -inkey {key} -in {{in}}"
    signer = ("--key", f"cmd:sh -c {shlex.quote(script)}", "--public-key", key.with_suffix(".pub"))
    node = start(*signer, "--max-queue", "70").ready()
    data = approved()
    try:
        jobs = [node.submit(data, sign=True) for _ in range(70)]  # more than the node has threads
        until(asked.exists, "the signer to be asked")
        problem(node.post("/v1/jobs?sign=true", content=data), 429)
        for client in (node.client, node.new_token("verify")[1]):
            assert result(client.post("/v1/verify", content=approved()))["verdict"] == "approved"
        assert node.get(jobs[0]).json()["files"][0]["signing"]["state"] == "pending"
        for where in jobs[1:-1]:
            assert node.post(f"{where}/cancel").json()["cancelled"]

        until(lambda: time.sleep(0.5) or node.get("/readyz").is_error, "/readyz to notice")
        assert "signer has not answered" in problem(node.get("/readyz"), 503)
        assert node.metric('occlum_ready{part="signer"}') == 0
        assert node.get("/readyz?scope=verify").is_success and node.get("/healthz").is_success
    finally:
        gate.touch()
    for where in (jobs[0], jobs[-1]):
        assert node.finished(where)["files"][0]["signing"]["state"] == "signed"
    assert node.get("/readyz").is_success and len(asked.read_text()) == 2


def test_a_failed_signer_is_asked_once_for_a_batch_and_is_not_ready(parts, monkeypatch):
    asked = []

    def fail():
        asked.append(True)
        raise SigningError("it exited with status 1")

    intercept(parts, fail)
    job = parts.send(*(files := [approved() for _ in range(3)]), sign=True)
    for data in files:
        parts.work(data)
    assert ["signer failed" in entry.error for entry in parts.advance(job).entries] == [True] * 3
    assert len(asked) == 1 and "failed" in parts.troubles()["signer"]
    monkeypatch.setattr(notary, "_FAILED_SECONDS", 0)
    assert parts.troubles()["signer"] is None


@pytest.mark.parametrize("moment", ["never", "scan", "signer"])
def test_a_token_that_is_revoked_meanwhile_gets_no_signature(parts, monkeypatch, moment):
    def at(now):
        if now == moment:
            parts.tokens.revoke(parts.token.id)

    scan = signing.scan
    monkeypatch.setattr(signing, "scan", lambda *arguments: at("scan") or scan(*arguments))
    intercept(parts, lambda: at("signer"))
    job = parts.submit(approved(), sign=True)
    assert job.finished and job.cancelled == (moment != "never")
    assert (job.entries[0].signature is None) == job.cancelled
    assert bool(parts.audit_log.read_text()) == (moment != "scan")


def test_readiness_needs_a_living_worker(start, redis_url):
    options = ["--redis", redis_url] if redis_url else []
    api = start(*options, "--workers", "0").ready()
    assert "no workers" in problem(api.get("/readyz"), 503)
    worker = start("worker", *options).ready()
    assert api.get("/readyz").is_success

    def silence():
        os.utime(api.store.heartbeat, (time.time() - 16,) * 2)

    silence()
    until(lambda: api.get("/readyz").is_success, "the worker to be heard again")
    worker.stop()
    silence()
    assert "no workers" in problem(api.get("/readyz?scope=verify"), 503)
    assert api.metric('occlum_ready{part="workers"}') == 0


def test_polling_adds_no_work_before_a_signature(parts):
    """However many poll, the job is read once and signed once, and no poll waits for the signer."""
    gate, asked, judged = threading.Event(), [], []
    intercept(parts, lambda: (asked.append(True), gate.wait(PATIENCE)))
    job = parts.send(data := approved(), sign=True)
    parts.work(data)
    real = parts.jobs.judged
    parts.jobs.judged = lambda job: judged.append(job) or real(job)

    async def never():
        return False

    async def poll(seconds):
        return await asyncio.gather(*(parts.finish(job, seconds, never) for _ in range(200)))

    async def story():
        try:
            assert not any(each.finished for each in await poll(0))
        finally:
            gate.set()
        assert all(each.entries[0].signature for each in await poll(PATIENCE))

    asyncio.run(story())
    assert len(asked) == len(judged) == 1


def test_tokens_take_turns_at_the_signer(parts):
    data, other = approved(), parts.new_token()
    jobs = [parts.send(*[data] * 10, sign=True) for _ in range(2)]
    jobs.append(parts.send(data, token=other, sign=True))
    parts.work(data)
    others_ready = threading.Event()
    intercept(parts, lambda: others_ready.wait(PATIENCE))
    submit, submitted = parts.desk._thread.submit, []

    def counted(*arguments):
        submitted.append(submit(*arguments))
        if len(submitted) == 2:
            others_ready.set()
        return submitted[-1]

    parts.desk._thread.submit = counted

    async def sign_all():
        await asyncio.gather(*map(parts.desk.start, jobs))

    asyncio.run(sign_all())
    lines = parts.audit_log.read_text().splitlines()
    assert len(lines) == 21 and any(other.id in line for line in lines[:2])


def test_signing_and_downloading_hold_only_pieces_of_a_file(tmp_path):
    parts, size = Parts(tmp_path, max_storage=1 << 30), 48 << 20
    job = parts.send(data := approved().ljust(size, b"\0"), sign=True)
    parts.work(data)

    async def download(job):
        return sum([len(piece) async for piece in JobView(parts, job).signed_file(0).body_iterator])

    tracemalloc.start()
    try:
        length = asyncio.run(download(parts.advance(job)))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert length == size + 176 and peak < size // 3
