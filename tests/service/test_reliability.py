"""Real processes are killed mid-job, and a real disk is filled."""

import fcntl
import os
import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from occlum_verify.api._workers.worker import TRIES
from tests.service.harness import (
    alive,
    approved,
    problem,
    rejected,
    result,
    sha256,
    task_of,
    until,
    with_order,
)


def held_job(api, worker, gate):
    """A job to sign that a parser has begun, and that ends once `gate` exists."""
    data = with_order(approved(), hold=gate)
    where = api.submit(data, sign=True)
    return where, until(lambda: worker.tries(data), "a parser to begin")[0]


def assert_signed_once(api, where):
    job = api.finished(where)
    assert job["status"] == "done" and "signature" in job["report"]["results"][0]
    assert [entry["job"] for entry in api.audit()].count(job["id"]) == 1


def test_a_parser_is_killed(service, tmp_path):
    where, parser = held_job(service, service, tmp_path / "go")
    os.kill(parser, signal.SIGKILL)
    (tmp_path / "go").touch()
    assert_signed_once(service, where)


def test_a_frozen_worker_loses_its_file_in_the_end(service, tmp_path):
    data = approved()
    marker = service.store.marker(task_of(data))
    with marker.with_name(".held").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        held.truncate(1)
        busy, _ = held_job(service, service, tmp_path / "go")
        where = service.submit(data, sign=True)
        os.rename(held.name, marker)
        (tmp_path / "go").touch()
        service.finished(busy)
        assert service.get(where, params={"wait": 2}).json()["status"] == "pending"
        os.utime(marker, (time.time() - 3600,) * 2)
        assert_signed_once(service, where)


def test_the_embedded_service_is_killed(start, key, tmp_path):
    node = start("--key", key).ready()
    running, parser = held_job(node, node, tmp_path / "go")
    queued = node.submit(approved(), sign=True)
    node.stop(signal.SIGKILL)
    until(lambda: not alive(parser), "the parser to die with its worker")
    (tmp_path / "go").touch()
    node.start().ready()
    assert_signed_once(node, running)
    assert_signed_once(node, queued)


def test_a_worker_the_api_and_redis_are_each_killed(start, queue, key, tmp_path):
    api = start("--redis", queue.url, "--key", key, "--workers", "0")
    worker = start("worker", "--redis", queue.url).ready()
    api.ready()
    for name, victim in [("worker", worker), ("api", api), ("redis", queue)]:
        running, _ = held_job(api, worker, tmp_path / name)
        queued = api.submit(approved(), sign=True)
        victim.stop()
        (tmp_path / name).touch()
        if victim is queue:
            assert "queue" in problem(api.get("/readyz"), 503)
            assert api.get("/healthz").status_code == 200
            problem(api.post("/v1/verify", content=approved()), 503)
            meanwhile = api.submit(approved(), sign=True)
            queue.start()
            assert_signed_once(api, meanwhile)
        else:
            victim.start().ready()
        assert_signed_once(api, running)
        assert_signed_once(api, queued)
    assert api.get("/readyz").status_code == 200

    second = start("worker", "--redis", queue.url)
    held = [with_order(approved(), hold=tmp_path / "both") for _ in range(2)]
    jobs = [api.submit(data, sign=True) for data in held]
    until(lambda: all(any(map(n.tries, held)) for n in (worker, second)), "both workers to be busy")
    second.stop()
    (tmp_path / "both").touch()
    for where in jobs:
        assert_signed_once(api, where)

    running, _ = held_job(api, worker, tmp_path / "drain")
    queued = api.submit(data := approved(), sign=True)
    worker.process.terminate()
    until(lambda: "draining" in worker.log, "the worker to see SIGTERM")
    queue.client.flushall()
    (tmp_path / "drain").touch()
    assert worker.process.wait() == 0 and not worker.tries(data)
    assert_signed_once(api, running)
    worker.start()
    assert_signed_once(api, queued)


def test_a_file_that_kills_its_parser_fails_and_blocks_nobody(service, tmp_path):
    poison, other = with_order(approved(), hold=tmp_path / "go", crash=True), approved()
    where = service.submit(poison, sign=True)
    behind = service.submit(other)
    (tmp_path / "go").touch()
    job = service.finished(where)
    assert job["status"] == "failed" and job["report"]["results"] == []
    assert f"each of {TRIES} tries" in job["report"]["errors"][0]["message"]
    assert "--job-memory" in job["files"][0]["error"], "native code aborts at that limit"
    assert service.finished(behind)["files"][0]["verdict"] == "approved"
    log = service.log
    assert log.index(f"{task_of(other).name} try=1") < log.index(f"{task_of(poison).name} try=2")

    assert len(service.tries(poison)) == TRIES
    problem(service.get(f"/v1/results/{sha256(poison)}"), 404)
    assert "could not be checked" in service.get(f"{where}/report?format=html").text


@pytest.mark.slow
def test_a_file_that_kills_whole_workers_fails_too(start, tmp_path):
    api = start("--workers", "0").ready()
    where = api.submit(poison := with_order(approved(), hold=tmp_path / "never"))
    for _ in range(TRIES):
        worker = start("worker").ready()
        until(lambda worker=worker: worker.tries(poison), "a try")
        worker.stop()
    start("worker")
    assert "worker died" in api.finished(where)["files"][0]["error"]


def test_sigterm_drains(start, tmp_path):
    node = start().ready()
    data = with_order(approved(), hold=tmp_path / "go")

    def refuses():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", node.port)) != 0

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(node.post, "/v1/verify", content=data)
        try:
            [parser] = until(lambda: node.tries(data), "a parser to begin")
            node.process.terminate()
            os.kill(parser, signal.SIGTERM)  # as an init system does
            until(refuses, "the listener to close")
        finally:
            (tmp_path / "go").touch()
        assert result(answer.result())["verdict"] == "approved"
    assert node.process.wait() == 0
    assert node.tries(data) == [parser] and not alive(parser)


def test_a_full_disk_gives_an_error_and_corrupts_nothing(start, key, tmp_path):
    (tmp_path / "data").mkdir()
    mount = 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"'
    node = start("--key", key, prefix=["unshare", "-Urm", "sh", "-c", mount, tmp_path / "data"])
    node.ready()
    node.data = Path(f"/proc/{node.process.pid}/root{tmp_path}/data")
    known = approved()
    signed = result(node.post("/v1/sign", content=known))
    running, _ = held_job(node, node, tmp_path / "go")

    filler = node.data / "filler"

    def fill():
        with suppress(OSError), filler.open("ab", buffering=0) as file:
            file.write(bytes(4 << 20))

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(node.post, "/v1/verify", content=approved())
        until(lambda: len(os.listdir(node.data / "pending")) == 2, "a request to wait its turn")
        until(lambda: fill() or waiting.done(), "that request to give up")
        assert waiting.result().status_code in (503, 507)  # 503 if it was not yet in the queue
    fill()
    (tmp_path / "go").touch()
    for route in ("/v1/verify", "/v1/sign", "/v1/jobs"):
        assert "disk is full" in problem(node.post(route, content=approved()), 507)
    problem(node.get("/readyz"), 503)
    assert result(node.get(f"/v1/results/{sha256(known)}"))["verdict"] == "approved"
    until(lambda: "worker: 'OSError" in node.log, "the worker to fail to store its result")
    assert node.get(running).json()["status"] == "pending"

    filler.unlink()
    assert_signed_once(node, running)
    assert (
        result(node.post("/v1/sign", content=known))["signature"]["block"]
        == (signed["signature"]["block"])
    )
    assert len(node.audit()) == 3 and not list(node.data.rglob(".partial-*"))
    assert all(sha256(path.read_bytes()) == path.name for path in (node.data / "uploads").iterdir())


@pytest.mark.slow
def test_no_job_is_lost_among_random_kills_of_two_apis_two_workers_and_redis(start, queue, key):
    apis = [start("--redis", queue.url, "--key", key, "--workers", "0") for _ in range(2)]
    workers = [start("worker", "--redis", queue.url) for _ in range(2)]
    for node in apis + workers:
        node.ready()
    chance, jobs = random.Random(1), {}
    for victim in chance.sample([*apis, *workers, queue] * 2, 10):
        for _ in range(20):
            good = chance.random() < 0.5
            data = (approved() if good else rejected()) + bytes(200_000)
            jobs[chance.choice(apis).submit(data, sign=True)] = good
        victim.stop()
        victim.start()
        if victim in apis:
            victim.ready()
    signed = set()
    for where, good in jobs.items():
        job = chance.choice(apis).finished(where)
        [found] = job["report"]["results"]
        assert (found["verdict"] == "approved", "signature" in found) == (good, good)
        signed |= {job["id"]} if good else set()
    assert {entry["job"] for entry in apis[0].audit()} == signed
