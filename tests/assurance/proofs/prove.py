"""Runs all the proofs with z3: python -m tests.assurance.proofs.prove

They are of the interval operations, of the control area, and of the transfer function.
"""

import sys
import time

import z3

from tests.assurance.proofs import control, source, transfer
from tests.assurance.proofs.theorems import THEOREMS, World

# Each is the theorem and claim that must fail, a piece of the source, and what replaces it.
PLANTED = [
    ("make-number", "well-formed", "lo < -limit or hi > limit", "lo < -limit and hi > limit"),
    ("add-near", "sound", "a[1] + number[1]", "a[1] + number[0]"),
    ("add-number", "sound", "_CAP = 1 << 56", "_CAP = 1 << 59"),
    ("scale--1", "sound", "-number[1], -number[0]", "-number[0], -number[1]"),
    ("scale-9", "no overflow", "_INFINITE = 1 << 58", "_INFINITE = 1 << 60"),
    ("truncate-32", "sound", "== number[1] >> bits", "== 0"),
    ("truncate-8", "sound", "return 0, ones", "return 0, ones - 1"),
    ("mask", "sound", "if constant < 0:", "if constant < -1:"),
    ("mask", "sound", "if number[0] >= 0 else", "if number[1] >= 0 else"),
    ("meet-near", "sound", "max(a[0], b[0]), min(a[1], b[1])", "max(a[0], b[1]), min(a[1], b[1])"),
    ("join-near", "sound", "min(a[0], b[0]), max(a[1], b[1])", "min(a[0], b[0]), min(a[1], b[1])"),
    ("widen-number", "sound", "hi = _smear(a[1])", "hi = _smear(a[1] - 1)"),
    ("widen-near", "finitely many results", "return value | value >> 32", "return value"),
    ("widen-near", "the policy's floor", "_WIDEST = 1 << 40", "_WIDEST = 1 << 39"),
    ("safe", "sound", "GUARD - size", "GUARD - size + 2"),
    ("window_base", "exact", "1 - WINDOW", "-WINDOW"),
]


def prove(module, name, only=None):
    """For each of the theorem's claims, None if it is proved, else a counterexample."""
    sort, statement = THEOREMS[name]
    world = World(module, sort)
    claims = statement(world)
    claims["no overflow"] = z3.And(world.no_overflow)
    assert _example(world.premises) is not None, f"the premises of {name} are contradictory"
    return {
        label: _example([*world.premises, z3.Not(claim)])
        for label, claim in claims.items()
        if only in (None, label)
    }


def refutes(name, claim, old, new):
    return prove(source.load("intervals", old, new), name, claim)[claim] is not None


def _example(conditions):
    solver = z3.Solver()
    solver.add(conditions)
    answer = solver.check()
    assert answer != z3.unknown, solver.reason_unknown()
    return str(solver.model()) if answer == z3.sat else None


def main():
    module, proved, failed = source.load("intervals"), 0, 0
    for name in [*THEOREMS, "control"]:
        start = time.process_time()
        results = prove(module, name) if name in THEOREMS else control.prove(module)
        print(f"{name:24} {time.process_time() - start:5.1f} s  {', '.join(results)}")
        for label, example in results.items():
            proved += example is None
            failed += example is not None
            if example is not None:
                print(f"  FALSE: {label}: {example}")
    caught = sum(refutes(*planted) for planted in PLANTED)
    print(f"z3 {z3.get_version_string()}: {proved} claims proved, {failed} false")
    print(f"{caught} of {len(PLANTED)} planted faults refuted")
    return int(not transfer.run() or failed > 0 or caught < len(PLANTED))


if __name__ == "__main__":
    sys.exit(main())
