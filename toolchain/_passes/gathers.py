"""Does each AVX2 gather one element at a time. The policy forbids them, but AVX2 promises them.

Needs: `Block.bias`, since it steps the stack without saying so.
Gives: no gather. An element that is masked off is still not read.
"""

from occlum_verify.toolchain._analysis.spilling import with_room
from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._ir.insn import Insn, Unsupported, make
from occlum_verify.toolchain._ir.isa import SP
from occlum_verify.toolchain._ir.operands import (
    BY_WIDTH,
    R64,
    Immediate,
    Memory,
    Operand,
    Register,
    register,
)
from occlum_verify.toolchain._ir.unit import Block, Program

_RESULT, _MASK, _INDICES, _ROOM = 0, 32, 64, 96  # where the three vectors are put


def run(program: Program) -> None:
    for unit in program.units:
        unit.replace(lambda insn: insn.op in isa.GATHERS, _by_elements)


def _size(vector: Operand) -> int:
    size = {"xmm": 16, "ymm": 32}.get(vector.name[:3]) if isinstance(vector, Register) else None
    if not size:
        raise Unsupported("a gather's mask and destination must be vector registers")
    return size


def _low(vector: Operand) -> Register:
    assert isinstance(vector, Register)
    return register("x" + vector.name[1:])


def _by_elements(block: Block, position: int) -> list[Insn]:
    insn = block.body[position]
    mask, indices, memory, result = insn.operands
    assert isinstance(memory, Memory)
    kind = insn.op.partition("gather")[2]
    index_size, size = 4 if kind[0] == "d" else 8, 4 if kind[1:] in ("d", "ps") else 8
    count = min(min(_size(result), _size(mask)) // size, _size(indices) // index_size)

    def elements(address: int, own: int, step: int) -> list[Insn]:
        vectors = (result, _RESULT), (mask, _MASK), (indices, _INDICES)
        code = [make("vmovdqu", vector, Memory(SP, at)) for vector, at in vectors]
        start = memory.displacement.plus(step if memory.base == SP else 0)
        value = BY_WIDTH[8 * size][address]
        for place in range(count):
            slot = Memory(SP, _RESULT + place * size)
            index = Memory(SP, _INDICES + place * index_size)
            code += [
                make("movslq" if index_size == 4 else "mov", index, R64[address]),
                make("lea", Memory(memory.base, start, address, memory.scale), R64[address]),
                make("lea", slot, R64[own]),
                make("cmpb", Immediate(0), Memory(SP, _MASK + (place + 1) * size - 1)),
                make("cmovns", R64[own], R64[address]),
                make("mov", Memory(address), value),
                make("mov", value, slot),
            ]
        load = "vmovq" if count * size == 8 else "vmovdqu"
        code.append(make(load, Memory(SP, _RESULT), result if count * size == 32 else _low(result)))
        return [*code, make("vpxor", _low(mask), _low(mask), _low(mask))]

    return with_room(block, position, _ROOM, elements)
