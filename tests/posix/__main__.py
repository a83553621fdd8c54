"""Runs the Open POSIX Test Suite's conformance tests in the sandbox, beside Linux with musl:

    python -m tests.posix [--failed] [--verbose] [PATTERN...]

Of those that pass on Linux, at least 97% must pass, and exceptions.txt must list just the others.
Linux's results are kept in .cache/. A test that fails on either side gets one more run, with few
others beside it, since many depend on timing.
"""

import argparse
import json
import os
import platform
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from tests.loader.real.twins import Twin
from tests.loader.real.unix import NATIVE
from tests.posix import build, running

NEEDED = 0.97
CHANCE = "By chance"  # starts the reason of a test that may also pass
SIDE_BY_SIDE = 24  # most of the tests' time is sleep


def exceptions() -> dict[str, str]:
    """Each paragraph of the file is a reason, and then the tests that it explains, indented."""
    listed = {}
    for paragraph in Path(__file__).with_name("exceptions.txt").read_text().split("\n\n"):
        lines = [line for line in paragraph.splitlines() if not line.startswith("#")]
        reason = " ".join(line for line in lines if not line.startswith(" "))
        for test in " ".join(line for line in lines if line.startswith(" ")).split():
            assert reason and test not in listed, f"{test} needs exactly one reason"
            listed[f"interfaces/{test}"] = reason
    return listed


def run_all(target: str, tests: list[str], jobs: int) -> dict[str, running.Result]:
    print(f"{target}: building and running {len(tests)} tests", flush=True)
    with ProcessPoolExecutor(jobs) as pool:
        names = {name for test in tests for name in build.programs(test)}
        list(pool.map(partial(build.program, target), names))
    with Twin(target, "dash", "busybox") as twin:
        with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
            results = dict(zip(tests, pool.map(partial(running.run, twin), tests), strict=True))
        settled = ("PASS", "NOT BUILT", "UNSUPPORTED", "UNTESTED", "HUNG")
        again = [test for test in tests if results[test].verdict not in settled]
        with ThreadPoolExecutor(4) as pool:
            results |= zip(again, pool.map(partial(running.run, twin), again), strict=True)
    if late := [test for test in again if results[test].verdict == "PASS"]:
        print(f"{target}: passed only at the second run: {' '.join(late)}")
    return results


def passing_on_linux(tests: list[str], jobs: int) -> list[str]:
    record = build.folder("native") / f"verdicts-{platform.release()}.json"
    verdicts = json.loads(record.read_text()) if record.exists() else {}
    if new := [test for test in tests if test not in verdicts]:
        verdicts |= {test: each.verdict for test, each in run_all(NATIVE, new, jobs).items()}
        record.write_text(json.dumps(verdicts, indent=0))
    return [test for test in tests if verdicts[test] == "PASS"]


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m tests.posix", None, __doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="such as 'mq_*' or fork/1-1")
    parser.add_argument("--failed", action="store_true", help="only those that failed last time")
    parser.add_argument("--verbose", action="store_true", help="show what each failure printed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="compilers at once")
    options = parser.parse_args()

    record = build.folder("native") / "failed-in-the-sandbox.txt"
    failed_before = set(record.read_text().split()) if record.exists() else set()
    chosen = [
        test
        for test in build.tests()
        if any(fnmatch(test, f"*/{pattern}[./]*") for pattern in options.patterns or ["*"])
        and (test in failed_before or not options.failed)
    ]
    if not chosen:
        parser.error("no test is chosen")
    tests = passing_on_linux(chosen, options.jobs)
    results = run_all(build.PROFILE, tests, options.jobs)
    failed = {test for test in tests if results[test].verdict != "PASS"}
    record.write_text("\n".join(sorted(failed_before.difference(tests) | failed)))

    listed = exceptions()
    unlisted = failed - listed.keys()
    stale = {
        test for test in set(tests) - failed if not listed.get(test, CHANCE).startswith(CHANCE)
    }
    for test in sorted(failed):
        print(f"{results[test].verdict} {test}: {listed.get(test, 'NOT LISTED')}")
        if options.verbose:
            print(*(f"    {line!r}" for line in results[test].output.splitlines()[-6:]), sep="\n")
    for test in sorted(stale):
        print(f"PASS {test}: LISTED, so remove it from exceptions.txt")
    passed = len(tests) - len(failed)
    share = passed / len(tests) if tests else 0
    print(f"Of {len(chosen)} tests, {len(tests)} pass on Linux.", end=" ")
    print(f"Of those, {passed} pass in the sandbox: {share:.1%}.")
    is_whole = not options.patterns and not options.failed
    return int(bool(unlisted or stale or (is_whole and share < NEEDED)))


if __name__ == "__main__":
    sys.exit(main())
