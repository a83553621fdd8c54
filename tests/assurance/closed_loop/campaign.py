"""Generates programs, runs those that the verifier approves, and reports any that gets out.

python -m tests.assurance.closed_loop.campaign [--candidates N] [--seed N] [--jobs N] [--profile P]
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import islice, repeat

from tests.assurance.closed_loop import harness

_BATCH = 250
_SHARD = 50_000  # each has a seed of its own, so the result does not depend on --jobs


@dataclass
class Tally:
    tried: Counter = field(default_factory=Counter)  # by profile and origin, as is `approved`
    approved: Counter = field(default_factory=Counter)
    runs: int = 0
    steps: int = 0
    returns: int = 0
    swaps: int = 0
    quick: int = 0  # approved by the quick analysis
    doubted: list = field(default_factory=list)  # those of them that the full one rejects
    escapes: list = field(default_factory=list)  # of a Candidate and its Verdict
    distinct: set = field(default_factory=set)  # a digest of each candidate

    def __iadd__(self, other):
        for name in vars(self).keys() - {"distinct"}:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.distinct |= other.distinct
        return self


def run(executable, count, seed, profiles=harness.PROFILES, most_escapes=20):
    # Not imported at the top, so that planted.py can put its fault in first.
    from tests.assurance.closed_loop.candidates import candidates

    tally, stream = Tally(), islice(candidates(seed, profiles), count)
    with harness.Harness(executable) as machine:
        while len(tally.escapes) < most_escapes and (batch := list(islice(stream, _BATCH))):
            approved = [candidate for candidate in batch if candidate.starts]
            tally.distinct.update(map(_digest, batch))
            tally.tried.update((each.profile, each.origin) for each in batch)
            tally.approved.update((each.profile, each.origin) for each in approved)
            tally.quick += sum(each.quick for each in approved)
            tally.doubted += [each.code.hex() for each in approved if each.doubted]
            for candidate, verdict in machine.run(approved, seed + tally.tried.total()):
                tally.runs += verdict.runs
                tally.steps += verdict.steps
                tally.returns += verdict.returns
                tally.swaps += verdict.swaps
                if verdict.escape:
                    tally.escapes.append((candidate, verdict))
    return tally


def _digest(candidate):
    return blake2b(candidate.profile.encode() + candidate.code, digest_size=8).digest()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--profile", action="append", choices=harness.PROFILES, help="only these")
    options = parser.parse_args()
    profiles = options.profile or harness.PROFILES
    counts = [min(_SHARD, left) for left in range(options.candidates, 0, -_SHARD)]
    seeds = [options.seed << 20 | shard for shard in range(len(counts))]
    tally = Tally()
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(options.jobs) as pool:
        for part in pool.map(run, repeat(harness.build(folder)), counts, seeds, repeat(profiles)):
            tally += part
            so_far = tally.tried.total(), tally.approved.total(), len(tally.escapes)
            print("{:,} tried, {:,} approved, {} escapes".format(*so_far), file=sys.stderr)
    rows = [(" ".join(key), tally.tried[key], tally.approved[key]) for key in sorted(tally.tried)]
    print(f"{'':16}{'candidates':>12}{'approved':>12}")
    for name, tried, approved in [*rows, ("all", tally.tried.total(), tally.approved.total())]:
        print(f"{name:16}{tried:12,}{approved:12,}{approved / tried:8.1%}")
    print(f"{len(tally.distinct):,} distinct; {tally.runs:,} runs of {tally.steps:,} instructions")
    print(f"{tally.returns:,} returns; {tally.swaps:,} return addresses swapped just before a ret")
    print(f"{tally.quick:,} approved by the quick analysis; the full one rejects", tally.doubted)
    print(f"{sum(os.times()[:4]):.0f} CPU seconds")
    for candidate, verdict in tally.escapes:
        print(f"ESCAPE in {candidate.profile} {candidate.code.hex()}: {verdict}")
    print(f"{len(tally.escapes)} escapes")
    return int(bool(tally.escapes or tally.doubted))


if __name__ == "__main__":
    raise SystemExit(main())
