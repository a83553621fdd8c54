"""Runs gcc's torture tests or csmith's programs with all of the heap in a store with a tiny cache.

    python -m tests.toolchain.stores.campaign torture|csmith [--count N] [--seed N] [--jobs N]

Few of these programs use the heap. So each runs a second time with the limit at 0, where every
check fails and all code that has a twin runs that. csmith's variables of file scope cannot move.
The exit status is 1 if any program that works natively does not.
"""

import argparse
import functools
import json
import sys
import tempfile
import time
from collections import Counter
from multiprocessing import Pool
from pathlib import Path

from occlum_verify.verifier import verify
from tests.assurance.compiler import campaign as plain
from tests.support import loader
from tests.support.toolchain import occlum_cc

OPTIONS = ["--store=paging", "--store-cache=16K"]

# The first block makes the heap outgrow its cache. stdout then writes from the heap too.
BEFORE_MAIN = """
#include <stdio.h>
#include <stdlib.h>
extern volatile unsigned long __occlum_store_limit;
__attribute__((constructor(101))) static void before_main(void)
{
    setvbuf(stdout, __builtin_malloc(1 << 16), _IOFBF, 1 << 16);
    if (getenv("EVERY_CHECK_FAILS"))
        __occlum_store_limit = 0;
}
"""


def check(job, extra) -> str:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path, flags = plain._prepare(job, folder)
        expected = plain._reference(job, path, flags, folder)
        if expected is None:
            return plain.NO_REFERENCE
        program = folder / "program"
        if occlum_cc(*OPTIONS, "-w", "-Wno-psabi", job.level, *flags, path, extra, "-o", program):
            return "did not build"
        report = verify(program.read_bytes())
        if not report.approved:
            return f"rejected: {report.findings[0].rule} at {report.findings[0].instruction}"
        signed = loader.sign(program, folder / "signed")
        for more in ([], ["--env", "EVERY_CHECK_FAILS=1"]):
            command = loader.command(signed, options=["--dir", f"{folder}:/tmp", *more])
            status, output, errors = plain._execute(command, folder, 300)
            if status or (output != expected and path.name not in plain._PRINT_ADDRESSES):
                return f"status {status} or wrong output {more}: {errors}"
        return plain.PASSED


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suite", choices=("torture", "csmith"))
    parser.add_argument("--count", type=int, help="default: every torture test, or 500 seeds")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after so long")
    options = parser.parse_args()
    count = options.count or (500 if options.suite == "csmith" else None)
    work = plain.jobs(options.suite, count=count, seed=options.seed)
    loader.loader(), loader.trust()  # before the workers fork, so that they share these
    totals, started = Counter(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder, Pool(options.jobs) as pool:
        source, extra = Path(folder, "before.c"), Path(folder, "before.o")
        source.write_text(BEFORE_MAIN)
        assert occlum_cc(*OPTIONS, "-O1", "-c", source, "-o", extra) == 0
        outcomes = pool.imap(functools.partial(check, extra=extra), work)
        for job, outcome in zip(work, outcomes, strict=True):
            fine = outcome in (plain.PASSED, plain.NO_REFERENCE)
            totals[outcome if fine else "failed"] += 1
            if not fine or not totals.total() % 100:
                print(f"{totals.total()}: {job.name} {job.level}: {outcome}", flush=True)
            if time.monotonic() - started > 60 * options.minutes:
                break
    print(json.dumps({"suite": options.suite, **totals}))
    return 1 if totals["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
