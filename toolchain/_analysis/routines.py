"""What a hand-written routine does, as its callers in the same file see it."""

from occlum_verify.toolchain._ir.directives import Directive
from occlum_verify.toolchain._ir.insn import CALL, INDIRECT_CALL, INDIRECT_JUMP, RETURN, Insn
from occlum_verify.toolchain._ir.isa import SP
from occlum_verify.toolchain._ir.operands import R32, R64
from occlum_verify.toolchain._ir.unit import Block, Unit

_ENDS = {".size", ".cfi_endproc"}


def callee(unit: Unit, insn: Insn) -> Block | None:
    """The hand-written code that a hand-written call is sure to reach."""
    target = unit.local(insn.target) if insn.written else None
    is_written = target and target.function.written and target.name != target.function.name
    return target if is_written else None


def following(block: Block) -> list[Block]:
    """Where it goes on directly. A call that ends a function does not return."""
    last = block.last
    target = block.function.unit.local(last.target) if last.kind != CALL else None
    found = [*(block.table or ()), *([target] if target else ())]
    if block.next and block.falls:
        said = (each.name for each in block.next.lead if isinstance(each, Directive))
        if last.kind not in (CALL, INDIRECT_CALL) or _ENDS.isdisjoint(said):
            found.append(block.next)
    return found


def reached(starts: list[Block], *, through_calls: bool = False) -> dict[Block, None]:
    found = dict.fromkeys(starts)
    work = list(found)
    while work:
        block = work.pop()
        unit, nexts = block.function.unit, following(block)
        if through_calls:
            nexts += [unit.named[each.target] for each in block.body if each.target in unit.named]
        for each in nexts:
            if each not in found:
                found[each] = None
                work.append(each)
    return found


def outer_entries(unit: Unit) -> set[Block]:
    """The blocks that may be entered other than by this file's hand-written jumps and calls."""
    found = {block for block in unit.blocks if block.labelled or block.name in unit.globals}
    for block in unit.blocks:
        for insn in block.body:
            if insn.kind == CALL and not insn.written and insn.target in unit.named:
                found.add(unit.named[insn.target])
        if block.function.name:
            found.update(each for each in following(block) if not each.function.name)
    return found


def may_follow_use(block: Block, register: int) -> bool:
    """Whether code of its function that names the register may have run on the way to it."""
    function, names = block.function, {R64[register], R32[register]}
    users = [each for each in function.blocks if any(names & {*x.operands} for x in each.body)]
    after = reached(users, through_calls=True)
    if any(each.last.kind == INDIRECT_JUMP for each in after):
        after |= reached(function.goto_targets, through_calls=True)
    # A local call returns to its caller, which is then among these.
    callers = [each for each in function.blocks if any(_calls(x, after, each) for x in each.body)]
    return block in after or block in reached(callers, through_calls=True)


def _calls(insn: Insn, blocks: dict[Block, None], caller: Block) -> bool:
    start = callee(caller.function.unit, insn)
    return start is not None and not blocks.keys().isdisjoint(reached([start], through_calls=True))


class Routine:
    """All that runs from `start` until its return. It `leaves` if it may jump out of sight."""

    def __init__(self, start: Block) -> None:
        unit = start.function.unit
        self.blocks = reached([start])
        self.returns = [block for block in self.blocks if block.last.kind == RETURN]
        self.leaves = any(
            unit.successors(block)[1] or block.name == block.function.name != ""
            for block in self.blocks
        )

    def writes(self) -> int:
        """The registers that it and its callees may change."""
        written = 0
        for block in reached(list(self.blocks), through_calls=True):
            for insn in block.body:
                written |= 0 if callee(block.function.unit, insn) else insn.writes
        return written & ~(1 << SP)
