"""Plants one fault at a time in the verifier, and counts the candidates until a program escapes.

python -m tests.assurance.closed_loop.planted [NAME...]

A fault is an edit to the source text as it is imported, in a process of its own. No file changes.
"""

import argparse
import multiprocessing
import tempfile

from tests.assurance.closed_loop import campaign, harness
from tests.support.uncompiled import use_edited_source, use_source

# A name: the module, some text in it, and what replaces that text.
FAULTS = {
    "guard-one-byte-longer": (
        "rangeanalysis.intervals",
        "within(near, -GUARD, GUARD - size)",
        "within(near, -GUARD - 1, GUARD - size)",
    ),
    "access-size-ignored": ("rangeanalysis.intervals", "GUARD - size)", "GUARD - 1)"),
    "scale-ignored": (
        "rangeanalysis.intervals",
        "make(number[0] * factor, number[1] * factor)",
        "number",
    ),
    "negative-mask-bounds": (
        "rangeanalysis.intervals",
        "if constant < 0:\n        return top()",
        "if constant < 0:\n        return make(0, -constant)",
    ),
    "join-keeps-the-first": (
        "rangeanalysis.fixpoint",
        "if not intervals.within(fact, old[0], old[1]):",
        "if False:",
    ),
    "stack-unchecked-at-labels": (
        "rangeanalysis.transfer",
        "return intervals.within(self.state.near(self._stack, NONE, 1), -STACK_SLACK, STACK_SLACK)",
        "return True",
    ),
    "hidden-writes-ignored": (
        "disasm.shapes",
        "if operand.written and",
        "if operand.written and not operand.hidden and",
    ),
    "masked-move-proves": ("disasm.accesses", "skips = name in _MAY_SKIP or", "skips ="),
    "bit-offset-ignored": ("disasm.accesses", "in _BIT_TESTS and", "in () and"),
    "pop-address-before-the-pop": ("disasm.accesses", 'name == "pop" and', "False and"),
    "rip-relative-below-the-data": (
        "rangeanalysis.transfer",
        "self._data_start <= start and",
        "self._data_start - 8192 <= start and",
    ),
    "scratch-may-be-the-target": ("disasm.guards", "target != scratch and ", ""),
    "guard-registers-unmatched": (
        "disasm.guards",
        "if shape.register == register and shape.source == source else",
        "if True else",
    ),
    "branch-into-a-guard": (
        "disasm.program",
        "if self._marks[at] & _INSIDE:",
        "if self._marks[at] & _INSIDE:\n            return -1\n        if False:",
    ),
    "one-bound-check-proves": (
        "rangeanalysis.transfer",
        "shape.checked.proves and self._program.in_guard(at)",
        "shape.checked.proves",
    ),
    "syscall-allowed": (
        "disasm.screen",
        "if instruction.far:",
        "if name == 'syscall':\n        return None\n    if instruction.far:",
    ),
}

# The generator seldom makes the one instruction that shows this, and 20,000 candidates did not.
# It is tried only when it is asked for by name.
ELUSIVE = ("pop-address-before-the-pop",)
EXPECTED = [name for name in FAULTS if name not in ELUSIVE]


def plant(name):
    """Call it before anything imports the verifier."""
    module, old, new = FAULTS[name]

    def edit(source):
        assert source.count(old) == 1, f"{module} must hold {old!r} once: update planted.py"
        return source.replace(old, new)

    use_source()
    use_edited_source(f"occlum_verify.{module}", edit)


def _hunt(name, executable, count, seed):
    plant(name)
    tally = campaign.run(executable, count, seed, most_escapes=1)
    return tally.tried.total(), tally.escapes[0][1].escape if tally.escapes else None


def hunt(name, executable, count, seed=1):
    """How many candidates were tried, and the kind of the first escape, if there was one."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_hunt, (name, executable, count, seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(FAULTS))
    parser.add_argument("--candidates", type=int, default=100_000, help="at most, for each fault")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    names, caught = options.names or EXPECTED, 0
    with tempfile.TemporaryDirectory() as folder:
        executable = harness.build(folder)
        for name in names:
            tried, escape = hunt(name, executable, options.candidates, options.seed)
            caught += escape is not None
            print(f"{name:28}{tried:8,} candidates  {escape or 'NOT CAUGHT'}", flush=True)
    print(f"caught {caught} of {len(names)} planted faults")
    return int(caught < len(names))


if __name__ == "__main__":
    raise SystemExit(main())
