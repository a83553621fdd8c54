"""Has the verifier approve layouts again: of real programs, and of small ones with random tables.

    python -m tests.assurance.layouts.campaign [--layouts N] [--tables N] [--seed N] [PROGRAM...]

tests.assurance.compiler.campaign does the same for its programs, given `--only shuffled`.
"""

import argparse
from collections import Counter
from itertools import islice

from occlum_verify.verifier.stages import check
from tests.assurance.layouts import generated
from tests.assurance.layouts.relaid import Original
from tests.support.programs import program

PROGRAMS = ("lua", "speedtest1", "zlib", "bzip2", "zstd", "tcc")
_LAYOUTS_OF_SMALL = 3


def small(count: int, seed: int, profile: str = "gs2") -> tuple[Counter, list[str]]:
    """How the tables were judged, and the faults in the layouts of those that were approved."""
    tally, faults = Counter(), []
    for number, data in enumerate(islice(generated.files(seed, profile), count)):
        outcome = check(data)
        tally[outcome.faults[0].rule if outcome.faults else "approved"] += 1
        if not outcome.faults:
            original = Original(data, outcome)
            tally["approved, in several pieces"] += original.pieces.count > 1
            for each in range(_LAYOUTS_OF_SMALL):
                tally["layouts"] += 1
                if fault := original.fault(f"{seed} {number} {each}"):
                    faults.append(f"{outcome.program.code.hex()}: {fault}")
    return tally, faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("programs", nargs="*", default=PROGRAMS)
    parser.add_argument("--layouts", type=int, default=100, help="of each real program")
    parser.add_argument("--tables", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    faults = []
    for name in options.programs if options.layouts else ():
        original = Original(program(name, "gs2", "--shuffle").read_bytes())
        found = (original.fault(f"{options.seed} {each}") for each in range(options.layouts))
        faults += [f"{name}: {each}" for each in found if each]
        pieces = original.pieces
        print(f"{name}: {pieces.count:,} pieces, {pieces.label_count:,} labels", flush=True)
    for profile in ("gs2", "vault"):
        tally, found = small(options.tables // 2, options.seed, profile)
        faults += found
        print(f"{profile}:", "; ".join(f"{count:,} {what}" for what, count in tally.most_common()))
    print(*faults[:20], f"{len(faults)} faults", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    raise SystemExit(main())
