"""Takes out of instructions the constants that the policy does not allow there.

Needs: no operand with %fs holds the label's magic.
Gives: no instruction holds the magic or completes it. No access is to an absolute address, or by
%rip to a place outside its symbol. Such constants are loaded from a pool at the end of the file.
"""

from occlum_verify.toolchain._analysis.liveness import borrow_beside
from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._ir.directives import Directive, Label
from occlum_verify.toolchain._ir.guards import may_hold_magic
from occlum_verify.toolchain._ir.insn import Insn, Unsupported, make
from occlum_verify.toolchain._ir.isa import RIP
from occlum_verify.toolchain._ir.operands import (
    BY_WIDTH,
    R8,
    R64,
    Immediate,
    Memory,
    Register,
    relative,
)
from occlum_verify.toolchain._ir.unit import Block, Program, Unit

_UNKNOWN_SIZE = 1 << 16


def run(program: Program) -> None:
    for unit in program.units:
        pool = _Pool(unit)
        unit.replace(pool.wants, pool.replace, again=True)
        unit.replace(_may_end_magic, lambda block, at: [make("nop"), block.body[at]])
        if pool.names:
            unit.tail.append(Directive(".section", ".rodata.cst8", '"aM"', "@progbits", 8))
            unit.tail.append(Directive(".balign", 8))
            for value, name in pool.names.items():
                unit.tail += [Label(name), Directive(".quad", value)]


def _may_end_magic(insn: Insn) -> bool:
    """On memory, `sbb` can begin with 1b, and `test` with 84 1b. This errs towards yes."""
    memory = insn.memory
    if not memory or insn.op not in ("sbb", "test"):
        return False
    is_offset = memory.base == RIP and memory.displacement.source not in ("", *insn.symbols)
    return insn.op == "sbb" or R8[isa.BX] in insn.operands or bool(memory.segment) or is_offset


def _magic_immediate(insn: Insn) -> Immediate | None:
    for operand in insn.operands:
        if isinstance(operand, Immediate) and may_hold_magic(operand.expression.value):
            return operand
    return None


class _Pool:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self.names: dict[int, str] = {}

    def wants(self, insn: Insn) -> bool:
        return self._has_bad_address(insn) or _magic_immediate(insn) is not None

    def replace(self, block: Block, position: int) -> list[Insn]:
        if self._has_bad_address(block.body[position]):
            return self._address_in_register(block, position)
        return self._immediate_from_memory(block, position)

    def _constant(self, value: int) -> Memory:
        return relative(self.names.setdefault(value, f".Lconstant{len(self.names)}"))

    def _has_bad_address(self, insn: Insn) -> bool:
        memory = insn.memory
        if not memory or memory.segment:
            return False
        if insn.size and memory.base == RIP:  # `array+N` may lie outside all data
            size = self._unit.data_sizes.get(memory.displacement.term) or _UNKNOWN_SIZE
            return not 0 <= memory.displacement.addend < size
        return (insn.size > 0 and memory.base is None) or may_hold_magic(memory.offset)

    def _address_in_register(self, block: Block, position: int) -> list[Insn]:
        insn = block.body[position]
        memory = insn.memory
        assert memory
        (base,), before, after = borrow_beside(block, position, 1)
        if memory.base == RIP:
            code = [make("lea", memory, R64[base])]
        elif memory.offset is None:
            raise Unsupported("an absolute address is not position-independent; use (%rip)")
        else:
            code = [make("mov", self._constant(memory.offset), R64[base])]
            if memory.base is not None:
                code.append(make("lea", Memory(memory.base, 0, base), R64[base]))
        access = insn.with_operand(memory, Memory(base, 0, memory.index, memory.scale))
        return [*before, *code, access, *after]

    def _immediate_from_memory(self, block: Block, position: int) -> list[Insn]:
        insn = block.body[position]
        immediate, last = _magic_immediate(insn), insn.operands[-1]
        assert immediate
        if last == immediate and insn.op != "push":
            raise Unsupported(f"{insn.mnemonic} cannot end with a constant")
        constant = self._constant(immediate.expression.addend)
        width = last.width if isinstance(last, Register) else 0
        if insn.op == "push" or (width and insn.op != "imul"):
            return [insn.with_operand(immediate, constant)]
        (number,), before, after = borrow_beside(block, position, 1)
        scratch = BY_WIDTH[width or isa.SUFFIX_WIDTH.get(insn.mnemonic[len(insn.op) :], 64)][number]
        if insn.op == "imul":
            use = [make("imul", insn.operands[1], scratch), make("mov", scratch, last)]
        else:
            use = [insn.with_operand(immediate, scratch)]
        return [*before, make("mov", constant, scratch), *use, *after]
