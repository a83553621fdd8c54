"""The theorem of the transfer function, for one instruction or one guard sequence.

Take any region, registers, memory, displacement and immediate, and any facts that are true of them.
If `Machine.check` passes, VEX touches only what the policy allows. If the instruction then
completes, every fact that `Machine.step` leaves is true. The policy's terms are written out here.
"""

from collections import defaultdict
from functools import cache
from itertools import accumulate

import z3
from iced_x86 import Mnemonic, OpKind, Register
from z3 import And, Implies, Not, Or

from occlum_verify.disasm.registers import NONE
from tests.assurance.proofs import abstract, lifting, semantics, symbolic
from tests.assurance.proofs.semantics import signed, unsigned
from tests.assurance.proofs.theorems import GUARD, INTEGERS, WINDOW, World, between

MPX, GS, GS2 = POLICIES = (1, "mpx"), (1, "gs"), (2, "gs")
RSP, R15, SLACK = 4, 15, 1024
_BOUND_CHECKS = {Mnemonic.BNDCL: "lower", Mnemonic.BNDCU: "upper"}


class Domain(World):
    """A domain under one policy, as the loader may lay it out, and a thread's registers in it."""

    def __init__(self, intervals, policy):
        super().__init__(intervals, INTEGERS)
        self.policy, self.split = policy, policy == GS2
        self.registers = [self.value(f"r{number}") for number in range(16)]
        self.segments = {semantics.FS: self.value("fs"), semantics.GS: self.value("gs")}
        self.place = code, start, end = tuple(map(self.value, ("code", "data", "data end")))
        bias = self.value("bias")
        self.code, self.control = bias + code, self.value("control area")
        self.assume(
            self.first >= GUARD, between(self.segments[semantics.FS], self.first, self.last)
        )
        self.assume(bias >= 0, code >= 0, code < start, start <= end, end < 1 << 31)
        self.assume(bias + start >= self.first, bias + end - 1 <= self.last)
        self.constants = []  # the words of the base page: an address and its contents
        if policy != MPX:
            self.assume(self.first % WINDOW == 0, self.last == self.first + WINDOW - 1)
            self.assume(self.segments[semantics.GS] == self.first)
            self.constants.append((self.first + 0x10000, self.first))
        if self.split:
            self.assume(self.control % WINDOW == 0, between(self.control, WINDOW, 1 << 56))
            self.assume(Or(self.control > self.first + WINDOW, self.control < self.first - WINDOW))
            self.constants.append((self.first + 0x10008, self.control))
        self.fact = cache(self._fact)

    def _fact(self, subject):
        """Any fact about the subject, and the premise that it is true before."""
        a = tuple(z3.Int(f"{subject} {end}") for end in ("lo", "hi"))
        return a, self.true_of(a, subject, self.registers)

    def true_of(self, a, subject, registers):
        kind, base, index, scale = subject
        value = z3.IntVal(0) if base == NONE else registers[base]
        value = value if index == NONE else value + registers[index] * scale
        if not any(value.eq(each) for each in self.registers):
            value = signed(value)
        if kind == "control":
            return And(self.well_formed(a, kind), Or(self.is_top(a), self.is_control(value)))
        return And(self.well_formed(a, kind), self.holds(a, value, kind))

    def is_control(self, value):
        return And(self.split, value % 8 == 0, between(value, self.control, self.control + WINDOW))

    def has_label_state(self, registers):
        stack = signed(registers[R15 if self.split else RSP])
        near = between(stack, self.first - SLACK, self.last + SLACK)
        return And(near, self.is_control(signed(registers[RSP]))) if self.split else near

    def near_region(self, touch):
        return between(touch.address, self.first - GUARD, self.last + GUARD + 1 - touch.size)

    def control_word(self, touch):
        """It is an aligned word of the control area, or the first one in either guard."""
        inside = between(touch.address, self.control - 8, self.control + WINDOW)
        return And(self.split, touch.size == 8, touch.address % 8 == 0, inside)

    def completes(self, touch):
        """An access faults if it touches a guard. The base page never changes."""
        areas = [(self.first, self.last), *[(self.control, self.control + WINDOW - 1)] * self.split]
        guards = [(lo - GUARD, lo - 1) for lo, _ in areas] + [
            (hi + 1, hi + GUARD) for _, hi in areas
        ]
        parts = [Or(touch.address > hi, touch.address + touch.size <= lo) for lo, hi in guards]
        if touch.loaded is not None and touch.size == 8:
            parts += [Implies(touch.address == at, touch.loaded == v) for at, v in self.constants]
        return Implies(touch.happens, And(parts))


class Step:
    """What VEX says of one instruction, and what the policy asks of that."""

    def __init__(self, domain, code, numbers, registers, name, keep_immediate=False):
        instruction, _ = lifting.decode(code)
        bound = _BOUND_CHECKS.get(instruction.mnemonic)
        statements = lifting.lift(_as_move(code, instruction) if bound else code, keep_immediate)
        run = semantics.Run(statements, numbers, registers, domain.segments, name)
        self.registers, self.lemmas, self.touches = run.registers, run.lemmas, run.touches
        self.checks_bound = bool(bound)
        self.completes = And([domain.completes(touch) for touch in run.touches])
        if bound:
            self._check_bound(domain, bound, instruction.op0_register - Register.BND0, registers)
        calls, returns = run.kind == "Ijk_Call", run.kind == "Ijk_Ret"
        self.to_a_root = instruction.is_jmp_near_indirect or instruction.is_call_near_indirect
        self.to_a_root |= returns or (calls and domain.split)
        allowed = []
        for touch in run.touches:
            if domain.split and calls:  # so each word there stays zero or a return site
                fine = And(domain.control_word(touch), unsigned(touch.stored - numbers.end) == 0)
            elif returns:
                fine = And(domain.control_word(touch), touch.loaded == run.target)
            elif domain.split and touch.loaded is not None and instruction.mnemonic == Mnemonic.MOV:
                fine = Or(domain.near_region(touch), domain.control_word(touch))
            else:
                fine = domain.near_region(touch)
            allowed.append(Implies(touch.happens, fine))
        self.confined = And(allowed)

    def _check_bound(self, domain, bound, bounds, registers):
        """Only `bnd0` is modelled. The move left the value in the register of that number."""
        value, self.registers = unsigned(self.registers[bounds]), registers
        if bounds == 0:
            self.completes = value >= domain.first if bound == "lower" else value <= domain.last


def _as_move(code, instruction):
    """VEX lifts a bound check as a NOP, so it is given a `lea` or `mov` of the same operand."""
    rex = code[1] if code[1] >> 4 == 4 else 0x40
    opcode = 0x8B if instruction.op1_kind == OpKind.REGISTER else 0x8D
    return bytes((rex | 8, opcode)) + code[code.index(b"\x0f\x1a") + 2 :]


class Prover:
    def __init__(self, sources):
        self._verifier = abstract.Verifier(sources)
        self._domains = {each: Domain(self._verifier.intervals, each) for each in POLICIES}
        self._answers = {}

    def prove(self, policy, codes, keep_immediate=False):
        """The claims that are false, each with an example; or None if the verifier rejects all.

        Raises lifting.Unlifted.
        """
        domain = self._domains[policy]
        shapes = [self._verifier.shape(code, policy, keep_immediate) for code in codes]
        if any(shape.breach for shape in shapes):
            return None
        premises, numbers, steps = self._execute(domain, codes, keep_immediate)

        def fact_before(subject):
            fact, premises[subject] = domain.fact(subject)
            return fact

        def analyse(path):
            given = policy, shapes, numbers, domain.place, fact_before
            return self._analyse(domain, *self._verifier.machine(path, *given), shapes, steps)

        failures, passes = defaultdict(list), []
        for path, (claims, passed) in symbolic.paths(analyse):
            for name, claim in [*claims, ("no overflow", And(path.obligations))]:
                failures[name].append(And(*path.conditions, Not(claim)))
            passes += [And(path.conditions)] * passed
        given = And(*domain.premises, *premises.values())
        if self._example(given, Or([each for some in failures.values() for each in some])):
            examples = {name: self._example(given, Or(some)) for name, some in failures.items()}
            return {name: example for name, example in examples.items() if example}
        runs = self._example(given, And(Or(passes), *(step.completes for step in steps)))
        return {} if runs else None

    def prove_entry(self, policy):
        """None if all that `enter_label` assumes follows from a label's state, else an example."""
        domain = self._domains[policy]

        def enter(path):
            machine, _ = self._verifier.machine(path, policy, [], [], domain.place, None)
            machine.enter_label()
            assert machine.state.forgotten == -1
            return And(list(self._new_facts(domain, machine.state, domain.registers)))

        [(_, claim)] = symbolic.paths(enter)
        return solve(And(*domain.premises, domain.has_label_state(domain.registers), Not(claim)))

    def _execute(self, domain, codes, keep_immediate):
        premises, numbers, steps, registers = {}, [], [], domain.registers
        for place, (code, end) in enumerate(zip(codes, accumulate(map(len, codes)), strict=True)):
            fields = lifting.own_numbers(code)
            for n, size in enumerate(lifting.field_sizes(code)[: 2 - keep_immediate]):
                if size:
                    fields[n] = z3.Int(f"{('displacement', 'immediate')[n]} {place}")
                    premises[place, n] = between(fields[n], -(256**size) // 2, 256**size // 2 - 1)
            numbers.append(lifting.Numbers(domain.code + end, *fields, len(code)))
            steps.append(Step(domain, code, numbers[-1], registers, f"v{place}", keep_immediate))
            premises[place] = And(steps[-1].lemmas)
            registers = steps[-1].registers
        return premises, numbers, steps

    def _analyse(self, domain, machine, guard_end, shapes, steps):
        """The claims along one path, and whether the verifier passed every instruction."""
        claims, completed, at = [], z3.BoolVal(True), 0
        if len(shapes) == 1 and shapes[0].quiet:
            claims.append(("may be skipped", self._harmless(domain, steps[0])))
        for shape, step in zip(shapes, steps, strict=True):
            if machine.check(shape, at) is not None:
                return claims, False
            machine.step(shape, at)
            if shape.needs_label_state and machine.label_breach() is not None:
                return claims, False
            exempt = domain.policy == MPX and at == 0 and guard_end and steps[-1].to_a_root
            claims.append(("confined", Implies(completed, True if exempt else step.confined)))
            completed = And(completed, step.completes)
            at += shape.length
            if not (step.checks_bound and at < guard_end):  # a pair of them counts as one
                after = self._afterwards(domain, machine.state, step)
                claims += [(name, Implies(completed, claim)) for name, claim in after]
        return claims, True

    def _harmless(self, domain, step):
        """The quick analysis neither checks a quiet instruction nor forgets a stack pointer."""
        stacks = (RSP, R15) if domain.split else (RSP,)
        kept = [unsigned(step.registers[n] - domain.registers[n]) == 0 for n in stacks]
        return And(step.confined, not step.to_a_root, *kept)

    def _afterwards(self, domain, state, step):
        """What the state did not forget is still true if its registers are unchanged."""
        for number, (old, new) in enumerate(zip(domain.registers, step.registers, strict=True)):
            if not state.forgotten >> number & 1 and not new.eq(old):
                yield "kept facts", unsigned(new - old) == 0
        yield "new facts", And(list(self._new_facts(domain, state, step.registers)))
        if step.to_a_root:
            yield "label's state", domain.has_label_state(step.registers)

    def _new_facts(self, domain, state, registers):
        """Nothing may be known of what is no register, such as the last operand."""
        for key, fact in state.learned.items():
            fact, subject = symbolic.unwrap(fact, INTEGERS), self._verifier.subjects.get(key)
            yield domain.true_of(fact, subject, registers) if subject else domain.is_top(fact)

    def _example(self, given, goal):
        """Like instructions ask the very same question, which z3 then gives the same number."""
        question = And(given, goal)
        if question.get_id() not in self._answers:
            self._answers[question.get_id()] = question, solve(question)
        return self._answers[question.get_id()][1]


def solve(question):
    """An example as text, or None. A stuck search is cheaper to start again than to finish."""
    for attempt in range(30):
        solver = z3.SimpleSolver()
        solver.set(rlimit=400_000 << attempt // 4, random_seed=attempt)
        solver.set("arith.solver", (6, 2)[attempt % 2])
        solver.add(question)
        if (answer := solver.check()) != z3.unknown:
            return " ".join(["with", *solver.model().sexpr().split()]) if answer == z3.sat else None
    raise AssertionError(f"z3 gave up: {solver.reason_unknown()}")
