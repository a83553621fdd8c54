"""Times builds of SQLite's speedtest1 beside one another, for the benchmarks in this folder."""

import functools
import os
import random
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.overhead import Figures, ratio
from tests.support import loader


class Run(NamedTuple):
    seconds: float  # on the clock
    cpu: float  # of all threads, the loader's too
    errors: str


def command(elf: Path, options: Sequence[str] = (), size: int = 25) -> list[str]:
    """`options` are the loader's. The cache is so large that VACUUM needs no temporary file."""
    arguments = ["--size", str(size), "--cachesize", "20000", ":memory:"]
    return loader.command(_signed(elf), *arguments, options=options)


@functools.cache
def _signed(elf: Path) -> Path:
    return loader.approve(elf)


def run(words: list[str]) -> Run:
    start = time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr
        errors = process.stderr.read().decode()
        _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, (words, errors)
    return Run(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, errors)


def measure(commands: dict[str, list[str]], rounds: int) -> dict[str, list[Run]]:
    """Each round runs each command once, alone, in a new random order."""
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name in random.sample(list(commands), len(commands)):
            runs[name].append(run(commands[name]))
    return runs


def compared(runs: list[Run], baseline: list[Run], what: str = "seconds") -> Figures:
    """The median and quartiles of the rounds' ratios. `what` is a field of Run."""
    return ratio(*([getattr(each, what) for each in side] for side in (runs, baseline)))


def measure_together(commands: dict[str, list[str]], rounds: int) -> dict[str, list[Run]]:
    """Each round runs all at once on one core, so that its noise hits them alike. Use `cpu`."""
    pin = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    with ThreadPoolExecutor(len(commands)) as pool:
        for _ in range(rounds):
            names = random.sample(list(commands), len(commands))
            results = pool.map(run, ([*pin, *commands[name]] for name in names))
            for name, result in zip(names, results, strict=True):
                runs[name].append(result)
    return runs
