"""Races hostile and ordinary threads against switches of layout. It stops at the first fault."""

import argparse
import tempfile
import time
from pathlib import Path

from tests.loader.shuffle import races


def main():
    parser = argparse.ArgumentParser("python -m tests.loader.shuffle.campaign", description=__doc__)
    parser.add_argument("--switches", type=int, default=1_000_000, help="for the hostile program")
    parser.add_argument("--sanitized", action="store_true", help="use the sanitizers' build")
    args = parser.parse_args()

    def report(name, race, *arguments):
        start = time.monotonic()
        seen = race(*arguments, sanitized=args.sanitized)
        counts = ", ".join(f"{count:,} {what}" for what, count in seen.items())
        print(f"{name}: no fault in {time.monotonic() - start:.0f} s ({counts})", flush=True)

    report("hostile", races.race_hostile, args.switches)
    with tempfile.TemporaryDirectory() as folder:
        signed = races.build_ordinary(Path(folder))
        report("ordinary", races.race_ordinary, signed, args.switches // 10)


if __name__ == "__main__":
    main()
