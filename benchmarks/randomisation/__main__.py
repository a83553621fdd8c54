"""Prints the tables of docs/randomisation.md, and draws its heat map:

python -m benchmarks.randomisation [entropy | cost] [--runs N] [--rounds N] [--image FILE]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.randomisation import cost, entropy


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.randomisation", description=__doc__)
    parser.add_argument("part", nargs="?", choices=["entropy", "cost"])
    parser.add_argument("--runs", type=int, default=1000, help="of each program, for the entropy")
    parser.add_argument("--rounds", type=int, default=9, help="of each workload, for the cost")
    parser.add_argument("--image", type=Path, help="where to draw the heat map")
    args = parser.parse_args()
    if min(args.runs, args.rounds) < 2:
        parser.error("--runs and --rounds must be at least 2")
    with tempfile.TemporaryDirectory() as folder:
        if args.part != "cost":
            samples = entropy.measure(Path(folder), args.runs)
            print(*entropy.table(samples), "", sep="\n")
            if args.image:
                from benchmarks.charts import heat_map

                shares = {row: entropy.shares(values) for row, values in samples.items()}
                heat_map(args.image, shares, args.runs)
        if args.part != "entropy":
            print(*cost.table(Path(folder), args.rounds), sep="\n")


if __name__ == "__main__":
    main()
