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
        "intervals.within(near, -STACK_SLACK, STACK_SLACK)",
        "True",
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

# These are hunted under policy 2, and those above under policy 1.
SPLIT_FAULTS = {
    "control-load-teaches-near": (
        "rangeanalysis.transfer",
        "if access.proves and not self._exempt(shape, at):",
        "if access.proves:",
    ),
    "call-teaches-near": (
        "rangeanalysis.transfer",
        "        if control:\n",
        "        if shape.makes_return_site:\n"
        "            self.state.learn(state.near_key(RSP), (0, 0))\n"
        "        if control:\n",
    ),
    "control-load-at-any-displacement": (
        "rangeanalysis.transfer",
        "return shape.displacement(self._program.code, at) == 0",
        "return True",
    ),
    "control-load-with-an-index": ("disasm.accesses", "< RIP and operand.index == NONE", "< RIP"),
    "store-through-control": (
        "disasm.accesses",
        "head[1] == 0x8B:\n        operand = instruction.operands[1]",
        "head[1] in (0x89, 0x8B):\n        operand = instruction.operands[head[1] == 0x8B]",
    ),
    "arithmetic-keeps-control": (
        "disasm.accesses",
        '    if name == "mov" and',
        '    if name in ("add", "sub") and operands[0].register < RIP:\n'
        "        return operands[0].register, operands[0].register\n"
        '    if name == "mov" and',
    ),
    "short-move-copies-control": ("disasm.accesses", " and instruction.operand_width == 64", ""),
    "unaligned-guard": ("disasm.guards", "(code, at) != -8", "(code, at) not in (-8, -4, -2, -1)"),
    "wide-guard": (
        "disasm.shapes",
        '(GS_2, "and", 32, "immediate"): "align",',
        '(GS_2, "and", 32, "immediate"): "align", (GS_2, "and", 64, "immediate"): "align",',
    ),
    "add-alone-makes-control": (
        "rangeanalysis.transfer",
        "self._program.in_guard(at) and shape.displacement(code, at) == CONTROL_SLOT",
        "shape.displacement(code, at) == CONTROL_SLOT",
    ),
    "join-keeps-control": (
        "rangeanalysis.fixpoint",
        "if not intervals.within(fact, old[0], old[1]):",
        "if key != state.control_key(key & 31) and not intervals.within(fact, old[0], old[1]):",
    ),
    "return-site-keeps-facts": (
        "rangeanalysis.fixpoint",
        "        if self._program.is_root(start):\n",
        "        if self._program.is_root(start) and not self._program.is_label(start):\n"
        "            return\n"
        "        if self._program.is_root(start):\n",
    ),
    "return-site-not-walked": ("disasm.program", "if shape.makes_return_site:", "if False:"),
    "edge-into-a-return-site-unchecked": (
        "rangeanalysis.fixpoint",
        "if self._program.is_root(target):\n            return True",
        "if self._program.is_root(target):\n            return self._program.is_label(target)",
    ),
    "ret-unchecked": ("disasm.shapes", 'mnemonic in ("call", "ret")', 'mnemonic == "call"'),
    "call-unchecked": ("disasm.shapes", 'mnemonic in ("call", "ret")', 'mnemonic == "ret"'),
    "ret-with-a-count": ("disasm.screen", 'head == b"\\xc3"', 'head in (b"\\xc3", b"\\xc2")'),
    "control-unchecked-at-labels": (
        "rangeanalysis.transfer",
        "if self._split and not self.state.is_control(RSP):",
        "if False:",
    ),
    "quick-skips-a-write-of-r15": (
        "disasm.shapes",
        "stacks = 1 << RSP | 1 << policy.stack",
        "stacks = 1 << RSP",
    ),
    "quick-skips-into-the-next-block": ("disasm.program", "if self.starts_block(at):", "if False:"),
    "quick-edge-unchecked": ("rangeanalysis.fixpoint", "self._fail(start, skipped, unfit)", "pass"),
    "quick-call-unchecked": (
        "rangeanalysis.fixpoint",
        "unfit = machine.label_breach()\n                machine.enter_label()",
        "unfit = None\n                machine.enter_label()",
    ),
    "quick-keeps-other-registers": (
        "rangeanalysis.fixpoint",
        "self._state.forget(self._others)",
        "pass",
    ),
    "data-stack-unchecked-at-labels": FAULTS["stack-unchecked-at-labels"],
}

# And these with a vault.
_VAULT_MOVE = '"vault move", first.register, NONE, 0)'
VAULT_FAULTS = {
    "vault-move-teaches-near": (
        "rangeanalysis.transfer",
        "if access.proves and not self._exempt(shape, at):",
        'if access.proves and (shape.role == "vault move" or not self._exempt(shape, at)):',
    ),
    "vault-move-needs-no-guard": (
        "rangeanalysis.transfer",
        "return self._program.in_guard(at) and shape.role in",
        "return shape.role in",
    ),
    "vault-move-at-any-displacement": (
        "disasm.guards",
        _VAULT_MOVE,
        '"vault move", first.register, NONE, (s := table.lookup(code, at)) and s.displacement(code, at))',  # noqa: E501
    ),
    "vault-move-through-any-register": (
        "disasm.guards",
        _VAULT_MOVE,
        '"vault move", (s := table.lookup(code, at)) and s.register, NONE, 0)',
    ),
    "vault-move-with-an-index": ("disasm.shapes", "if access.index == NONE:", "if True:"),
    "vault-move-is-any-instruction": (
        "disasm.shapes",
        'policy.vault and name == "mov" and self.accesses',
        'policy.vault and name in ("mov", "cmp", "fnsave", "movups") and self.accesses',
    ),
    "vault-guard-adds-the-control-base": ("disasm.guards", "NONE, VAULT_SLOT)", "NONE, 0x10008)"),
}
FAULTS |= SPLIT_FAULTS | VAULT_FAULTS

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
    profiles = ("gs2",) if name in SPLIT_FAULTS else ("mpx", "gs")
    profiles = ("vault",) if name in VAULT_FAULTS else profiles
    tally = campaign.run(executable, count, seed, profiles, most_escapes=1)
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
            print(f"{name:36}{tried:8,} candidates  {escape or 'NOT CAUGHT'}", flush=True)
    print(f"caught {caught} of {len(names)} planted faults")
    return int(caught < len(names))


if __name__ == "__main__":
    raise SystemExit(main())
