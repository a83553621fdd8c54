"""Keeps the window's base out of every value that the program can see.

Needs: no `push` or `pop`, and nothing more that takes an address from %rip or %rsp.
Gives: an address taken from %rip, the GOT or the stack pointer is cut to 32 bits. Unless it writes
%rsp, an instruction uses %rsp only as the base of an access or of a 32-bit `lea`, and then has no
operand such as %ah, which could not be encoded beside %r15.
"""

from occlum_verify.toolchain._analysis.liveness import NEEDS_REX, with_scratch
from occlum_verify.toolchain._ir.insn import RETURN, Insn, make
from occlum_verify.toolchain._ir.isa import RIP, SP
from occlum_verify.toolchain._ir.operands import BY_WIDTH, R32, R64, Memory, Register, relative
from occlum_verify.toolchain._ir.unit import Block, Program

# A sum that leaves the window, as a loop's biased pointer may, must not wrap at 32 bits. Nothing
# lies within these distances of the window's ends.
_NEAR = range(-0x10000, 0x1000)


def run(program: Program) -> None:
    for unit in program.units:
        unit.replace(_takes_address, _cut_address)
        unit.replace(_reads_stack_pointer, _cut_stack_pointer)


def _result(insn: Insn) -> int | None:
    """The 64-bit register that a `mov` or `lea` sets."""
    last = insn.operands[-1] if insn.op in ("mov", "lea") and insn.operands else None
    return last.number if isinstance(last, Register) and last.width == 64 else None


def _takes_address(insn: Insn) -> bool:
    """ld turns a load from the GOT into a `lea` of the same width."""
    memory = insn.memory
    if not memory or memory.base != RIP or _result(insn) in (None, SP):
        return False
    return insn.op == "lea" or memory.displacement.relocation.upper() == "GOTPCREL"


def _cut_address(block: Block, position: int) -> list[Insn]:
    insn = block.body[position]
    assert insn.memory
    result, address = insn.result, insn.memory.displacement
    size = block.function.unit.data_sizes.get(address.term, 0)
    if address.addend in _NEAR or 0 <= address.addend <= size or insn.op != "lea":
        return [make(insn.op, insn.memory, R32[result])]
    rest = Memory(result, address.addend)
    return [make("lea", relative(address.term), R32[result]), make("lea", rest, R64[result])]


def _named(insn: Insn) -> list[Register]:
    return [each for each in insn.operands if isinstance(each, Register) and each.number == SP]


def _reads_stack_pointer(insn: Insn) -> bool:
    if not insn.reads & 1 << SP or insn.writes & 1 << SP or insn.kind == RETURN:
        return False
    return bool(_named(insn)) or insn.op == "lea" or insn.has_high_byte


def _cut_stack_pointer(block: Block, position: int) -> list[Insn]:
    insn = block.body[position]
    memory, result = insn.memory, _result(insn)

    def through(scratch: int) -> list[Insn]:
        new = insn
        for each in _named(insn):
            new = new.with_operand(each, BY_WIDTH[each.width][scratch])
        if memory and memory.base == SP and (insn.op == "lea" or insn.has_high_byte):
            moved = Memory(scratch, memory.displacement, memory.index, memory.scale)
            new = new.with_operand(memory, moved)
        return [make("lea", Memory(SP), R32[scratch]), new]

    if result is not None and not memory:
        return [make("lea", Memory(SP), R32[result])]
    if result is not None and memory and insn.op == "lea":
        if memory.index is None and memory.offset is not None and memory.offset in _NEAR:
            return [make("lea", memory, R32[result])]
        if memory.index != result:
            return through(result)
    avoid = insn.reads | insn.writes | (NEEDS_REX if insn.has_high_byte else 0)
    return with_scratch(block, position, avoid, through)
