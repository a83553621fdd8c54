"""The service against its speed targets: `python -m benchmarks.service [APPROVED.elf]...`

It takes about three minutes, wants an idle machine and redis-server, and exits 1 if it misses a
target. With no file it makes three. A file becomes uncached by 16 random bytes at its end.
"""

import argparse
import http.client
import json
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from occlum_verify.api._store.tokens import Tokens
from occlum_verify.verifier import verify
from tests.service import harness
from tests.support import elf

FUNCTION = """
    cfi_label
    push %rbx
    confine rdi,edi
    mov $100,%ecx
1:  mov (%rdi),%rax
    imul %rax,%rbx
    lea 8(%rax,%rbx,2),%rdx
    mov %rdx,8(%rsp)
    add $8,%rdi
    dec %ecx
    jne 1b
    pop %rbx
    return
"""


class Client:
    """One connection, kept open as a build tool would keep it."""

    def __init__(self, node: harness.Node, token: str = harness.TOKEN) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", node.port, timeout=120)
        self._token = token

    def ask(self, path: str, body: bytes | None = None) -> Any:
        headers = {"Authorization": f"Bearer {self._token}"}
        self._connection.request("GET" if body is None else "POST", path, body, headers)
        response = self._connection.getresponse()
        answer = json.loads(response.read())
        if response.status >= 300:
            raise RuntimeError(f"{path}: {answer}")
        return answer

    def verify(self, data: bytes) -> None:
        if self.ask("/v1/verify", data)["results"][0]["verdict"] != "approved":
            raise RuntimeError("the file is not approved")


def program(size: int) -> bytes:
    function = elf.assemble(FUNCTION + "trap: ud2", "gs", bare=True)
    code = function * max(1, size // len(function))
    return elf.wrap(code, "gs", data_address=(len(code) | 0xFFFF) + 0x10001)


def fresh(data: bytes) -> bytes:
    return data + os.urandom(16)


def milliseconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return (time.perf_counter() - started) * 1000


def judge(met: bool, line: str) -> bool:
    print(f"{'ok    ' if met else 'MISSED'} {line}", flush=True)
    return met


def processes(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(int(child) for path in lists for child in path.read_text().split())]


def resident_megabytes(pids: list[int]) -> float:
    return sum(int(Path(f"/proc/{p}/statm").read_text().split()[1]) for p in pids) * 4096 / 1e6


def cpu_milliseconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) * 1000 / os.sysconf("SC_CLK_TCK")


def latency(node: harness.Node, queue: str, files: dict[str, bytes]) -> bool:
    """Medians of library calls and requests that take turns."""
    client, met = Client(node), True
    for name, data in files.items():
        library, service, deadline = [], [], time.monotonic() + 3
        while len(library) < 9 or (time.monotonic() < deadline and len(library) < 200):
            sent = fresh(data)
            library.append(milliseconds(partial(verify, sent)))
            service.append(milliseconds(partial(client.verify, sent)))
        local, remote = statistics.median(library[2:]), statistics.median(service[2:])
        line = f"{queue}, uncached, {name}: {remote:.1f} ms; the library takes {local:.1f} ms"
        met &= judge(remote <= 1.3 * local + 10, f"{line}, so at most {1.3 * local + 10:.1f}")
    known = partial(client.ask, f"/v1/results/{harness.sha256(sent)}")
    cached = statistics.median(milliseconds(known) for _ in range(300))
    return judge(cached < 10, f"{queue}, cached by digest: {cached:.1f} ms; under 10") and met


def throughput(node: harness.Node, data: bytes, seconds: float) -> float:
    """Uncached files a second from four clients."""
    started = time.monotonic()

    def send(_: int) -> int:
        client, count = Client(node), 0
        while time.monotonic() < started + seconds:
            client.verify(fresh(data))
            count += 1
        return count

    with ThreadPoolExecutor(4) as pool:
        return sum(pool.map(send, range(4))) / (time.monotonic() - started)


def verify_for(seconds: float, data: bytes) -> float:
    verify(data)
    started, count = time.monotonic(), 0
    while time.monotonic() < started + seconds:
        verify(data)
        count += 1
    return count / (time.monotonic() - started)


def machine_scaling(data: bytes) -> float:
    """What a second process adds with no service: about 2 on two idle cores."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(verify_for, [0.5] * 2, [data] * 2))
        one = pool.submit(verify_for, 2, data).result()
        return sum(pool.map(verify_for, [2] * 2, [data] * 2)) / one


def costs(api: harness.Node, queue: harness.Redis, files: dict[str, bytes]) -> None:
    """What a file costs the parts that all workers share."""
    for name, data in files.items():
        client, count, deadline = Client(api), 0, time.monotonic() + 2
        before = [cpu_milliseconds(part.process.pid) for part in (api, queue)]
        while count < 5 or time.monotonic() < deadline:
            client.verify(fresh(data))
            count += 1
        after = [cpu_milliseconds(part.process.pid) for part in (api, queue)]
        front, back = ((now - then) / count for now, then in zip(after, before, strict=True))
        print(f"       CPU for one file, {name}: API node {front:.1f} ms, Redis {back:.2f} ms")


def soak(node: harness.Node, seconds: float) -> bool:
    """64 clients verify, sign, start jobs and ask by digest. Every answer is checked."""
    started, signatures = time.monotonic(), len(node.audit())

    def send(seed: int) -> tuple[int, int, int]:
        client, chance, done, lost, signed = Client(node), random.Random(seed), 0, 0, 0
        while time.monotonic() < started + seconds:
            good, route = chance.random() < 0.7, chance.choice(["verify", "sign", "jobs"])
            data = harness.approved() if good else harness.rejected()
            try:
                answer = client.ask(f"/v1/{route}", data)
                while answer.get("status") == "pending":
                    answer = client.ask(f"/v1/jobs/{answer['id']}?wait=30")
                [found] = answer.get("report", answer)["results"]
                [again] = client.ask(f"/v1/results/{harness.sha256(data)}")["results"]
                seen = found["sha256"], found["verdict"], again["verdict"], "signature" in found
                verdict = "approved" if good else "rejected"
                lost += seen != (harness.sha256(data), verdict, verdict, good and route == "sign")
                signed += "signature" in found
            except (OSError, RuntimeError, http.client.HTTPException) as error:
                print(f"       {error!r}")
                client, lost = Client(node), lost + 1
            done += 1
        return done, lost, signed

    pids, memory = processes(node.process.pid), []
    with ThreadPoolExecutor(64) as pool:
        running = pool.map(send, range(64))
        for _ in range(4):
            time.sleep(seconds / 4)
            memory.append(resident_megabytes(pids))
        done, lost, signed = map(sum, zip(*running, strict=True))
    lost += abs(len(node.audit()) - signatures - signed)
    met = judge(not lost, f"64 clients for {seconds:g} s: {done} files, {lost} lost or wrong")
    line = f"memory at each quarter: {', '.join(f'{each:.0f}' for each in memory)} MB"
    return judge(memory[-1] <= 1.1 * memory[0], f"{line}; within 10%") and met


def fairness(node: harness.Node, queue: str) -> bool:
    """A small file of one token, while another token's request of 1,000 files is worked off."""
    small, large = program(4000), program(250_000)
    client = Client(node, Tokens(node.store).create("small", ["verify"])[1])

    def one(data: bytes) -> float:
        time.sleep(0.02)
        return milliseconds(partial(client.verify, fresh(data)))

    idle, work = (statistics.median(one(data) for _ in range(30)) for data in (small, large))
    form = [("file", (f"{number}.elf", fresh(large))) for number in range(1000)]
    job = node.post("/v1/jobs", files=form).raise_for_status().headers["location"]
    times = []
    with ThreadPoolExecutor(1) as pool:
        flood = pool.submit(node.finished, job)
        while not flood.done():
            times.append(one(small))
    median, most = statistics.median(times), 2 * idle + work
    line = f"{queue}, beside a flood: {median:.1f} ms; idle {idle:.1f}, a flood's file {work:.1f}"
    slow = f"{statistics.quantiles(times, n=10)[-1]:.1f} ms, the slowest {max(times):.0f} ms"
    met = judge(median <= most, f"{line}, so at most {most:.1f}")
    print(f"       9 in 10 of {len(times)} took at most {slow}")
    return met


def polling(node: harness.Node) -> None:
    """How long a job of 100 files takes to be signed, alone and while 32 clients wait on it."""

    def seconds(pollers: int) -> float:
        form = [("file", (f"{number}.elf", harness.approved())) for number in range(100)]
        started = time.monotonic()
        job = node.post("/v1/jobs?sign=true", files=form).raise_for_status().headers["location"]

        def wait(_: int) -> float:
            client = Client(node)
            while client.ask(f"{job}?wait=1")["status"] == "pending":
                pass
            return time.monotonic() - started

        with ThreadPoolExecutor(pollers) as pool:
            return min(pool.map(wait, range(pollers)))

    rounds = [(seconds(1), seconds(32)) for _ in range(5)]
    one, many = map(statistics.median, zip(*rounds, strict=True))
    print(f"       signing 100 files: {one:.2f} s with one client polling, {many:.2f} s with 32")


def large_signatures(node: harness.Node) -> bool:
    """The API node's peak memory, when four clients each sign and download 256 MB at once."""
    body = os.urandom(256 * 10**6)

    def sign(_: int) -> None:
        data = elf.wrap(elf.LABEL + elf.UD2, "gs", data=os.urandom(16) + body)
        [result] = Client(node).ask("/v1/sign", data)["results"]
        with node.client.stream("GET", result["signature"]["download"]) as download:
            if sum(map(len, download.raise_for_status().iter_raw())) <= len(body):
                raise RuntimeError("the signed file is cut short")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(sign, range(4)))
    status = Path(f"/proc/{node.process.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return judge(peak <= 300, f"four signatures of 256 MB: the API node's peak is {peak:.0f} MB")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--soak", type=float, default=60, metavar="SECONDS")
    parser.add_argument("--scaling", action="store_true", help="only compare two workers with one")
    options = parser.parse_args()
    files = {path.name: path.read_bytes() for path in options.files} or {
        f"{size // 1000} kB of code": program(size) for size in (4000, 300_000, 3_000_000)
    }
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")

    with tempfile.TemporaryDirectory() as name, ExitStack() as running:
        root = Path(name)

        def start(store: str, *arguments: object) -> harness.Node:
            node = harness.Node(root / store, *arguments, faults=False)
            running.callback(node.stop)
            return node.ready()  # type: ignore[no-any-return]

        met = True
        if not options.scaling:
            embedded = start("embedded", "--key", harness.new_key(root), "--workers", "2")
            met &= latency(embedded, "embedded", files)
            met &= soak(embedded, options.soak)
            met &= fairness(embedded, "embedded")
            polling(embedded)
            met &= large_signatures(embedded)
            embedded.stop()

        queue = harness.Redis(root / "redis")
        running.callback(queue.stop)
        api = start("farm", "--redis", queue.url, "--workers", "0")
        start("farm", "worker", "--redis", queue.url)
        if not options.scaling:
            met &= latency(api, "Redis", files)
            costs(api, queue, files)
            met &= fairness(api, "Redis")
        largest = max(files.values(), key=len)
        one = throughput(api, largest, 8)
        start("farm", "worker", "--redis", queue.url)
        two = throughput(api, largest, 8)
        line = f"two workers: {two:.1f} of the largest file a second, and one {one:.1f}"
        met &= judge(two >= 1.7 * one, f"{line}: {two / one:.2f} times; at least 1.7")
    print(f"       two processes that call the library: {machine_scaling(largest):.2f} times one")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
