"""Which registers cannot hold a store's pointer, whatever the checks find.

A register is *narrow* if it holds a number of about 32 bits. It is *clean* if it is narrow, or a
clean one plus a few narrow ones. Sums of two that are merely clean are not, since a loop of them
can build any pointer. No store lies within the reach of a clean address.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._ir.insn import CALL, INDIRECT_JUMP, JUMP, STRING, Insn
from occlum_verify.toolchain._ir.isa import AX, RIP, SP
from occlum_verify.toolchain._ir.operands import Immediate, Register
from occlum_verify.toolchain._ir.unit import Block, Unit

ALL = 0xFFFF
_STACK = 1 << SP
_NARROW = 16  # a state has the clean registers in its low bits, and the narrow ones above
_WIDENS = ("movslq", "movswq", "movsbq", "movzbq", "movzwq")
_MAY_NOT_WRITE = ("bsf", "bsr", "tzcnt", "lzcnt", "cmpxchg")


class Step(NamedTuple):
    """What an item means to the checks. After it, `gives` are safe if `sources` were before it.

    It `pauses` if the limit may fall while it runs, so that no earlier check holds.
    """

    position: int
    needs: int
    kills: int
    gives: int
    sources: int
    pauses: bool
    clean: int  # after it


def is_access(insn: Insn) -> bool:
    memory = insn.memory
    return bool(memory and not memory.segment and (insn.size or insn.op.startswith("prefetch")))


def pauses(insn: Insn) -> bool:
    return insn.kind in (STRING, INDIRECT_JUMP) or CALL <= insn.kind < JUMP


class Flow:
    """`inner[block]` is where control goes next, and `roots` can also be reached from afar."""

    def __init__(self, unit: Unit) -> None:
        self.blocks = unit.blocks
        self.inner = {block: unit.successors(block)[0] for block in unit.blocks}
        called = {insn.target for insn in unit.instructions() if insn.kind == CALL}
        afar = called | unit.globals | unit.weak | unit.address_taken | unit.landing_pads
        self.roots = {each for each in unit.blocks if each.name in afar}
        self.roots.update(function.blocks[0] for function in unit.functions)
        self.roots.update(each for each in unit.blocks if each.name == each.function.name != "")
        reached = {each for inner in self.inner.values() for each in inner}
        self.roots.update(each for each in unit.blocks if each not in reached)

    def solve(self, walk: Callable[[Block, int], int]) -> dict[Block, int]:
        """The bits that hold at each block's start, given those at its end from `walk`."""
        starts = {block: 0 if block in self.roots else -1 for block in self.blocks}
        waiting = set(self.roots)
        unseen = set(self.blocks)
        while waiting or unseen:
            if not waiting:  # loops that nothing leads to
                waiting = set(unseen)
                starts.update(dict.fromkeys(unseen, 0))
            for block in self.blocks:
                if block in waiting:
                    waiting.remove(block)
                    unseen.discard(block)
                    end = walk(block, starts[block])
                    for each in self.inner[block]:
                        if starts[each] & ~end:
                            starts[each] &= end
                            waiting.add(each)
        return starts


def survey(flow: Flow) -> tuple[dict[Block, int], dict[Block, list[Step]]]:
    """The clean registers at each block's start, and its steps."""
    steps: dict[Block, list[Step]] = {}

    def walk(block: Block, state: int) -> int:
        found = steps[block] = []
        written = block.function.written
        for position, insn in enumerate(block.body):
            state |= _STACK
            memory = insn.memory
            needs = memory.registers & ~state if memory and is_access(insn) else 0
            if pauses(insn):
                lost = ALL if insn.op == "call" and (written or insn.written) else insn.writes & ALL
                state &= ~(lost | lost << _NARROW)
                found.append(Step(position, 0, ALL, state & ALL, 0, True, state & ALL))
            elif needs or insn.writes & ALL:
                kills = insn.writes & ALL
                gives, sources, is_narrow = _result(insn, state) if kills else (0, 0, False)
                sources &= ~state
                state &= ~(kills | kills << _NARROW)
                state |= 0 if sources else gives | is_narrow * gives << _NARROW
                found.append(Step(position, needs, kills, gives, sources, False, state & ALL))
        return state

    return {block: state & ALL for block, state in flow.solve(walk).items()}, steps


def _result(insn: Insn, state: int) -> tuple[int, int, bool]:
    """The register that is as safe as some others were, those others, and whether it is narrow."""
    op, operands, memory, narrow = insn.op, insn.operands, insn.memory, state >> _NARROW
    if op == "cltq":
        return 1 << AX, 0, True
    last = operands[-1] if operands else None
    if not isinstance(last, Register) or not last.width or insn.writes & ALL != 1 << last.number:
        return 0, 0, False
    bit, first = 1 << last.number, operands[0]
    if op in isa.WRITES_NO_OPERAND or op in _MAY_NOT_WRITE:
        return 0, 0, False
    number = first.expression.value if isinstance(first, Immediate) else None
    number = number if number is not None and abs(number) <= 1 << 31 else None
    other = 1 << first.number if isinstance(first, Register) and first.width == 64 else 0

    def like(sources: int) -> tuple[int, int, bool]:
        return bit, sources, not sources & ~narrow

    if last.width < 32:
        return like(bit)
    if last.width == 32 or op in _WIDENS or insn.bound is not None:
        return like(0)
    if op == "mov" and (number is not None or (memory and memory.segment and memory.offset == 0)):
        return like(0) if not memory or not memory.registers else (0, 0, False)
    if op in ("shr", "sar") and number is not None and 32 <= number < 64:
        return like(0)
    if op in ("shl", "sal") and number is not None and 0 <= number <= 3 and bit & narrow:
        return bit, 0, False
    if op in ("inc", "dec") or (op in ("add", "sub", "and") and number is not None):
        return like(bit)
    if other and (op == "mov" or op.startswith("cmov")):
        return like(other if op == "mov" else other | bit)
    if other and op in ("add", "sub"):
        return _sum(bit, bit, other, narrow, commutes=op == "add")
    if op == "lea" and memory and not memory.segment and memory.base != RIP:
        base = 0 if memory.base is None else 1 << memory.base
        if memory.index is None:
            return like(base)
        return _sum(bit, base, 1 << memory.index, narrow, commutes=memory.scale == 1)
    return 0, 0, False


def _sum(bit: int, base: int, index: int, narrow: int, *, commutes: bool) -> tuple[int, int, bool]:
    if index & narrow:
        return bit, base, False
    return (bit, index, False) if commutes and base & narrow else (0, 0, False)


def demands(
    blocks: Iterable[Block], flow: Flow, steps: dict[Block, list[Step]]
) -> dict[Block, int]:
    """The registers whose safety at each block's start would spare a check among these blocks."""
    found = dict.fromkeys(reversed(list(blocks)), 0)
    changed = True
    while changed:
        changed = False
        for block, old in found.items():
            wanted = 0
            for each in flow.inner[block]:
                wanted |= found.get(each, 0)
            for step in reversed(steps[block]):
                through = step.sources if wanted & step.gives else 0
                wanted = wanted & ~step.kills | through | step.needs
            if wanted != old:
                found[block], changed = wanted, True
    return found
