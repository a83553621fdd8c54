"""Keeps `bt` and its like within their operand: an offset in a register can reach far past it.

Needs: no such test is through %fs.
Gives: the part of the offset that reaches past the operand has moved into the address.
"""

from occlum_verify.toolchain._analysis.liveness import borrow_beside, live
from occlum_verify.toolchain._ir.insn import Insn, Unsupported, build, make
from occlum_verify.toolchain._ir.isa import OTHER_FLAGS
from occlum_verify.toolchain._ir.operands import BY_WIDTH, R32, R64, Immediate, Memory, Register
from occlum_verify.toolchain._ir.unit import Block, Program


def run(program: Program) -> None:
    for unit in program.units:
        unit.replace(lambda insn: insn.memory and insn.is_bit_string, _within_operand)


def _within_operand(block: Block, position: int) -> list[Insn]:
    insn = block.body[position]
    offset = insn.operands[0]
    assert insn.memory and isinstance(offset, Register)
    if live(block, position + 1, OTHER_FLAGS):
        raise Unsupported(f"only the carry flag survives {insn.op} on memory in the sandbox")
    width = offset.width
    (address, bit), before, after = borrow_beside(block, position, 2)
    widen = make({16: "movswq", 32: "movslq"}.get(width, "mov"), offset, R64[bit])
    return [
        *before,
        make("lea", insn.memory, R64[address]),
        widen,
        make("sar", Immediate(width.bit_length() - 1), R64[bit]),
        make("lea", Memory(address, 0, bit, width // 8), R64[address]),
        widen,
        make("and", Immediate(width - 1), R32[bit]),
        build(insn.op, (BY_WIDTH[width][bit], Memory(address)), insn.prefixes),
        *after,
    ]
