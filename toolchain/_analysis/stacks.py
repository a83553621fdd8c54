"""Follows the stack pointer through hand-written routines, and through their copies of it.

A routine may park a copy in its frame and fetch it back, as one that aligns its stack does. Any
other new value of %rsp may be another stack.
"""

from collections.abc import Iterator

from occlum_verify.toolchain._analysis.routines import following
from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._ir.insn import CALL, JUMP, POP, PUSH, RETURN, Insn, NeedsPolicy1
from occlum_verify.toolchain._ir.isa import AX, BP, R10, SP
from occlum_verify.toolchain._ir.operands import Memory, Register
from occlum_verify.toolchain._ir.split import DATA_STACK
from occlum_verify.toolchain._ir.unit import Block

# The registers that point into the stack, each with its distance above the return address if known.
Pointers = dict[int, int | None]

# Further keys:
SAVED = 16  # the caller's %r15 has been put away, and where
KEPT = 17  # it has not been lost
_PARKED = 18  # the frame holds a pointer into the stack
_FOUND = 19  # %rsp is known, or was last set while the frame held one
SLOTS = 32  # plus a distance from %rsp: the word there is such a pointer

SWITCHES = "this may switch stacks, or return to an address of its own"
_RETURN_ADDRESS = "this reads or changes a return address"


class Stacks:
    """`known` holds the pointers at the start of each block that a start reaches."""

    def __init__(self, starts: dict[Block, Pointers]) -> None:
        self.known: dict[Block, Pointers] = {}
        self._starts = starts
        self._work: list[Block] = []
        for block, pointers in starts.items():
            self._reach(block, pointers | {_FOUND: None})
        while self._work:
            block = self._work.pop()
            pointers = dict(self.known[block])
            for insn in block.body:
                _step(pointers, insn)
            for successor in following(block):
                if successor.function is block.function:
                    self._reach(successor, pointers)

    def _reach(self, block: Block, new: Pointers) -> None:
        old = self.known.get(block)
        if old is not None:
            new = {each: at if at == new[each] else None for each, at in old.items() if each in new}
        if new != old:
            self.known[block] = dict(new)
            self._work.append(block)

    def walk(self, block: Block) -> Iterator[tuple[Insn, Pointers]]:
        """Each item, with the pointers before it."""
        pointers = dict(self.known[block])
        for insn in block.body:
            yield insn, pointers
            _step(pointers, insn)

    def check(self, block: Block) -> None:
        """Refuses what would notice that its return address is not one."""
        unit, pointers = block.function.unit, dict(self.known[block])
        for insn in block.body:
            reason = _objection(block, pointers, insn)
            _step(pointers, insn)
            if SP not in pointers:
                reason = SWITCHES
            elif (pointers[SP] or 0) > 0:
                reason = _RETURN_ADDRESS
            if reason:
                raise unit.blame(NeedsPolicy1(reason), block, insn)
        starts_again = any(each in self._starts for each in following(block))
        is_lost = block.last.kind == RETURN and _FOUND not in pointers
        if is_lost or (pointers[SP] and (starts_again or block.last.kind == RETURN)):
            raise unit.blame(NeedsPolicy1(SWITCHES), block, block.last)


def _objection(block: Block, pointers: Pointers, insn: Insn) -> str:
    if insn.size and not insn.only_touches and place(pointers, insn.memory) in range(8):
        return _RETURN_ADDRESS
    unit = block.function.unit
    leaves = insn.kind >= JUMP and insn.kind != RETURN and unit.successors(block)[1]
    if leaves or CALL <= insn.kind < JUMP:
        passed = isa.ARGUMENTS & ~isa.mask(AX, R10)
        if any(at == 0 and passed & 1 << each for each, at in pointers.items()):
            return _RETURN_ADDRESS
    return ""


def _moved(at: int | None, amount: int | None) -> int | None:
    return None if at is None or amount is None else at + amount


def place(pointers: Pointers, memory: Memory | None) -> int | None:
    if not memory or memory.base is None or memory.base > 15 or memory.index is not None:
        return None
    return _moved(pointers.get(memory.base), memory.offset)


def _whole(insn: Insn, position: int) -> int | None:
    """The 64-bit register that is the operand there."""
    operand = insn.operands[position] if insn.operands else None
    return operand.number if isinstance(operand, Register) and operand.width == 64 else None


def saves_r15(insn: Insn) -> bool:
    is_store = insn.op == "mov" and insn.memory and not insn.memory.registers & 1 << DATA_STACK
    return _whole(insn, 0) == DATA_STACK and bool(insn.kind == PUSH or is_store)


def _step(pointers: Pointers, insn: Insn) -> None:
    if not (insn.reads | insn.writes) and insn.kind not in (PUSH, POP):
        return
    first, last, memory = _whole(insn, 0), _whole(insn, -1), insn.memory
    in_frame = bool(memory and memory.registers and memory.base in pointers)
    at, new = place(pointers, memory), Pointers()
    if insn.kind in (PUSH, POP):
        top = pointers.get(SP)
        in_frame, at = True, _moved(top, -8) if insn.kind == PUSH else top
        new = {SP: _moved(top, 8) if insn.kind == POP else at} if SP in pointers else {}

    if insn.kind == PUSH or (insn.op == "mov" and memory and last is None):
        if in_frame and first is not None and first in pointers:
            new[_PARKED] = None
            if memory and memory.base == SP and (offset := place({SP: 0}, memory)) is not None:
                new |= {SLOTS + offset: pointers[first]} if offset >= 0 else {}
        if SAVED not in pointers and KEPT in pointers and saves_r15(insn):
            new[SAVED] = at
    elif insn.kind == POP or (insn.op == "mov" and memory):
        if last == SP:
            new = {}
        if last is not None and in_frame and _PARKED in pointers:
            new[last] = None
        if last == DATA_STACK and at is not None and pointers.get(SAVED) == at:
            del pointers[SAVED]
            new[KEPT] = None
    elif insn.op == "leave":
        new = {SP: _moved(pointers[BP], 8)} if BP in pointers else {}
    elif insn.op == "xchg" and first is not None and last is not None:
        new = {to: pointers[at] for at, to in ((first, last), (last, first)) if at in pointers}
    elif insn.sum and insn.sum[0] in pointers and insn.sum[1] is None:
        new = {insn.result: _moved(pointers[insn.sum[0]], insn.sum[3])}
    elif last is not None and insn.writes & 1 << last:
        sources = insn.reads & ~(memory.registers & ~(1 << last) if memory and insn.size else 0)
        if any(sources & 1 << each for each in pointers if each < SAVED):
            new = {last: None}
    for each in [each for each in pointers if _spoils(insn, each, pointers)]:
        del pointers[each]
    pointers.update(new)
    if insn.writes & 1 << SP and insn.stack_step is None:
        pointers.pop(_FOUND, None)
        if pointers.get(SP) is not None or _PARKED in pointers:
            pointers[_FOUND] = None


def _spoils(insn: Insn, key: int, pointers: Pointers) -> bool:
    if key < SAVED:
        return bool(insn.writes & 1 << key)
    if key == KEPT:
        return bool(insn.writes & 1 << DATA_STACK) and SAVED not in pointers and insn.kind != CALL
    if key < SLOTS:
        return False
    if insn.writes & 1 << SP or insn.kind in (PUSH, POP):
        return True
    offset = place({SP: 0}, insn.memory) if insn.size and insn.operands[-1] is insn.memory else None
    size = insn.size if _whole(insn, 0) is None else 8
    return offset is not None and -8 < key - SLOTS - offset < size
