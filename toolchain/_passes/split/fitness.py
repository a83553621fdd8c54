"""Refuses code that would not do under policy 2 what it does natively.

gcc's own code obeys the ABI. In all other code this follows the stack pointer, to show that each
function leaves its return address alone, stays on its stack, and ends as deep as it began.

Needs: the code as it was written, and `Block.unsplit`, whose routines it passes over.
Gives: no `pushf`, and no use of setjmp but a direct call. `Block.depth`, where it is known.
"""

from occlum_verify.toolchain._analysis.liveness import live
from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._ir.insn import (
    CALL,
    INDIRECT_CALL,
    INDIRECT_JUMP,
    JUMP,
    POP,
    PUSH,
    RETURN,
    Insn,
    NeedsPolicy1,
)
from occlum_verify.toolchain._ir.isa import AX, BP, FLAGS, SP
from occlum_verify.toolchain._ir.operands import R64, Register
from occlum_verify.toolchain._ir.split import RETURNS_TWICE
from occlum_verify.toolchain._ir.unit import Block, Program, Unit
from occlum_verify.toolchain._source import PATCHABLE_BODY

# The registers that point into the stack, each with its distance above the return address if known.
_Pointers = dict[int, int | None]

_STACK_CALLS = {15: "rt_sigreturn", 56: "clone", 435: "clone3"}
_SENDS_SIGNAL = {"raise", "kill", "pthread_kill", "sigsuspend"}
_INDIRECT_SETJMP = "setjmp is reached other than by a direct call"
_RETURN_ADDRESS = "this reads or changes a return address"


def run(program: Program) -> None:
    for unit in program.units:
        unit.replace(_objection, _refuse)
        unit.replace(lambda insn: insn.op == "syscall", _check_system_call)
        if unit.named_by_data & RETURNS_TWICE:
            error = NeedsPolicy1(_INDIRECT_SETJMP)
            error.where = unit.locate(0, "")
            raise error
        _check_coroutines(unit)
        if any(function.is_irregular for function in unit.functions):
            _Paths(unit).check()


def _objection(insn: Insn) -> str:
    named = [each for each in insn.operands if isinstance(each, Register) and each.width]
    if insn.op == "pushf":
        return "pushf needs the real stack"
    if RETURNS_TWICE.intersection((*insn.symbols, "" if insn.kind == CALL else insn.target)):
        return _INDIRECT_SETJMP
    if insn.writes & 1 << SP and insn.op != "leave":
        if insn.op not in ("mov", "lea", "add", "sub", "and") or named[-1] is not R64[SP]:
            return "this may switch stacks"
    return ""


def _refuse(block: Block, position: int) -> list[Insn]:
    raise NeedsPolicy1(_objection(block.body[position]))


def _check_system_call(block: Block, position: int) -> list[Insn]:
    setting = [insn for insn in block.body[:position] if insn.writes & 1 << AX]
    if setting and setting[-1].op == "mov" and setting[-1].bound in _STACK_CALLS:
        raise NeedsPolicy1(f"this makes the system call {_STACK_CALLS[setting[-1].bound]} itself")
    return [block.body[position]]


def _check_coroutines(unit: Unit) -> None:
    """A coroutine can be made by setjmp in a handler on its own stack, which then returns."""
    used = {insn.target for insn in unit.instructions()}
    if "sigaltstack" in used and used & _SENDS_SIGNAL:
        for function in unit.functions:
            calls = {insn.target: insn for block in function.blocks for insn in block.body}
            saves = sorted(calls.keys() & RETURNS_TWICE)
            if saves and _may_be_handler(unit, function.name) and "sigaltstack" not in calls:
                reason = "a handler that calls setjmp may be making a coroutine"
                raise unit.blame(NeedsPolicy1(reason), function.blocks[0], calls[saves[0]])


def _may_be_handler(unit: Unit, name: str) -> bool:
    """A patchable function's record takes its address too, by an alias."""
    aliases = [alias for alias, meant in unit.alias_of.items() if meant == name]
    if aliases != [f"{name}.entry"]:
        return name in unit.address_taken
    return name in unit.pointed_to.union(*[insn.symbols for insn in unit.instructions()])


class _Paths:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._known: dict[Block, _Pointers] = {}
        self._work: list[Block] = []

    def check(self) -> None:
        unit = self._unit
        for block in unit.blocks:
            function = block.function
            if not function.is_irregular:
                for successor in unit.successors(block)[0]:
                    if successor.function.is_irregular and not self._is_start(successor):
                        self._reach(successor, {SP: None})
            elif self._is_start(block):
                self._reach(block, {SP: None if block.name == "_start" else 0})
        while self._work:
            self._walk(self._work.pop())
        for block, pointers in self._known.items():
            block.depth = None if (at := pointers[SP]) is None else -at

    def _is_start(self, block: Block) -> bool:
        """Any label whose address is taken may be called."""
        name, function = block.name, block.function
        if name.startswith(PATCHABLE_BODY):
            return True
        is_case = block.labelled and name not in self._unit.address_taken
        return bool(name) and (name == function.name or (block.entry and not is_case))

    def _reach(self, block: Block, new: _Pointers) -> None:
        if block.unsplit:
            return
        old = self._known.get(block)
        if old is not None:
            new = {each: at if at == new[each] else None for each, at in old.items() if each in new}
        if new != old:
            self._known[block] = dict(new)
            self._work.append(block)

    def _walk(self, block: Block) -> None:
        unit, pointers = self._unit, dict(self._known[block])
        for position, insn in enumerate(block.body):
            reason = _step(pointers, insn)
            if insn.writes & 1 << SP and insn.kills & FLAGS and live(block, position + 1, FLAGS):
                reason = "this tests the stack pointer's own value"
            if reason:
                raise unit.blame(NeedsPolicy1(reason), block, insn)
        last = block.last
        inside, leaves = unit.successors(block)
        if last.kind == INDIRECT_JUMP and leaves:
            inside = []
        leaves |= last.kind == RETURN or any(map(self._is_start, inside))
        if leaves and pointers[SP] != 0 and not _may_not_return(block):
            reason = "this may switch stacks, or return to an address of its own"
            raise unit.blame(NeedsPolicy1(reason), block, last)
        if leaves and last.kind != RETURN and _passes_return_address(pointers):
            raise unit.blame(NeedsPolicy1(_RETURN_ADDRESS), block, last)
        for successor in inside:
            if successor.function.is_irregular and not self._is_start(successor):
                self._reach(successor, pointers)


def _may_not_return(block: Block) -> bool:
    """Code that falls from a call into another function does not expect to get there."""
    return block.last.kind in (CALL, INDIRECT_CALL)


def _passes_return_address(pointers: _Pointers) -> bool:
    return any(at == 0 and isa.ARGUMENTS & 1 << each for each, at in pointers.items())


def _moved(at: int | None, amount: int) -> int | None:
    return None if at is None else at + amount


def _step(pointers: _Pointers, insn: Insn) -> str:
    """Accounts for one instruction, and says what is wrong with it, if anything."""
    memory = insn.memory
    if memory and insn.size and memory.base is not None and memory.index is None:
        at = None if memory.offset is None else _moved(pointers.get(memory.base), memory.offset)
        if at is not None and 0 <= at < 8 and not insn.only_touches:
            return _RETURN_ADDRESS
    if CALL <= insn.kind < JUMP and _passes_return_address(pointers):
        return _RETURN_ADDRESS

    new: _Pointers = {}
    if insn.op == "leave":
        new = {SP: _moved(pointers[BP], 8)} if BP in pointers else {}
    elif insn.kind in (PUSH, POP):
        pointers[SP] = _moved(pointers[SP], 8 if insn.kind == POP else -8)
    elif insn.sum and insn.sum[0] in pointers:
        base, index, _, amount = insn.sum
        new = {insn.result: _moved(pointers[base], amount) if index is None else None}
    elif insn.op in ("add", "sub", "and") and insn.writes & 1 << insn.result:
        new = {insn.result: None} if insn.result in pointers else {}
    elif insn.op == "lea" and memory and memory.base in pointers:
        new = {insn.result: None}
    for each in [each for each in pointers if insn.writes & 1 << each]:
        del pointers[each]
    pointers.update(new)
    if SP not in pointers:
        return "this may switch stacks"
    return _RETURN_ADDRESS if (pointers[SP] or 0) > 0 else ""
