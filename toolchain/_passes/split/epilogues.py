"""Lets returns share the code that restores registers, since moves are longer than pops.

Sharing costs a jump. So a return takes part only if every path to it makes several calls, or runs
cold code.

Needs: the stack split, and %r15 not yet kept near.
Gives: such a return may jump to a new block, which ends another in the same section.
"""

from occlum_verify.toolchain._analysis.calls import quick_returns
from occlum_verify.toolchain._ir.directives import Note
from occlum_verify.toolchain._ir.insn import NOTES, RETURN, Insn, make, notes
from occlum_verify.toolchain._ir.isa import CALLEE_SAVED
from occlum_verify.toolchain._ir.operands import Destination
from occlum_verify.toolchain._ir.split import DATA_STACK
from occlum_verify.toolchain._ir.unit import Block, Program, Unit

_SHORTEST = 3  # instructions, with the `ret`: these take more room than a jump


def run(program: Program) -> None:
    for unit in program.units:
        holders: dict[tuple[str, tuple[Insn, ...]], Block] = {}
        tails: dict[Block, Block] = {}
        for function in unit.functions:
            returns = [block for block in function.blocks if block.last.kind == RETURN]
            if function.is_irregular or not returns:
                continue
            quick = quick_returns(function)
            for block in returns:
                start, code = _epilogue(block)
                if len(code) < _SHORTEST:
                    continue
                holder = holders.setdefault((block.section, code), block)
                if holder is not block and block not in quick:
                    if holder not in tails:
                        tails[holder] = _split(unit, holder, f".Lrestore{len(tails)}")
                    _jump(block, start, tails[holder].name)
        unit.blocks = [each for block in unit.blocks for each in (block, tails.get(block)) if each]


def _epilogue(block: Block) -> tuple[int, tuple[Insn, ...]]:
    """Where the restoring starts, and its instructions."""
    start = len(block.body) - 1
    for position in reversed(range(start)):
        insn = block.body[position]
        if insn.kind != NOTES:
            from_stack = insn.memory and insn.memory.registers == 1 << DATA_STACK
            if not (from_stack and insn.op in ("mov", "lea") and insn.kills & CALLEE_SAVED):
                break
            start = position
    return start, tuple(insn for insn in block.body[start:] if insn.kind != NOTES)


def _split(unit: Unit, block: Block, name: str) -> Block:
    start = _epilogue(block)[0]
    tail = unit.named[name] = Block(block.function, block.section, block.line, name)
    block.body, tail.body = block.body[:start], block.body[start:]
    tail.next, block.next = block.next, tail
    block.function.blocks.append(tail)
    return tail


def _jump(block: Block, start: int, name: str) -> None:
    """What described the code that goes is still needed by the code that follows."""
    said: list[Note] = [
        part
        for insn in block.body[start:]
        for part in insn.code
        if insn.kind == NOTES and not isinstance(part, Insn)
    ]
    block.body[start:] = [make("jmp", Destination(name))]
    block.after += [notes(said)] if said else []
