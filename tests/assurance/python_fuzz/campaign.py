"""Fuzzes each Python parser with atheris, and prints how far it got.

python -m tests.assurance.python_fuzz.campaign [--scale X] [--seed N] [TARGET...]
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tests.support.fuzzing import with_own_memory

ROOT = Path(__file__).parents[3]
# How many inputs each target gets, and the longest.
PLANS = {
    "file": (150_000, 1024),
    "code": (30_000, 256),
    "debug": (15_000, 4096),
    "signature": (100_000, 1024),
    "trust": (500_000, 1024),
}


class Result(NamedTuple):
    passed: bool
    inputs: int
    seeded: int  # edges that the seeds alone cover
    edges: int
    log: str


def fuzz(name, inputs, seed, folder):
    """An input that fails is left in `folder`, and fuzz.py runs it again."""
    command = [sys.executable, "-m", "tests.assurance.python_fuzz.fuzz", name, str(folder)]
    command += [f"-runs={inputs}", f"-seed={seed}", f"-max_len={PLANS[name][1]}"]
    run = subprocess.run(
        with_own_memory(command),
        cwd=ROOT,
        env=os.environ | {"PYTHONHASHSEED": "0"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    edges = [int(count) for count in re.findall(r"(?:INITED|NEW|DONE) +cov: (\d+)", run.stdout)]
    done = re.search(r"number_of_executed_units: (\d+)", run.stdout)
    figures = int(done[1]) if done else 0, min(edges, default=0), max(edges, default=0)
    return Result(run.returncode == 0, *figures, run.stdout[-6000:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TARGET", help=", ".join(PLANS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of inputs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder for the corpus and any failing input")
    options = parser.parse_args()
    failures = 0
    print(f"{'target':12}{'inputs':>10}{'edges, seeds':>14}{'edges, end':>12}")
    for name in options.names or PLANS:
        with TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)).absolute()
            result = fuzz(name, int(PLANS[name][0] * options.scale), options.seed, folder)
        print(f"{name:12}{result.inputs:10,}{result.seeded:14}{result.edges:12}", flush=True)
        if not result.passed:
            failures += 1
            print(result.log)
    print(f"{failures} failures, {sum(os.times()[:4]):.0f} CPU seconds")
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
