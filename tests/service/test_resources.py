"""The disk fills, descriptors run out, uploads are cut off, and the queue's file is damaged."""

import json
import os
import random
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from occlum_verify.api._queue.embedded import EmbeddedQueue
from occlum_verify.api._queue.queue import QueueDown
from occlum_verify.api._store.space import GRACE
from occlum_verify.api._store.upload import Upload
from tests.service.harness import (
    TOKEN,
    approved,
    problem,
    result,
    sha256,
    task_of,
    until,
    with_order,
)
from tests.service.parts import Parts

MEGABYTE = 1 << 20


@pytest.fixture
def small_disk(tmp_path):
    """A prefix for commands that see 8 MiB at `data`, and the path at which the test sees it."""
    (tmp_path / "data").mkdir()
    mount = 'mount -t tmpfs -o size=8m,nr_inodes=400,mode=700 tmpfs "$0" && echo && exec cat'
    command = ["unshare", "-Urm", "sh", "-c", mount, tmp_path / "data"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        prefix = ["nsenter", "-t", str(holder.pid), "-U", "-m", "--preserve-credentials"]
        yield prefix, Path(f"/proc/{holder.pid}/root{tmp_path}/data")


def fill(disk, what):
    (disk / "filler").mkdir(exist_ok=True)
    with suppress(OSError):
        if what == "bytes":
            with (disk / "filler" / "bytes").open("ab", buffering=0) as file:
                file.write(bytes(8 * MEGABYTE))
        while what == "inodes":
            (disk / "filler" / os.urandom(8).hex()).touch()


@pytest.mark.parametrize("what", ["bytes", pytest.param("inodes", marks=pytest.mark.slow)])
def test_on_a_full_disk_a_token_is_revoked_and_old_files_go(start, small_disk, tmp_path, what):
    prefix, disk = small_disk
    node = start(prefix=prefix).ready()
    node.data = disk
    old = [os.urandom(50_000) for _ in range(30)]
    assert node.post("/v1/verify", files=[("file", data) for data in old]).is_success
    token, client = node.new_token("verify")
    endless = with_order(approved(), hold=tmp_path / "never")
    job = client.post("/v1/jobs", content=endless).json()["id"]
    until(lambda: node.tries(endless), "a parser to begin")
    for path in (disk / "uploads").iterdir():  # however slow this machine, they are still new
        os.utime(path, (time.time() + 3600,) * 2)

    fill(disk, what)
    assert "disk is full" in problem(node.post("/v1/verify", content=approved()), 507)
    revoke = ["-m", "occlum_verify.api._main", "token", "revoke", token.id]
    subprocess.run([*prefix, sys.executable, *revoke, "--data-dir", tmp_path / "data"], check=True)
    problem(client.get("/v1/jobs"), 401)
    until(lambda: not node.store.pending_names(), "the token's file to be dropped")
    assert (disk / "private/jobs" / token.id / job).exists()

    fill(disk, what)
    for data in old:
        for path in (node.store.upload(sha256(data)), node.store.result(task_of(data))):
            with suppress(FileNotFoundError):
                os.utime(path, (time.time() - 2 * GRACE,) * 2)
    until(lambda: not node.store.upload(sha256(old[0])).exists(), "a sweep that no request asks")
    until(lambda: node.post("/v1/verify", content=approved()).is_success, "room for a file")
    assert node.get("/readyz").is_success and "Traceback" not in node.log


def test_a_partial_upload_stops_counting_once_its_node_is_dead(start):
    node = start("--max-storage", "4M", "--workers", "0").ready()
    beside = Parts(node.data, max_storage=4 * MEGABYTE)
    with socket.create_connection(("127.0.0.1", node.port)) as connection:
        head = f"POST /v1/jobs HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\n"
        connection.sendall(f"{head}Content-Length: {4 * MEGABYTE}\r\n\r\n".encode())
        connection.sendall(bytes(7 * MEGABYTE // 2))

        def partial():
            return sum(path.stat().st_size for path in node.store.uploads.glob(".partial-*"))

        until(lambda: partial() > 2 * MEGABYTE, "the upload to reach the disk")
        beside.jobs.space.sweep()
        assert beside.jobs.space.used > 2 * MEGABYTE, "a living node's upload stays"
        node.stop()
    living = Upload("a", beside.jobs.space)
    living.close()
    node.start().ready()
    assert partial() == 0 and len(list(node.store.uploads.glob(".partial-*"))) == 1
    node.submit(os.urandom(3 * MEGABYTE))


def test_running_out_of_descriptors_is_logged_once_and_passes(start):
    node = start(prefix=["prlimit", "--nofile=48"]).ready()
    paths = ["/", "/static/page.css", "/readyz", "/metrics", "/v1/jobs"] * 3
    assert all(node.get(path).is_success for path in paths)
    with ExitStack() as held:
        address = ("127.0.0.1", node.port)
        connections = [held.enter_context(socket.create_connection(address)) for _ in range(80)]
        until(lambda: "ulimit -n" in node.log, "the node to run out")
        for path, connection in zip(paths, connections, strict=False):
            request = f"GET {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
            with suppress(ConnectionError):
                connection.sendall(request.encode())
                connection.recv(1 << 16)
        time.sleep(2.5)  # in which the node tries again, and could log again
    assert result(node.post("/v1/verify", content=approved()))["verdict"] == "approved"
    complaints = [line for line in node.log.splitlines() if " INFO " not in line]
    assert len(complaints) <= 8 and "Traceback" not in node.log, node.log


def spoil(path, how):
    chance, size = random.Random(how), path.stat().st_size
    if how == "removed":
        path.unlink()
        return
    with path.open("r+b") as file:
        if how in ("emptied", "cut off"):
            file.truncate(0 if how == "emptied" else size // 2)
        elif how in ("header", "pages"):
            start, end = (0, 100) if how == "header" else (4096, size)
            file.seek(start)
            file.write(chance.randbytes(end - start))
        else:
            for _ in range(30):
                file.seek(chance.randrange(size))
                file.write(chance.randbytes(4))


@pytest.mark.parametrize("running", [False, True], ids=["stopped", "running"])
@pytest.mark.parametrize("how", ["removed", "emptied", "cut off", "header", "pages", *range(10)])
def test_a_damaged_queue_is_rebuilt_from_the_store(tmp_path, how, running):
    parts = Parts(tmp_path, max_storage=1 << 30)
    files = [json.dumps(number).encode() for number in range(40)]
    parts.send(*files)
    with parts.queue._storage() as storage:
        storage.sql("pragma wal_checkpoint(truncate)")
        storage.sql("pragma shrink_memory")
    if not running:
        parts.queue._close()
    spoil(tmp_path / "queue.db", how)
    worker = EmbeddedQueue(parts.store)  # as another process has it

    left = set(map(task_of, files))
    for _ in range(4):
        with suppress(QueueDown):
            parts.upkeep.run(parts.advance)
        with suppress(QueueDown):
            for _ in range(2 * len(files)):
                if left and (task := worker.take()) in left:
                    left.remove(task)
                    parts.store.record_failure(task, "done")
                    parts.store.marker(task).unlink()
                elif not left or (task is None and not worker.waiting(1)):
                    break
    assert not left and parts.troubles()["queue"] is None


def test_a_node_starts_on_a_damaged_queue_and_finishes_its_jobs(start):
    node = start("--workers", "0").ready()
    where = node.submit(approved())
    node.stop()
    for path in node.data.glob("queue.db*"):
        path.write_bytes(os.urandom(8192))
    node = start().ready()
    assert node.finished(where)["status"] == "done"
    assert node.log.count("is rebuilt from the store") == 1 and "Traceback" not in node.log
