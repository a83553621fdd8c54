"""Runs every allowed form on this CPU, as the oracle: python -m tests.assurance.cpu.oracle"""

import argparse
import random
import sys
from itertools import chain, islice
from pathlib import Path
from unittest import mock

from occlum_verify.disasm import accesses
from occlum_verify.disasm.layout import read_layout
from occlum_verify.disasm.policy import GS_1, GS_2, MPX_1
from occlum_verify.disasm.program import Program
from occlum_verify.disasm.registers import NONE
from occlum_verify.disasm.table import ShapeTable
from occlum_verify.rangeanalysis import effects
from occlum_verify.rangeanalysis.transfer import Machine
from tests.assurance.cpu import native
from tests.assurance.cpu.cases import Cases
from tests.assurance.cpu.checks import Trial
from tests.assurance.decoders import sweep
from tests.assurance.decoders.encodings import PREFIXES, TAIL, allowed, forms
from tests.assurance.decoders.tally import Tally
from tests.support import elf

RUNS_PER_ENCODING = 4
_POLICIES = {"mpx": MPX_1, "gs": GS_1, "gs2": GS_2}

# Each is a mistake that a verifier could make: where it shows, as what, and how it is planted.
PLANTED = {
    "bsf zero-extends": ("bsf", "abstract value", lambda: _yielding("bsf")),
    "a masked move proves": ("vmaskmovps", "access proves", lambda: _emptied("_MAY_SKIP")),
    "push writes at %rsp": ("push", "memory touched", lambda: _emptied("_PUSHES")),
    "scas keeps %rdi": (
        "scasb",
        "register written",
        lambda: mock.patch.object(accesses, "string_pointers", lambda _: 0),
    ),
    "any move copies control": (
        "mov",
        "abstract value",
        lambda: mock.patch.object(accesses, "passes_control", _any_move),
    ),
}


def _any_move(instruction):
    pair = [operand.register for operand in instruction.operands[1::-1]]
    return pair if instruction.mnemonic == "mov" and max(pair) < 16 else (NONE, NONE)


def _yielding(mnemonic):
    return mock.patch.dict(effects._YIELDING, {mnemonic: (4,)})


def _emptied(name):
    return mock.patch.object(accesses, name, frozenset())


class Oracle:
    def __init__(self, cpu, seed):
        self.cpu, self.rng, self.tally = cpu, random.Random(seed), Tally()
        self.cases = Cases(self.rng)
        self.completed, self.known_to_cpu = set(), set()  # of forms, by their first example

    def run(self, chosen, rounds):
        """A round tries one encoding of each form, and more of those that the analysis models."""
        weighted = [form for form in chosen for _ in range(_weight(form))]
        return self._run((form, self._encodings(form)) for form in weighted * rounds)

    def run_addressing(self, share):
        """Every ModRM and SIB byte, in a value and in an access."""
        starts = sweep.addressing(self.rng, share, ("lea", "mov"))
        return self._run((None, [start]) for start in starts)

    def run_control(self, rounds):
        """`ret`, which no form has, and what else may use the control area."""
        starts = [bytes.fromhex(text) for text in ("c3", "e8", "ffd0", "488b0424", "488b4300")]
        return self._run((None, [start]) for start in starts * rounds)

    def _run(self, pending):
        while batch := list(islice(pending, native.BATCH // RUNS_PER_ENCODING)):
            self._run_batch(batch)
        return self.tally

    def _encodings(self, form):
        rng = self.rng
        for _ in range(20):
            noise = bytes(rng.choices(PREFIXES, k=rng.randint(1, 3)))
            prefixes = rng.choice((b"",) * 6 + (noise, noise, b"\x65\x67", b"\x65", b"\x64"))
            encoding = form.instance(rng, prefixes)
            if prefixes in (b"\x64", b"\x65") and encoding.modrm < 0xC0:  # with no register
                encoding = encoding._replace(modrm=encoding.modrm & 0x38 | 4, sib=0x25)
            yield bytes(encoding)

    def _first_allowed(self, starts, tables):
        for start in starts:
            for profile in self.rng.sample(sorted(tables), len(tables)):
                shape = tables[profile].lookup(start + bytes(TAIL), 0)
                if shape is not None and shape.breach is None:
                    return shape, profile
        return None

    def _run_batch(self, batch):
        tables = {profile: ShapeTable(policy) for profile, policy in _POLICIES.items()}
        plans, inputs = [], []
        for form, starts in batch:
            if found := self._first_allowed(starts, tables):
                self.tally.counts["encodings"] += 1
                for _ in range(RUNS_PER_ENCODING):
                    plans.append((form, *found))
                    inputs.append(self.cases.make(*found, native.CODE + native.SLOT * len(inputs)))
        code = b"".join(given.code.ljust(native.SLOT, b"\xcc") for given in inputs)
        machines = {profile: _machine(code, table, profile) for profile, table in tables.items()}
        results = self.cpu.run(inputs)
        for (form, shape, profile), given, result in zip(plans, inputs, results, strict=True):
            self._judge(form, Trial(shape, profile, given, result), machines[profile], profile)

    def _judge(self, form, trial, machine, profile):
        counts, given, result = self.tally.counts, trial.given, trial.result
        counts["runs"] += 1
        counts["runs that completed"] += trial.completed
        counts["runs that had to fault for an access to prove anything"] += trial.had_to_fault()
        if form and form.mnemonic == trial.shape.instruction.mnemonic:
            if trial.completed:
                self.completed.add(form.examples[0])
            if result.trap != native.INVALID_OPCODE:
                self.known_to_cpu.add(form.examples[0])
        for topic, detail in chain(
            trial.check_control(),
            trial.check_registers(),
            trial.check_memory(),
            trial.check_analysis(machine, self.rng, counts),
        ):
            before, after = (" ".join(f"{r:x}" for r in s.registers) for s in (given, result))
            state = f"{profile}, flags {given.flags:x}, x87 {given.fpu[:5].hex()}"
            outcome = f"trap {result.trap}\n    before {before}\n    after  {after}"
            self.tally.disagree(given.code, topic, f"{detail}; {state}, {outcome}")


def _weight(form):
    instruction = allowed(bytes(form.examples[0]) + bytes(TAIL))
    if effects.yields_value(instruction):
        return 60 if form.mnemonic == "lea" else 8
    special = instruction.category == "STRINGOP" or "X87" in form.isa_set or "mask" in form.mnemonic
    return 3 if special and "memory" in form.kinds else 1


def _machine(code, table, profile):
    data = {"data_address": native.DATA - native.WINDOW, "data_size": native.PAGE}
    layout = read_layout(elf.wrap(elf.LABEL + elf.UD2, profile, **data))
    return Machine(Program(code, native.CODE - native.WINDOW, table), layout)


def topics_found(cpu, mnemonic, seed=1):
    """What the oracle finds in about 1,500 runs of one mnemonic."""
    chosen = [form for form in forms() if form.mnemonic == mnemonic]
    rounds = 1 + 1500 // RUNS_PER_ENCODING // sum(map(_weight, chosen))
    return Oracle(cpu, seed).run(chosen, rounds).topics()


def catches(cpu, name):
    mnemonic, topic, plant = PLANTED[name]
    with plant(), mock.patch.dict(effects.FORMS):
        return topic in topics_found(cpu, mnemonic)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=50)
    options = parser.parse_args()
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    print(*(line for line in lines if line.startswith(("cpu family", "model"))), sep="\n")
    with native.Cpu() as cpu:
        oracle = Oracle(cpu, options.seed)
        oracle.run_addressing(1)
        oracle.run_control(50 * options.rounds)
        tally = oracle.run(forms(), options.rounds)
        caught = [name for name in PLANTED if catches(cpu, name)]
    never = [form for form in forms() if form.examples[0] not in oracle.completed]
    tally.counts["forms"] = len(forms())
    tally.counts["forms that completed"] = len(oracle.completed)
    print("forms that never completed:", *sorted({f.mnemonic for f in never}))
    print(f"{len(caught)} of {len(PLANTED)} planted faults caught:", "; ".join(caught))
    return tally.report() or int(len(caught) < len(PLANTED))


if __name__ == "__main__":
    sys.exit(main())
