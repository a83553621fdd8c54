"""Finds the hand-written routines that must keep their stack in %rsp under policy 2.

They need %r15, fetch %rsp back from their frame, or use `pushf`. The routines that they call come
with them, and so do their callers, unless those could as well be in another file.
"""

from occlum_verify.toolchain._analysis.liveness import live
from occlum_verify.toolchain._analysis.routines import Routine, callee, following, outer_entries
from occlum_verify.toolchain._analysis.stacks import KEPT, SAVED, SLOTS, Pointers, Stacks, saves_r15
from occlum_verify.toolchain._ir.guards import in_window
from occlum_verify.toolchain._ir.insn import (
    CALL,
    INDIRECT_CALL,
    INDIRECT_JUMP,
    JUMP,
    RETURN,
    TRAP,
    Insn,
    NeedsPolicy1,
)
from occlum_verify.toolchain._ir.isa import AX, CALLEE_SAVED, FLAGS, R10, R11, SP, mask
from occlum_verify.toolchain._ir.split import DATA_STACK, RETURNS_TWICE
from occlum_verify.toolchain._ir.unit import Block, Unit
from occlum_verify.toolchain._ir.unsplit import Places

Group = list[Block]

USES_R15 = "this uses %r15"
_LARGEST_FRAME = 2048
_IN_TRANSITION = mask(R11, DATA_STACK)


def uses_r15(insn: Insn) -> bool:
    used = insn.reads if insn.kind == CALL else insn.reads | insn.writes
    return bool(used & 1 << DATA_STACK) and insn.kind != RETURN


def is_call(insn: Insn) -> bool:
    return insn.kind in (CALL, INDIRECT_CALL)


def jumps_out(block: Block) -> bool:
    last = block.last
    if last.kind < JUMP or last.kind in (RETURN, TRAP):
        return False
    target = block.function.unit.local(last.target)
    return not target or bool(target.function.name)


def loses_r15(pointers: Pointers) -> bool:
    """A private convention may let a routine change it, for its own use or for a result."""
    return KEPT not in pointers


def places(pointers: Pointers) -> Places | None:
    """By way of a register that a call keeps, or else of a pointer in the frame."""
    saved = pointers.get(SAVED)
    if loses_r15(pointers) or (SAVED in pointers and (saved is None or saved >= 0)):
        return None
    for key, at in sorted(pointers.items()):
        if at is not None and (key >= SLOTS or (key < DATA_STACK and CALLEE_SAVED & 1 << key)):
            start = key if key < SLOTS else in_window(SP, key - SLOTS)
            return Places(start, -at, None if saved is None else saved - at)
    return None


class Unsplit:
    """Of a file's free-standing code. `calls` maps each within a group to its `ret`s."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self.outer = outer_entries(unit)
        loose = unit.functions[0].blocks
        self.stacks = Stacks(
            {
                block: {SP: 0, KEPT: None} | ({} if block in self.outer else {SAVED: None})
                for block in loose
                if block.entry or block in self.outer
            }
        )
        seeds = [block for block in loose if block in self.stacks.known and self._needs(block)]
        self.groups = self._groups(seeds) if seeds else []
        self.calls: dict[Insn, list[Insn]] = {}
        for group in self.groups:
            called = self._add_calls(group)
            for block in group:
                self._check(block, is_called=block in called)

    def _needs(self, block: Block) -> bool:
        for insn, pointers in self.stacks.walk(block):
            if uses_r15(insn) or insn.op == "pushf":
                return True
            if insn.kind == RETURN and pointers.get(SP, 0) is None:
                return True
            if callee(self._unit, insn) and 0 in (pointers.get(AX), pointers.get(R10)):
                return True  # it keeps its first %rsp where other code would pass an argument
        return False

    def _groups(self, seeds: list[Block]) -> list[Group]:
        unit = self._unit
        joined: dict[Block, list[Block]] = {block: [] for block in unit.blocks}
        for block in unit.blocks:
            for each in following(block) if block in self.stacks.known else ():
                if each is block.next or not jumps_out(block):
                    joined[block].append(each)
                    joined[each] += [] if each in self.outer else [block]
            for each in filter(None, (callee(unit, insn) for insn in block.body)):
                joined[block].append(each)
                if each not in self.outer or _keeps_values(each):
                    joined[each].append(block)
        group_of: dict[Block, set[Block]] = {}
        for seed in (each for each in seeds if each not in group_of):
            found, work = {seed}, [seed]
            while work:
                for each in joined[work.pop()]:
                    if each not in found:
                        found |= group_of.get(each, {each})
                        work.append(each)
            group_of.update(dict.fromkeys(found, found))
        groups: dict[int, Group] = {}
        for block in filter(group_of.__contains__, unit.blocks):
            groups.setdefault(id(group_of[block]), []).append(block)
        return list(groups.values())

    def _add_calls(self, group: Group) -> set[Block]:
        """Returns the blocks that run inside such a call."""
        called: set[Block] = set()
        for block in group:
            for insn in block.body:
                if start := callee(self._unit, insn):
                    routine = Routine(start)
                    if routine.leaves:
                        raise self._refusal(block, insn, "calls one that may leave by a jump")
                    self.calls[insn] = [each.last for each in routine.returns]
                    called.update(routine.blocks)
        return called

    def _check(self, block: Block, *, is_called: bool) -> None:
        unit = self._unit
        if block.name == "_start" or block not in self.stacks.known:
            raise self._refusal(block, block.last, "is joined to code that is not a routine")
        self.stacks.check(block)
        for position, (insn, pointers) in enumerate(self.stacks.walk(block)):
            if SAVED not in pointers and not loses_r15(pointers) and _takes_r15(unit, insn):
                raise unit.blame(NeedsPolicy1(f"{USES_R15} as its caller left it"), block, insn)
            if insn.writes & 1 << SP and insn.kills & FLAGS and live(block, position + 1, FLAGS):
                raise unit.blame(NeedsPolicy1("this tests the stack pointer's value"), block, insn)
            if insn.op == "syscall" or insn.target in RETURNS_TWICE:
                raise self._refusal(block, insn, "makes a system call, or calls setjmp")
            if is_call(insn) and insn not in self.calls:
                if is_called or not places(pointers) or uses_r15(insn):
                    raise self._refusal(block, insn, "calls other code from an unknown frame")
            elif insn.kind >= JUMP and jumps_out(block):
                busy = insn.kind == INDIRECT_JUMP and live(block, position + 1, FLAGS | 1 << R11)
                if pointers[SP] != 0 or busy or insn.reads & _IN_TRANSITION or loses_r15(pointers):
                    raise self._refusal(block, insn, "jumps to an unknown place inside its frame")

    def _refusal(self, block: Block, insn: Insn, what: str) -> Exception:
        reason = f"this routine needs %r15 or the real stack, and {what}"
        return self._unit.blame(NeedsPolicy1(reason), block, insn)

    def frame(self, group: Group) -> int | None:
        """Its size, if it is small and fixed and the group makes no call."""
        deepest = 0
        for block in group:
            if jumps_out(block) or any(each.entry for each in following(block)):
                return None
            for insn, pointers in self.stacks.walk(block):
                at = pointers[SP]
                is_step = not insn.writes & 1 << SP or insn.stack_step is not None
                if at is None or is_call(insn) or insn.op == "pushf" or not is_step:
                    return None
                if loses_r15(pointers):
                    return None
                deepest = max(deepest, -at)
        return deepest if deepest <= _LARGEST_FRAME else None


def _keeps_values(start: Block) -> bool:
    return any(each.last.reads & (1 << R11 | FLAGS) for each in Routine(start).returns)


def _takes_r15(unit: Unit, insn: Insn) -> bool:
    """Whether it may use the value that it finds there, other than to save it."""
    if (start := callee(unit, insn)) and insn.writes & 1 << DATA_STACK:
        return not any(saves_r15(each) for block in Routine(start).blocks for each in block.body)
    is_read = insn.reads & 1 << DATA_STACK and insn.kind != RETURN
    return bool(is_read) and not saves_r15(insn)
