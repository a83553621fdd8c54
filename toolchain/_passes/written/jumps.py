"""Lets hand-written code keep any register or flag across a computed jump within its file.

A guard needs the flags and a register. So the jump first compares its target with each label that
has a use for those, and goes there directly.

Needs: the checks of policy 2, which take such a jump as it was written.
Gives: in free-standing code the flags and %r11 are dead at an indirect jump.
"""

from occlum_verify.toolchain._analysis.liveness import RED_ZONE, live, move_stack
from occlum_verify.toolchain._ir.insn import INDIRECT_JUMP, Insn, make
from occlum_verify.toolchain._ir.isa import AX, CX, FLAGS, R10, R11, SP, mask
from occlum_verify.toolchain._ir.operands import R8, R32, R64, Immediate, Memory, relative
from occlum_verify.toolchain._ir.tokens import Blocks, jump
from occlum_verify.toolchain._ir.unit import Block, Function, Program
from occlum_verify.toolchain._target import MPX

_ROOM = RED_ZONE + 24
_SAVED_AX, _SAVED_CX, _SAVED_FLAGS = Memory(SP), Memory(SP, 8), Memory(SP, 16)


def run(program: Program) -> None:
    for unit in program.units:
        if unit.functions and not unit.functions[0].name and unit.functions[0].goto_targets:
            _divert(unit.functions[0], mask(R11) | (0 if program.target is MPX else FLAGS))


def _divert(function: Function, needed: int) -> None:
    jumps = [block for block in function.blocks if block.last.kind == INDIRECT_JUMP]
    uses = {
        target: live(target, 0, needed | mask(R10), arguments=False)
        for target in (function.goto_targets if jumps else ())
    }
    blocks, pads = Blocks(function.unit), dict[Block, Block]()
    for block in jumps:
        in_the_way = needed | (mask(R10) if block.last.operands[0] is R64[R11] else 0)
        if not any(used & in_the_way for used in uses.values()):
            continue
        block.body[-1:] = _save(block.last)
        last = blocks.add(block, [make("mov", R64[CX], R64[R11]), *_restore()])
        last.body.append(make("jmp", R64[R11]))
        last.table = [target for target, used in uses.items() if not used]
        for target in filter(uses.__getitem__, uses):
            if target not in pads:
                pads[target] = blocks.add(last, [*_restore(), jump("jmp", target)], "pad")
            compare = [make("lea", relative(target.name), R64[AX]), make("cmp", R64[AX], R64[CX])]
            block = blocks.add(block, [*compare, jump("je", pads[target])])
    if pads:
        blocks.finish()


def _save(insn: Insn) -> list[Insn]:
    """It leaves the target in %rcx."""
    target, memory = insn.operands[0], insn.memory
    if memory and memory.base == SP:
        target = Memory(SP, memory.displacement.plus(_ROOM), memory.index, memory.scale)
    return [
        move_stack(-_ROOM),
        make("mov", R64[AX], _SAVED_AX),
        make("mov", R64[CX], _SAVED_CX),
        make("mov", target, R64[CX]),
        make("lahf"),
        make("seto", R8[AX]),
        make("mov", R32[AX], _SAVED_FLAGS),
    ]


def _restore() -> list[Insn]:
    return [
        make("mov", _SAVED_FLAGS, R32[AX]),
        make("add", Immediate(127), R8[AX]),
        make("sahf"),
        make("mov", _SAVED_AX, R64[AX]),
        make("mov", _SAVED_CX, R64[CX]),
        move_stack(_ROOM),
    ]
