"""Makes `cpuid` and `xgetbv` deny the extensions that the policy leaves out.

Their instructions have become traps, so a program that chooses its code at run time must not choose
those. Each mask keeps what is known to be usable, and so hides what later CPUs will add.

Needs: `Block.bias`, since it steps the stack without saying so.
Gives: nothing that another pass relies on.
"""

from occlum_verify.toolchain._analysis.spilling import with_room
from occlum_verify.toolchain._ir.insn import Insn, make
from occlum_verify.toolchain._ir.isa import AX, BX, CX, DX
from occlum_verify.toolchain._ir.operands import R32, R64, Immediate
from occlum_verify.toolchain._ir.unit import Block, Program


def _bits(*numbers: int) -> int:
    return sum(1 << number for number in numbers)


_STATE = _bits(0, 1, 2)  # x87, SSE and AVX

# By leaf, the bits that stay. XSAVE does although `xsave` traps: programs test it before using AVX.
_KEPT = {
    (1, CX): ~_bits(3, 5, 6),  # all but monitor, VMX and SMX
    (0x80000001, CX): _bits(0, 1, 5, 7, 8, 22),  # lahf, lzcnt, prefetchw, and facts about cores
    (0x80000001, DX): ~_bits(27, 30, 31),  # all but rdtscp and 3DNow!
    (0x80000008, BX): 0,  # clzero, rdpru and their like
    (0xC0000001, DX): 0,  # PadLock
}
# For the leaves that have parts: what stays of part 0. In other parts that register is cleared.
_KEPT_OF_FIRST = {
    (7, AX): ~0,  # the number of parts
    (7, BX): _bits(3, 5, 8, 9, 18, 19, 29),  # BMI1, AVX2, BMI2, fast strings, rdseed, ADX, SHA
    (7, CX): 0,
    (7, DX): _bits(4, 15),  # fast short strings, and cores of two kinds
    (0xD, AX): _STATE,  # part 1 has the later forms of xsave
}


def run(program: Program) -> None:
    for unit in program.units:
        if not unit.in_libc:  # which asks only for what the policy has
            unit.replace(lambda insn: insn.op in ("cpuid", "xgetbv"), _masked)


def _masked(block: Block, position: int) -> list[Insn]:
    insn = block.body[position]

    def xgetbv(first: int, second: int, step: int) -> list[Insn]:
        return [insn, make("and", Immediate(_STATE), R32[AX]), make("mov", Immediate(0), R32[DX])]

    def cpuid(asked: int, value: int, step: int) -> list[Insn]:
        """`asked` gets the leaf in its low half, and the part in its high half."""
        code = [make("mov", R32[CX], R32[asked]), make("shl", Immediate(32), R64[asked])]
        code += [make("mov", R32[AX], R32[value]), make("or", R64[value], R64[asked]), insn]
        for (leaf, register), kept in (_KEPT | _KEPT_OF_FIRST).items():
            code += _only(kept, register, value, make("cmp", Immediate(leaf), R32[asked]))
        # Now the low half is the leaf if the part is not 0, and otherwise is 0.
        code += [make("mov", R64[asked], R64[value]), make("shr", Immediate(32), R64[value])]
        code += [make("cmove", R32[value], R32[asked])]
        for (leaf, register), kept in _KEPT_OF_FIRST.items():
            if kept:
                code += _only(0, register, value, make("cmp", Immediate(leaf), R32[asked]))
        return code

    return with_room(block, position, 0, cpuid if insn.op == "cpuid" else xgetbv)


def _only(kept: int, register: int, scratch: int, comparison: Insn) -> list[Insn]:
    """Masks the register if the comparison finds its operands equal."""
    masked = [make("mov", R32[register], R32[scratch]), make("and", Immediate(kept), R32[scratch])]
    masked = masked if kept else [make("mov", Immediate(0), R32[scratch])]
    return [] if kept == ~0 else [*masked, comparison, make("cmove", R32[scratch], R32[register])]
