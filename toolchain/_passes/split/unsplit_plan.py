"""Finds the hand-written routines that can have %r15, by keeping their stack in %rsp meanwhile.

Such a routine needs no label's state until it returns: it makes no call, and leaves only by `ret`.
Its frame is of a known size, so %rsp is set once, below all of it.

Needs: `Block.depth`.
Gives: `Block.unsplit` and the bias from %rsp, in such a routine. A block in front enters it. No
other code uses %r15.
"""

from occlum_verify.toolchain._ir.insn import (
    BRANCH,
    CALL,
    JUMP,
    POP,
    PUSH,
    RETURN,
    TRAP,
    Insn,
    NeedsPolicy1,
    make,
)
from occlum_verify.toolchain._ir.isa import AX, SP
from occlum_verify.toolchain._ir.operands import R8, R32, R64, Memory
from occlum_verify.toolchain._ir.split import DATA_STACK
from occlum_verify.toolchain._ir.unit import Block, Program, Unit

_LARGEST_FRAME = 2048
_MARGIN = 64  # so that what is spilled below the native red zone is still inside that of %rsp


def run(program: Program) -> None:
    for unit in program.units:
        users = {insn for insn in unit.instructions() if _uses_r15(insn)}
        for block in list(unit.blocks) if users else ():
            if not block.unsplit and (found := [each for each in block.body if each in users]):
                routine = _routine(unit, block)
                frame = None if block.function.name else _frame(unit, routine)
                if frame is None:
                    raise unit.blame(NeedsPolicy1("this uses %r15"), block, found[0])
                _unsplit(unit, routine, frame + _MARGIN)


def _uses_r15(insn: Insn) -> bool:
    return bool((insn.reads | insn.writes) & 1 << DATA_STACK) and insn.kind != RETURN


def _routine(unit: Unit, member: Block) -> list[Block]:
    """The blocks that are joined to it, other than at a function's start."""
    neighbours: dict[Block, list[Block]] = {}
    for block in unit.blocks:
        for successor in unit.successors(block)[0] if block.last.kind != RETURN else ():
            if not successor.entry and block.depth is not None:
                neighbours.setdefault(block, []).append(successor)
                neighbours.setdefault(successor, []).append(block)
    found, work = {member}, [member]
    while work:
        new = set(neighbours.get(work.pop(), ())) - found
        found |= new
        work += new
    return [block for block in unit.blocks if block in found]


def _frame(unit: Unit, routine: list[Block]) -> int | None:
    """The size of its frame, if it is such a routine."""
    deepest = 0
    for block in routine:
        inside, leaves = unit.successors(block)
        depth = block.depth
        if depth is None or leaves or block.function.name or block.name == "_start":
            return None
        if any(each.entry for each in inside):
            return None
        for insn in block.body:
            if insn.op == "syscall" or CALL <= insn.kind not in (JUMP, BRANCH, RETURN, TRAP):
                return None
            if insn.writes & 1 << SP and insn.stack_step is None:
                return None
            depth += 8 if insn.kind == PUSH else -8 if insn.kind == POP else -(insn.stack_step or 0)
            deepest = max(deepest, depth)
    return deepest if deepest <= _LARGEST_FRAME else None


def _unsplit(unit: Unit, routine: list[Block], size: int) -> None:
    enter = make("nop").done_by(
        make("mov", R64[SP], Memory(DATA_STACK, -8)),  # the hole keeps the control pointer
        make("lea", Memory(DATA_STACK, -8 - size), R64[SP]),
        make("mov", R8[AX], Memory(SP)),  # shows the verifier where that is
        make("mov", R32[DATA_STACK], R32[DATA_STACK]),
    )
    for block in routine:
        assert block.depth is not None
        inner = block
        if block.entry:
            inner = Block(block.function, block.section, block.line)
            inner.body, inner.next, block.next = block.body, block.next, inner
            block.body = [enter]
            unit.blocks.insert(unit.blocks.index(block) + 1, inner)
            block.function.blocks.append(inner)
        inner.unsplit, inner.bias = size, size - block.depth
