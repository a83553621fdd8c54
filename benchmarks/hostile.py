"""Runs occlum-verify on files built to be slow, at 1 and 10 MB, and prints a table.

    python -m benchmarks.hostile [PART_OF_A_NAME ...]

Each run has 60 s of CPU time and 4 GiB of address space. The exit status is 1 if any file gets
neither its verdict nor a clear refusal within them.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.assurance.limits import hostile

SIZES = (1_000_000, 10_000_000)
SECONDS, ADDRESS_SPACE = 60, 4 << 30
_REFUSALS = {"analysis-budget", "too-many-encodings", "limit-exceeded"}


class Run(NamedTuple):
    right: bool
    outcome: str
    seconds: float
    megabytes: float


def _set_limits() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


def _write(name: str, size: int, path: Path) -> None:
    """In a child, because a process inherits the peak memory of the one that starts it."""
    if (child := os.fork()) == 0:
        path.write_bytes(hostile.FILES[name].build(size))
        os._exit(0)
    os.waitpid(child, 0)


def measure(name: str, size: int) -> Run:
    with tempfile.TemporaryDirectory() as directory:
        file, output = Path(directory, "hostile.elf"), Path(directory, "report.json")
        _write(name, size, file)
        command = [Path(sys.executable).with_name("occlum-verify"), "--format", "json", file]
        with output.open("wb") as stdout:
            process = subprocess.Popen(command, stdout=stdout, preexec_fn=_set_limits)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        cost = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000
        if process.returncode not in (0, 1):
            return Run(False, f"exit status {process.returncode}", *cost)
        (result,) = json.loads(output.read_text())["results"]
    rules = {finding["rule"] for finding in result["findings"]}
    return Run(hostile.is_right(name, rules), min(rules & _REFUSALS or {result["verdict"]}), *cost)


def main(parts: list[str]) -> int:
    print("| File | 1 MB | s | MB | 10 MB | s | MB | Growth in time |")
    print("|---|---|--:|--:|---|--:|--:|--:|")
    all_right = True
    for name in hostile.FILES:
        if parts and not any(part in name for part in parts):
            continue
        runs = [measure(name, size) for size in SIZES]
        all_right &= all(run.right for run in runs)
        cells = [
            f"{'' if right else 'FAILED: '}{outcome} | {seconds:.1f} | {megabytes:.0f}"
            for right, outcome, seconds, megabytes in runs
        ]
        growth = runs[1].seconds / runs[0].seconds
        print(f"| {name} | {' | '.join(cells)} | {growth:.1f}x |", flush=True)
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
