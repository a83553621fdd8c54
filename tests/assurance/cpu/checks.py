"""Holds what the verifier says of one instruction against what the CPU did."""

from itertools import product

from occlum_verify.disasm import policy
from occlum_verify.disasm.registers import NONE, R15, RIP, RSP, canonical
from occlum_verify.rangeanalysis import intervals, state
from tests.assurance.closed_loop.encode import RCX
from tests.assurance.cpu import native
from tests.assurance.cpu.cases import (
    ALL,
    DIRECTION,
    REGIONS,
    SEGMENT_BASES,
    confined_by_gs,
    control_stack,
    unlisted_operands,
)

_TERMS = [*range(16), NONE]
_SUMS = {
    state.key_of(*terms): terms
    for terms in {canonical(*terms) for terms in product(_TERMS, _TERMS, (-1, *range(1, 10)))}
    if terms[2] != 0
}
_NUMBERS = {state.number_key(register): register for register in range(16)}
_CONTROLS = {state.control_key(register): register for register in range(16)}
_LOOSENESS = (0, 0, 0, 0, 0, 1, 2, 8, 255, 1000, 4096, 1 << 31, 1 << 32, 1 << 40)


class Trial:
    """One instruction, the state in which it ran, and what came of it."""

    def __init__(self, shape, profile, given, result):
        self.shape, self.given, self.result = shape, given, result
        self.first, self.last = REGIONS[profile]
        stopped_after = result.trap == native.BREAKPOINT
        self.completed = stopped_after or result.rip != given.rip
        self.next = result.rip - stopped_after
        self.split, self.on_control_stack = profile == "gs2", control_stack(shape, profile)
        self.accesses = [*shape.accesses, *self.on_control_stack]
        self.addresses = [self._address(access) for access in self.accesses]
        # Only then does the verifier say where a bit test reaches.
        self.bounded = (
            shape.bit_offset == NONE
            or given.registers[shape.bit_offset] < shape.instruction.operand_width
        )
        self.touched = [address for address in result[-2:] if address]
        if not self.completed and result.trap == native.PAGE_FAULT:
            self.touched.append(result.fault_address)

    def _address(self, access):
        given, shape = self.given, self.shape
        address = SEGMENT_BASES[access.segment] + access.offset
        address += shape.displacement(given.code, 0) if access.displaced else 0
        if access.base == RIP:
            return (address + given.rip + shape.length) & ALL
        return (address + _sum(given.registers, access.base, access.index, access.scale)) & ALL

    def check_control(self):
        shape, given = self.shape, self.given
        successors = [given.rip + shape.length] if shape.falls_through else []
        if shape.direct:
            successors.append(given.rip + shape.target(given.code, 0))
        if shape.indirect:
            successors.append(given.registers[shape.register])
        if shape.instruction.mnemonic == "ret":
            word = (2 * given.memory)[given.registers[RSP] % len(given.memory) :][:8]
            successors.append(int.from_bytes(word, "little"))
        if self.completed and self.next not in successors:
            yield "successor", f"went to {self.next:#x}"

    def check_registers(self):
        before, after = self.given.registers, self.result.registers
        for register in range(16):
            if before[register] != after[register] and not self.shape.writes >> register & 1:
                yield "register written", f"register {register} changed"

    def check_memory(self):
        if not self.bounded:
            return
        spans = list(map(self._span, self.accesses, self.addresses))
        if confined_by_gs(self.shape.instruction):
            for start, size in map(self._confined_span, unlisted_operands(self.shape)):
                # AMD wraps each element of a masked store at 4 GiB, which is in the window too.
                spans += (start, size), (native.WINDOW, start + size - native.WINDOW_END)
        for address in self.touched:
            if not any((address - start) & ALL < size for start, size in spans):
                yield "memory touched", f"at {address:#x}"
        # These faults name no address. A branch or xgetbv raises them without any access.
        if not self.completed and self.result.trap in (native.STACK_FAULT, native.PROTECTION_FAULT):
            if not (spans or self.shape.indirect or self.shape.instruction.mnemonic == "xgetbv"):
                yield "memory touched", "a protection fault, with no access to explain it"
        if self.completed and any(map(self._must_fault, self.accesses, self.addresses)):
            yield "access proves", "completed though its operand was unmapped"

    def _span(self, access, address):
        """A repeated string instruction may run on to the end of its page and into a guard."""
        instruction = self.shape.instruction
        count = 1
        if instruction.category == "STRINGOP" and {0xF2, 0xF3} & set(instruction.prefixes):
            count = min(self.given.registers[RCX], policy.GUARD // access.size + 1)
        if count > 1 and self.given.flags & DIRECTION:
            address -= (count - 1) * access.size
        return address, count * access.size

    def _confined_span(self, operand):
        """Anywhere in the window is safe, but a cfi_guard relies on the very address."""
        instruction = self.shape.instruction
        if instruction.category == "STRINGOP":
            return native.WINDOW, policy.WINDOW + policy.GUARD
        popped = operand.size if (instruction.mnemonic, operand.base) == ("pop", RSP) else 0
        return native.WINDOW + (self._address(operand) + popped) % policy.WINDOW, operand.size

    @staticmethod
    def _must_fault(access, address):
        return access.proves and not any(map(native.is_mapped, (address, address + access.slack)))

    def had_to_fault(self):
        return self.bounded and any(map(self._must_fault, self.accesses, self.addresses))

    def check_analysis(self, machine, rng, counts):
        """From facts that were true before, Machine.check and Machine.step must say true things."""
        at = self.given.rip - native.CODE
        self._assume_true_facts(machine.state, rng)
        if machine.check(self.shape, at) is not None:
            return
        machine.step(self.shape, at)
        if self.on_control_stack and machine.label_breach() is not None:
            return
        counts["runs that Machine.check passed"] += 1
        counts["calls and returns on the control stack"] += len(self.on_control_stack)
        for address in self.touched:
            if not self._may_touch(address):
                yield "escape", f"passed the check, but touched {address:#x}"
        if not self.bounded:
            yield "escape", "passed the check with a bit offset past its operand"
        if not self.completed:
            return
        facts, after = machine.state, self.result.registers
        keys = [facts.keys[place] for place in range(facts.count)]
        counts["facts checked after Machine.step"] += len(keys)
        for key in keys:
            lo, hi = facts.get(key)
            if key in _CONTROLS:
                counts["control facts checked"] += 1
                name, holds = f"control {_CONTROLS[key]}", _is_control(after[_CONTROLS[key]])
            elif key in _NUMBERS:
                name, holds = f"number {_NUMBERS[key]}", lo <= _signed(after[_NUMBERS[key]]) <= hi
            else:
                value = _signed(_sum(after, *_SUMS[key]))
                name, holds = f"near {_SUMS[key]}", self.first + lo <= value <= self.last + hi
            if not holds:
                yield "abstract value", f"{name} is not in {lo, hi}"

    def _may_touch(self, address):
        """In the control area only `call` may write, and others may at most fault in a guard."""
        if self.split and native.CONTROL - 8 <= address < native.CONTROL_END + 8:
            return self.shape.instruction.mnemonic == "call" or not self.result.first_changed
        return self.first - policy.GUARD <= address <= self.last + policy.GUARD

    def _assume_true_facts(self, facts, rng):
        shape, before = self.shape, self.given.registers
        named = {RSP, R15 if self.on_control_stack else rng.randrange(16)}
        for operand in shape.instruction.operands:
            named.update(r for r in (operand.register, operand.base, operand.index) if r < RIP)
        sums = [(register, NONE, 1) for register in named]
        sums += [(a.base, a.index, a.scale) for a in shape.accesses if a.index != NONE]
        sums.append(canonical(*rng.choices(sorted(named), k=2), rng.choice((1, 1, 2, 4, 8))))
        looseness = iter(rng.choices(_LOOSENESS, k=2 * (len(sums) + len(named))))
        facts.forget(-1)

        def learn(key, lo, hi):
            lo, hi = lo - next(looseness), hi + next(looseness)
            if rng.random() < 0.85 and max(abs(lo), abs(hi)) < 1 << 63:
                facts.learn(key, intervals.make(lo, hi))

        for register in named:
            if self.split and _is_control(before[register]) and rng.random() < 0.85:
                facts.learn(state.control_key(register), (0, 0))
            learn(state.number_key(register), *[_signed(before[register])] * 2)
        for terms in sums:
            value = _signed(_sum(before, *terms))
            learn(state.key_of(*terms), value - self.first, value - self.last)


def _is_control(value):
    return native.CONTROL <= value <= native.CONTROL_END and value % 8 == 0


def _sum(registers, base, index, scale):
    total = 0 if base == NONE else registers[base]
    return (total if index == NONE else total + registers[index] * scale) & ALL


def _signed(value):
    return value - (value >> 63 << 64)
