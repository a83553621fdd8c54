"""The long campaign on the loader's core. It stops at the first fault, and prints the input."""

import argparse
import random
import sys

from tests.assurance.core_fuzz import differential
from tests.assurance.core_fuzz.fuzzers import fuzz
from tests.core import binding
from tests.signing import support


def main():
    parser = argparse.ArgumentParser("python -m tests.assurance.core_fuzz", description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000, help="for each libFuzzer target")
    parser.add_argument("--mutants", type=int, default=50_000, help="for each differential test")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    folder = binding.ROOT / ".cache/core/campaign"
    for target in ("image", "trust"):
        done, runs, corpus = fuzz(target, folder, f"-seed={args.seed}", f"-runs={args.runs}")
        if done.returncode:
            sys.exit(f"{done.stderr[-6000:]}\nThe input is in {folder}.")
        if target == "trust":
            for text in corpus:
                support.parsed(text)
        print(
            f"libFuzzer, {target}: {runs:,} runs, {len(corpus):,} inputs kept, no fault", flush=True
        )

    tests = (
        differential.changed_before_signing,
        differential.changed_after_signing,
        differential.changed_stores,
    )
    for test in tests:
        seen = test(random.Random(args.seed), args.mutants)
        outcomes = ", ".join(f"{name} {count:,}" for name, count in seen.most_common())
        print(
            f"{test.__name__}: {args.mutants:,} mutants, no disagreement ({outcomes})", flush=True
        )


if __name__ == "__main__":
    main()
