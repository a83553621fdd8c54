"""For --shuffle: lets each function move by itself, and leaves room for a jump after each label.

Needs: all the code, with its labels.
Gives: a jump to another function has a 32-bit distance, and at least 5 bytes follow each label
before the next one, or the end of its function.
"""

from occlum_verify.toolchain._ir.directives import Directive
from occlum_verify.toolchain._ir.guards import LABEL
from occlum_verify.toolchain._ir.insn import BRANCH, CALL, JUMP, STRING, Insn, build, notes
from occlum_verify.toolchain._ir.isa import RIP
from occlum_verify.toolchain._ir.operands import Register
from occlum_verify.toolchain._ir.unit import Block, Program, Unit

_JUMP_SIZE = 5
_LONG = "{disp32}"
_ONLY_SHORT = ("jrcxz", "jecxz", "loop")  # the link joins the functions at their two ends
_MAY_BE_ONE_BYTE = ("push", "pop", "xchg")


def run(program: Program) -> None:
    for unit in program.units if program.shuffled else ():
        for block in unit.blocks:
            if _leaves(unit, block):
                jump = block.last
                block.body[-1] = build(jump.mnemonic, jump.operands, (_LONG, *jump.prefixes))
        _space_labels(unit)


def _leaves(unit: Unit, block: Block) -> bool:
    """Whether it ends with a jump to another function. Those by hand differ only in name."""
    jump = block.last
    if jump.kind not in (JUMP, BRANCH) or jump.parts or jump.op.startswith(_ONLY_SHORT):
        return False
    target = unit.named.get(jump.target)
    return not (target and target.function is block.function and target.name.startswith(".L"))


def _space_labels(unit: Unit) -> None:
    owed: dict[Block, int] = {}  # the bytes that a label still wants at a block's start
    for block in unit.blocks:
        wanted = owed.get(block, 0)
        for insn in (*block.body, *block.after):
            if insn is LABEL or (insn.parts and insn.parts[-1] is LABEL):
                wanted = _JUMP_SIZE
            elif wanted:
                wanted = max(0, wanted - _least_size(insn))
        following = block.next if block.falls else None
        if following and following.function is block.function and not following.labelled:
            owed[following] = wanted
        elif wanted:
            block.after.append(notes([Directive(".nops", wanted)]))


def _least_size(insn: Insn) -> int:
    """Only the assembler knows the true one. Too small a guess costs a NOP."""
    if insn.parts is not None:
        return sum(_least_size(part) for part in insn.parts if isinstance(part, Insn))
    memory = insn.memory
    if insn.kind == CALL or _LONG in insn.prefixes or (memory and memory.base == RIP):
        return _JUMP_SIZE
    if not insn.operands or insn.kind == STRING or insn.op in _MAY_BE_ONE_BYTE:
        return 1
    size = 2 + any(isinstance(each, Register) and each.width == 64 for each in insn.operands)
    if memory:
        size += bool(memory.offset) + bool(memory.segment == "gs") * 2
    return size
