"""Measures the cross-check: what it finds by itself, and whether it vetoes a good program.

python -m tests.crosscheck.campaign [corpus] [generated] [programs]
"""

import argparse
import random
import time
from collections import Counter

from occlum_verify.crosscheck import Budget, second_opinion
from occlum_verify.verifier import verify
from occlum_verify.verifier.report import Report
from tests.corpus import cases
from tests.support import elf

SMALL = Budget(seconds=20, deep_steps=40, escapes=1)
DEEP = Budget(seconds=20, deep_steps=400, escapes=1)


def alone(file, profile, budget=SMALL):
    """The opinion that it gives when the verifier has found nothing, rightly or not."""
    return second_opinion(file, Report(profile=profile, findings=()), budget)


def corpus_sample(per_entry, entries, seed, profiles, topic):
    """Up to `per_entry` malicious and as many approved programs of each entry and profile."""
    rng = random.Random(seed)
    families = [family for family in cases.families() if family.profile in profiles]
    families = [family for family in families if family.name.startswith(topic)]
    if entries is not None:
        families = rng.sample([f for f in families if cases.STAGES.get(f.rule, 0) >= 3], entries)
    for family in families:
        programs = cases.programs(family)
        malicious = [p for p in programs if p.rule and cases.STAGES[p.rule] >= 3]
        for group in (malicious, [p for p in programs if p.rule is None]):
            yield from rng.sample(group, min(per_entry, len(group)))


def corpus(options):
    tried, found, seen, vetoes = Counter(), Counter(), set(), 0
    for program in corpus_sample(
        options.per_entry, options.entries, options.seed, options.profile, options.topic
    ):
        if program.file in seen:
            continue
        seen.add(program.file)
        opinion = alone(program.file, program.profile, DEEP if program.rule else SMALL)
        tried[program.rule] += 1
        found[program.rule] += bool(opinion.escapes)
        if program.rule is None and opinion.escapes:
            vetoes += 1
            print(f"FALSE VETO of {program.name}: {opinion.escapes[0].message}")
        elif program.rule and not opinion.escapes and options.misses:
            print(f"missed {program.name}: {program.source!r}")
    print(f"corpus: {vetoes} vetoes of {tried.pop(None)} approved programs")
    print(f"corpus: an escape in {found.total() - vetoes} of {tried.total()} malicious programs")
    for rule in sorted(tried):
        print(f"  {rule:26}{found[rule]:6} of {tried[rule]}")
    return vetoes


def generated(options):
    from tests.assurance.closed_loop.candidates import candidates

    approved = vetoes = 0
    for candidate in candidates(options.seed, options.profile):
        if candidate.starts is None:
            continue
        approved += 1
        for escape in alone(candidate.file, candidate.profile).escapes:
            vetoes += 1
            print(f"VETO of {candidate.profile} {candidate.code.hex()}: {escape.message}")
        if approved == options.generated:
            break
    print(f"generated: {vetoes} vetoes of {approved} approved programs")
    return vetoes


def programs(options):
    from tests.support.programs import program

    vetoes = 0
    for name in options.program or ("bzip2", "lua"):
        for profile in options.profile:
            file = program(name, "gs1" if profile == "gs" else profile).read_bytes()
            report, start = verify(file), time.process_time()
            assert report.approved
            opinion = second_opinion(file, report, Budget(seconds=options.seconds))
            print(f"{name}, {profile}, {time.process_time() - start:.0f} s: {opinion.note}")
            for escape in opinion.escapes:
                vetoes += 1
                print(f"  VETO: {escape.message}")
    return vetoes


def main():
    parts = {part.__name__: part for part in (corpus, generated, programs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--per-entry", type=int, default=3, help="corpus programs of each entry")
    parser.add_argument("--entries", type=int, help="only so many stage 3 and 4 entries, at random")
    parser.add_argument("--topic", default="", help="only the entries whose names begin so")
    parser.add_argument("--generated", type=int, default=2000, help="closed-loop programs")
    parser.add_argument("--program", action="append", help="a real program; may be repeated")
    parser.add_argument("--seconds", type=float, default=Budget.seconds, help="for a real program")
    parser.add_argument("--misses", action="store_true", help="list what it does not find")
    parser.add_argument("--profile", action="append", choices=elf.NOTES, help="only these")
    options = parser.parse_args()
    options.profile = options.profile or list(elf.NOTES)
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()}")
    return int(sum(parts[name](options) for name in options.parts or parts) > 0)


if __name__ == "__main__":
    raise SystemExit(main())
