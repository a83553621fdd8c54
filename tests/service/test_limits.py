"""Limits on size, time, memory, the queue and a token's rate."""

import contextlib
import select
import socket
import time
from pathlib import Path

import pytest

from occlum_verify.api._workers.process import Limits
from occlum_verify.api._workers.worker import Worker
from tests.service.harness import (
    PATIENCE,
    TOKEN,
    Node,
    approved,
    problem,
    rejected,
    result,
    sha256,
    task_of,
    until,
    with_order,
)

MEGABYTE = 1 << 20


def connect(node):
    return socket.create_connection(("127.0.0.1", node.port), timeout=PATIENCE)


def head(*headers):
    lines = ["POST /v1/verify HTTP/1.1", "Host: test", f"Authorization: Bearer {TOKEN}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def test_a_declared_size_past_the_limit_is_refused_before_any_of_it_is_sent(service):
    for more in ([], ["Expect: 100-continue"]):
        with connect(service) as connection:
            connection.sendall(head(f"Content-Length: {4 * MEGABYTE + 1}", *more))
            assert connection.recv(4096).startswith(b"HTTP/1.1 413 ")


def test_an_undeclared_size_is_refused_when_it_passes_the_limit(service):
    with connect(service) as connection:
        connection.sendall(head("Transfer-Encoding: chunked"))
        connection.sendall(b"%x\r\n%s" % (100 * MEGABYTE, bytes(4 * MEGABYTE + 1)))
        assert connection.recv(4096).startswith(b"HTTP/1.1 413 ")
    assert not list(service.store.uploads.glob(".partial-*"))


def test_the_limit_is_on_the_files_however_they_are_sent(service):
    most = approved().ljust(4 * MEGABYTE, b"\0")
    assert result(service.post("/v1/verify", content=most))["verdict"] == "approved"
    assert result(service.post("/v1/verify", files={"file": most}))["verdict"] == "approved"
    assert "4194304 bytes" in problem(service.post("/v1/verify", content=most + b"x"), 413)
    problem(service.post("/v1/verify", files={"file": most + b"x"}), 413)


def test_a_client_that_leaves_mid_upload_leaves_nothing(service):
    def partial():
        return list(service.store.uploads.glob(".partial-*"))

    with connect(service) as connection:
        connection.sendall(head(f"Content-Length: {3 * MEGABYTE}") + bytes(2 * MEGABYTE))
        until(partial, "the upload to reach the disk before its end")
    until(lambda: not partial(), "the partial file to go")


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    """It has no workers and no key."""
    limits = "--client-timeout 2s --answer-timeout 0.2s --max-queue 2 --rate-limit 12 --workers 0"
    node = Node(tmp_path_factory.mktemp("strict") / "data", *limits.split())
    try:
        yield node.ready()
    finally:
        node.stop()


def test_slow_clients_time_out(strict):
    with contextlib.ExitStack() as stack:
        silent, headers, stalled, dripping = (stack.enter_context(connect(strict)) for _ in "1234")
        headers.sendall(b"POST /v1/verify HTTP/1.1\r\nHost: test\r\n")
        stalled.sendall(head("Content-Length: 100000") + b"x")
        dripping.sendall(head("Content-Length: 100000"))
        deadline = time.monotonic() + PATIENCE
        while not select.select([dripping], [], [], 0.1)[0]:
            assert time.monotonic() < deadline
            dripping.sendall(b"x")
        assert dripping.recv(4096).startswith(b"HTTP/1.1 408 ")
        assert stalled.recv(4096).startswith(b"HTTP/1.1 408 ")
        assert silent.recv(1) == headers.recv(1) == b""


def test_a_client_that_does_not_read_is_dropped(strict):
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        connection.connect(("127.0.0.1", strict.port))
        ends = f":{strict.port:04X} 0100007F:{connection.getsockname()[1]:04X} "
        until(lambda: ends in Path("/proc/net/tcp").read_text(), "the service's end to open")
        connection.sendall(b"GET /static/swagger-ui-bundle.js HTTP/1.1\r\nHost: test\r\n\r\n" * 20)
        until(lambda: ends not in Path("/proc/net/tcp").read_text(), "the service's end to go")


def test_a_full_queue_refuses_more_work(strict):
    _, client = strict.new_token("verify")
    first = approved()
    late = client.post("/v1/verify", content=first)
    assert late.headers["location"] in problem(late, 504)
    assert client.get(late.headers["location"]).json()["status"] == "pending"
    assert client.post("/v1/jobs", content=approved()).status_code == 202
    for route in ("/v1/jobs", "/v1/verify"):
        refused = client.post(route, content=approved())
        assert "queue is full" in problem(refused, 429) and int(refused.headers["retry-after"]) > 0
    assert "2 jobs" in problem(client.post("/v1/jobs", content=first), 429)
    batch = [("file", approved()) for _ in range(3)]
    assert "split the batch" in problem(client.post("/v1/jobs", files=batch), 413)
    assert len(list(strict.store.uploads.iterdir())) == 2


def test_a_token_over_its_rate_slows_no_other(strict):
    (_, eager), (_, other) = (strict.new_token("verify") for _ in range(2))
    assert [eager.get("/v1/jobs").status_code for _ in range(12)] == [200] * 12
    [refused] = until(lambda: [r for r in [eager.get("/v1/jobs")] if r.is_error], "a refusal")
    assert "12 requests" in problem(refused, 429) and 1 <= int(refused.headers["retry-after"]) <= 5
    assert other.get("/v1/jobs").status_code == 200


def test_with_no_key_it_says_how_to_get_one(strict):
    assert "--key" in problem(strict.post("/v1/sign", content=approved()), 501)
    assert strict.get("/v1/keys").text == "occlum-trust 1\n"


def test_a_parser_stays_warm(service):
    files = [approved() for _ in range(3)]
    for data in files:
        service.post("/v1/verify", content=data)
    assert len({parser for data in files for parser in service.tries(data)}) == 1


def test_a_file_past_the_time_limit_fails(start, tmp_path):
    node = start("--job-timeout", "0.5s").ready()
    endless = with_order(approved(), hold=tmp_path / "never")
    assert "limit of 0.5 s" in problem(node.post("/v1/verify", content=endless), 422)
    [parser] = node.tries(endless)
    with pytest.raises(FileNotFoundError):
        open(f"/proc/{parser}/status").close()


def test_a_file_past_the_memory_limit_fails(start):
    node = start("--job-memory", "1G").ready()
    greedy = with_order(approved(), allocate=1 << 30)
    assert "memory limit of 1024 MiB" in problem(node.post("/v1/verify", content=greedy), 422)
    assert len(node.tries(greedy)) == 1
    problem(node.get(f"/v1/results/{sha256(greedy)}"), 404)
    assert "--job-memory" in problem(node.post("/v1/verify", content=greedy), 422)
    assert len(node.tries(greedy)) == 2, "the failure was not cached"
    modest = with_order(approved(), allocate=1 << 28)
    assert result(node.post("/v1/verify", content=modest))["verdict"] == "approved"


@pytest.mark.parametrize(
    "megabytes", [1, *(pytest.param(size, marks=pytest.mark.slow) for size in range(40, 340, 30))]
)
def test_a_low_memory_limit_is_named_and_a_higher_one_then_counts(parts, megabytes):
    """Memory runs out wherever it does: in reading, in loading a library, or in explaining."""
    data = rejected()

    def answer(limit):
        job, worker = parts.send(data), Worker(parts.store, parts.queue, Limits(PATIENCE, limit))
        try:
            while parts.store.pending_names():
                worker._handle(task_of(data))
        finally:
            worker.drop_parser()
        return parts.advance(job).entries[0]

    first = answer(megabytes * MEGABYTE)
    assert first.verdict or f"memory limit of {megabytes} MiB (--job-memory)" in first.error
    assert megabytes > 1 or first.verdict is None
    assert answer(4096 * MEGABYTE).verdict == "rejected"
    [finding] = parts.store.report(task_of(data)).findings
    assert finding.rule == "return-instruction" and finding.hint


def test_a_bug_in_the_verifier_is_an_error_and_no_verdict(service):
    data = with_order(approved(), **{"raise": True})
    assert "internal error" in problem(service.post("/v1/sign", content=data), 422)
    assert "RuntimeError: a bug" in service.log
