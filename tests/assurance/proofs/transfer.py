"""Proves the transfer function against VEX: python -m tests.assurance.proofs.transfer [GROUP...]

soundness.py has the theorem, and subjects.py the groups of instructions.
"""

import argparse
import sys
from collections import Counter, defaultdict

from tests.assurance.proofs import lifting, source, subjects
from tests.assurance.proofs.soundness import GS, GS2, MPX, Prover

PROVED, FALSE, REJECTED, UNLIFTED = "proved", "FALSE", "never approved", "not lifted by VEX"
_TRANSFER, _EFFECTS = "rangeanalysis.transfer", "rangeanalysis.effects"
_GUARD = "control rax,eax"

# A name: the policy, an instruction, the claim that must fail, a module, its text, and other text.
PLANTED = {
    "a write is not forgotten": (
        GS, "xor %ebx,%eax", "kept facts", _TRANSFER, "self.state.forget(shape.writes)", "pass",
    ),
    "an assignment keeps the old facts": (
        GS, "add $8,%rax", "kept facts", _TRANSFER, "shape.writes | 1 << OPERAND", "1 << OPERAND",
    ),
    "the operand's fact is left behind": (
        GS, "add %gs:0x10000,%rax", "new facts", _TRANSFER, " | 1 << OPERAND", "",
    ),
    "a 32-bit result is not cut": (
        GS, "lea 8(%rax),%eax", "new facts", _TRANSFER,
        "number = intervals.truncate(number, effect.bits)", "pass",
    ),
    "a 32-bit move keeps near": (
        GS, "mov %ebx,%eax", "new facts", _TRANSFER, "elif not effect.masked:",
        "if not effect.masked:",
    ),
    "a mask keeps near": (
        GS, "and $8,%rax", "new facts", _TRANSFER, "elif not effect.masked:", "else:",
    ),
    "sub adds": (
        GS, "sub $8,%rax", "new facts", _TRANSFER, "effect.immediate_factor * immediate",
        "abs(effect.immediate_factor) * immediate",
    ),
    "the next word holds the base too": (
        GS, "mov %gs:0x10000,%rax", "new facts", _TRANSFER, "displacement == BASE_PAGE",
        "BASE_PAGE <= displacement <= BASE_PAGE + 8",
    ),
    "any operand at that displacement is the base": (
        GS, "mov 0x10000(%rbx),%rax", "new facts", _EFFECTS,
        " and not _may_load_base(instruction)", " and False",
    ),
    "an access teaches one byte too much": (
        MPX, "mov %al,8(%rbx)", "new facts", _TRANSFER, "access.slack, -offset)",
        "access.slack, -offset - 1)",
    ),
    "the data is one byte longer": (
        MPX, "lea data(%rip),%rax", "new facts", _TRANSFER, "size <= self._data_end",
        "size <= self._data_end + 1",
    ),
    "%gs reaches below the window": (
        GS, "mov %gs:8,%al", "confined", _TRANSFER, "if offset < 0:", "if offset < -4097:",
    ),
    "a stored form is off by one": (
        GS, "push %rax", "new facts", _EFFECTS, "    effect.bits, effect.masked,",
        "    effect.constant += 1\n    effect.bits, effect.masked,",
    ),
    "push writes at %rsp": (
        GS, "push %rax", "confined", "disasm.accesses", "-operand.size if", "0 if",
    ),
    "pop forms its address first": (
        GS, "pop 8(%rsp)", "confined", "disasm.accesses", 'name == "pop" and', "False and",
    ),
    "a masked move teaches": (
        GS, "vmaskmovps (%rax),%xmm0,%xmm1", "new facts", "disasm.accesses",
        "skips = name in _MAY_SKIP or", "skips =",
    ),
    "one bound check teaches": (
        MPX, "bndcl 8(%rax),%bnd0", "new facts", _TRANSFER,
        "shape.checked.proves and self._program.in_guard(at)", "shape.checked.proves",
    ),
    "the control load teaches near": (
        GS2, "mov (%rsp),%rax", "new facts", _TRANSFER,
        "if access.proves and not self._exempt(shape, at):", "if access.proves:",
    ),
    "the control load has any displacement": (
        GS2, "mov 8(%rsp),%rax", "confined", _TRANSFER,
        "return shape.displacement(self._program.code, at) == 0", "return True",
    ),
    "a 32-bit move copies control": (
        GS2, "mov %esp,%eax", "new facts", "disasm.accesses",
        " and instruction.operand_width == 64", "",
    ),
    "the guard need not align": (
        GS2, _GUARD, "new facts", "disasm.guards", "(code, at) != -8", "(code, at) > -4",
    ),
    "the add alone makes control": (
        GS2, "add %gs:0x10008,%rax", "new facts", _TRANSFER,
        "self._program.in_guard(at) and shape.displacement", "shape.displacement",
    ),
    "ret is unchecked": (
        GS2, "ret", "confined", "disasm.shapes", 'in ("call", "ret")', '== "call"',
    ),
    "call is unchecked": (
        GS2, "call trap", "confined", "disasm.shapes", 'in ("call", "ret")', '== "ret"',
    ),
    "a write of %r15 is quiet": (
        GS2, "inc %r15", "may be skipped", "disasm.shapes",
        "stacks = 1 << RSP | 1 << policy.stack", "stacks = 1 << RSP",
    ),
    "a label needs no data stack": (
        GS2, "ret", "label's state", _TRANSFER,
        "intervals.within(near, -STACK_SLACK, STACK_SLACK)", "True",
    ),
}  # fmt: skip


def refutes(name):
    policy, text, claim, *edit = PLANTED[name]
    return claim in Prover(source.Sources(edit)).prove(policy, subjects.assembled(text, policy))


def outcome(prover, subject, policy):
    """One of the four, and the false claims."""
    for codes in subject.choices:
        try:
            false = prover.prove(policy, codes, subject.keep_immediate)
        except lifting.Unlifted:
            continue
        where = f"{policy} {' '.join(code.hex() for code in codes)}"
        details = [f"{where}: {claim}: {example}" for claim, example in (false or {}).items()]
        return REJECTED if false is None else FALSE if false else PROVED, details
    return UNLIFTED, []


def prove(prover, chosen):
    """The names of the subjects by outcome, once for each policy, and the false claims."""
    names, false = defaultdict(list), []
    for subject in chosen:
        for policy in subject.policies:
            result, details = outcome(prover, subject, policy)
            names[result].append(subject.name)
            false += (f"{subject.name}: {each}" for each in details)
    return names, false


def run(groups=subjects.GROUPS, verbose=False):
    """Prints what was proved. Returns whether all is as it must be."""
    sound = not any(map(Prover(source.Sources()).prove_entry, (MPX, GS, GS2)))
    print("what a label assumes:", PROVED if sound else FALSE)
    for group in groups:
        chosen = subjects.GROUPS[group]()
        names, false = prove(Prover(source.Sources()), chosen)
        counts = ", ".join(f"{len(some):,} {result}" for result, some in sorted(names.items()))
        print(f"{group}: {len(chosen):,} subjects; with their policies, {counts}", flush=True)
        for result in (REJECTED, UNLIFTED) * verbose:
            print(f"  {result}:", dict(Counter(names[result])))
        for each in false:
            print(f"  FALSE: {each}")
        sound = sound and not false
    missed = [name for name in PLANTED if not refutes(name)]
    print(f"{len(PLANTED) - len(missed)} of {len(PLANTED)} faults planted in it refuted", *missed)
    return sound and not missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(subjects.GROUPS))
    parser.add_argument("--verbose", action="store_true", help="name what is not proved")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(subjects.GROUPS):
        parser.error(f"unknown group {unknown.pop()}")
    return int(not run(options.groups or subjects.GROUPS, options.verbose))


if __name__ == "__main__":
    sys.exit(main())
