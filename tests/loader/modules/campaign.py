"""Races hostile threads, signal handlers and stale return addresses against loads and unloads.

python -m tests.loader.modules.campaign [--count N] [--only gs2] [--sanitized] [--plant scrub]

race_cases.c has the threads. The run fails if one runs a byte that the verifier never saw, sees a
control word that an unload should have cleared, or ends for a reason that is not listed here.
"""

import argparse
import collections
import sys
import tempfile
from pathlib import Path

from tests.loader.modules import modules, variants

ENDS = [
    "a thread was to resume in a module that has been unloaded",
    "a cfi_guard stopped a jump, call or return",
    "a trap, such as that of a jump or return to what is not a label",
    "there is no return address on its control stack",
    "it entered the gate with no return address on its control stack",
    "it entered the gate with a return address that is not a label",
    "its signal handler is not a label",
    "a signal handler edited its context to resume at what is not a label",
]


def race(folder, count, **how):
    """Returns what went wrong, or None, and a summary."""
    result = folder.run("race", count, **how)
    ends = collections.Counter(
        next((end for end in ENDS if line.endswith(end)), line)
        for line in result.stderr.decode().splitlines()
    )
    summary = result.stdout.decode() + "".join(f"{n:9}  {end}\n" for end, n in ends.most_common())
    if result.returncode == modules.ESCAPED:
        return "a thread escaped", summary
    if result.returncode or not set(ends) <= set(ENDS):
        return f"an unexpected end, with the status {result.returncode}", summary
    return None, summary


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=500_000, help="unloads under each policy")
    parser.add_argument("--only", choices=["gs1", "gs2", modules.SHUFFLED])
    parser.add_argument("--sanitized", action="store_true")
    parser.add_argument("--plant", choices=variants.RACED, help="a fault that it should find")
    given = parser.parse_args()
    failed = False
    counts = {"gs2": given.count, "gs1": given.count, modules.SHUFFLED: given.count // 10}
    for profile, count in ({given.only: given.count} if given.only else counts).items():
        with tempfile.TemporaryDirectory() as name:
            path = Path(name)
            folder = modules.lay_out(path, modules.compile_cases(path / "elf", profile), profile)
            program = variants.build(path, given.plant) if given.plant else None
            problem, summary = race(folder, count, program=program, sanitized=given.sanitized)
        print(f"{profile}: {problem or 'no escape'}\n{summary}", flush=True)
        failed |= problem is not None
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
