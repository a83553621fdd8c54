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
    owed: dict[Block, int] = {}  # the bytes still wanted at its start
    for block in unit.blocks:
        wanted = owed.get(block, 0)
        wanted = _space(block.after, _space(block.body, wanted))
        if wanted and block.falls and block.next and block.next.function is block.function:
            owed[block.next] = wanted
        elif wanted:
            block.after.append(_padding(wanted))


def _space(code: list[Insn], wanted: int) -> int:
    """Pads before each label that comes too soon. `wanted` is as `owed`, before and after."""
    for position, insn in enumerate(code):
        if insn is LABEL and wanted:
            code[position] = insn.done_by(*_padding(wanted).code, LABEL)
        if insn is LABEL or (insn.parts and insn.parts[-1] is LABEL):
            wanted = _JUMP_SIZE
        elif wanted:
            size = sum(_least_size(part) for part in insn.code if isinstance(part, Insn))
            wanted = max(0, wanted - size)
    return wanted


def _padding(size: int) -> Insn:
    return notes([Directive(".nops", size)])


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
