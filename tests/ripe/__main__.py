"""Tries every form in every column, and prints the tables of docs/attacks.md."""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from tests.ripe import forms, tables, trials


def main():
    parser = argparse.ArgumentParser("python -m tests.ripe", description=__doc__)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()

    outcomes = {}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.jobs) as pool:
        for column in trials.COLUMNS:
            print(f"{column}: trying {len(forms.POSSIBLE):,} forms", file=sys.stderr, flush=True)
            found = pool.map(trials.Victim(column, folder).succeeds, forms.POSSIBLE)
            outcomes |= {(column, f): x for f, x in zip(forms.POSSIBLE, found, strict=True)}

    impossible = len(forms.FORMS) - len(forms.POSSIBLE)
    print(f"Of {len(forms.FORMS):,} forms, {impossible:,} cannot work anywhere.\n")
    print(*tables.both(lambda *key: outcomes[key]), sep="\n")
    surprises = [
        f"{column}: {' '.join(form)} {'succeeded' if succeeded else 'failed'}"
        for (column, form), succeeded in outcomes.items()
        if succeeded != trials.expected(column, form)
    ]
    if surprises:
        sys.exit("\n".join([f"{len(surprises):,} outcomes are not as documented:", *surprises]))


if __name__ == "__main__":
    main()
