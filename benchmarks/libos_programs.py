"""Real programs in the library OS beside Linux, in the gs profile under policy 2:

    python -m benchmarks.libos_programs [--rounds N] [--only NAME]

Both sides run the same source with the same options, in alternating rounds. Both are linked
statically against the same musl, with occlum-cc's faster malloc and string functions.
Needs musl-gcc, wrk and redis-benchmark.
"""

import argparse
import contextlib
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import overhead_peers
from benchmarks.libos import SIDES, compare
from tests.loader.real import servers, unix
from tests.support import loader, sources

TARGETS = dict(zip(SIDES, (unix.NATIVE, "gs2"), strict=True))
# Left to the scheduler, server and client share a CPU in some rounds and not in others.
SERVER, CLIENT = (["taskset", "-c", str(pick(os.sched_getaffinity(0)))] for pick in (min, max))

# After UnixBench's shell test: each pass starts nine programs.
PASSES = 100
SCRIPT = f"""
while [ $((pass += 1)) -le {PASSES} ]; do
    sort <text >sorted
    od sorted | sort -n -k 1 >dump
    grep the sorted | tee found | wc >counts
    echo $(cat counts dump | cksum)
    rm sorted dump found counts
done
"""


def native(name: str, output: Path) -> Path:
    words, folder = unix.last_link(name, unix.NATIVE)
    words = [word for word in words if not word.startswith("-l") and word != "-rdynamic"]
    return overhead_peers.link(words, output, folder, own_libc=True)


def shell(folder: Path, rounds: int) -> None:
    bins = {side: unix.install(folder / side, TARGETS[side], "dash", "busybox") for side in SIDES}
    for name in ("dash", "busybox"):
        native(name, bins["linux"] / name)
    (work := folder / "work").mkdir()
    (work / "text").write_bytes((sources.source("dash") / "COPYING").read_bytes())
    outputs = set()

    def microseconds(side: str) -> float:
        words = [str(bins[side] / "sh"), "-ec", SCRIPT]
        if side == "sandbox":
            grants = ["--dir", f"{bins[side]}:ro", "--dir", work, "--env", f"PATH={bins[side]}"]
            words = loader.command(*words, options=grants)
        start = time.perf_counter()
        outputs.add(subprocess.check_output(words, cwd=work, env={"PATH": str(bins[side])}))
        return (time.perf_counter() - start) * 1e6 / PASSES

    compare("A shell script's pass of short pipelines", "µs", rounds, microseconds)
    assert len(outputs) == 1


def _both(stack: contextlib.ExitStack, folder: Path, name: str, *settings: object) -> dict:
    program, started = native(name, folder / name), {}
    commands = (lambda *_: [*SERVER, program], servers.launcher(name, SERVER))
    for side, command in zip(SIDES, commands, strict=True):
        (own := folder / side).mkdir()
        (own / "page").write_bytes(bytes(10_000))
        started[side] = stack.enter_context(getattr(servers, name)(command, own, *settings))
    return started


def redis(folder: Path, rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        started = _both(stack, folder, "redis", "--save", "")

        def requests(side: str, *options: str) -> float:
            load = [*CLIENT, "redis-benchmark", "-h", "127.0.0.1", "-p", str(started[side].port)]
            load += ["--csv", "-t", "set,get", "-r", "10000", *options]
            report = subprocess.check_output(load, text=True)
            sets, gets = map(float, re.findall(r'"[SG]ET","([\d.]+)"', report))
            return 2 / (1 / sets + 1 / gets)

        compare("Redis, SET and GET", "requests/s", rounds, lambda s: requests(s, "-n", "50000"))
        deep = ("-n", "300000", "-P", "16")
        compare("Redis, 16 at a time", "requests/s", rounds, lambda s: requests(s, *deep))


def nginx(folder: Path, rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        started = _both(stack, folder, "nginx", 1)

        def requests(side: str) -> float:
            load = [*CLIENT, "wrk", "-t1", "-c32", "-d1", f"{started[side].url}/page"]
            report = subprocess.check_output(load, text=True)
            assert servers.requests_made(report)
            return float(re.findall(r"Requests/sec: *(\S+)", report)[0])

        compare("nginx, 10 kB page", "requests/s", rounds, requests)


def main() -> None:
    benchmarks = {each.__name__: each for each in (shell, redis, nginx)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--only", choices=benchmarks)
    options = parser.parse_args()
    print("| | Linux | Sandbox | Ratio (range) |\n|---|---|---|---|")
    for name in [options.only] if options.only else benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            os.chmod(folder, 0o755)  # started by root, nginx's worker becomes nobody
            benchmarks[name](Path(folder), options.rounds)


if __name__ == "__main__":
    main()
