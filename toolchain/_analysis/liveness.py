"""Which registers and flags are in use at a point, and how to get one that is not."""

from collections.abc import Callable

from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._ir.guards import in_window
from occlum_verify.toolchain._ir.insn import (
    INDIRECT_CALL,
    INDIRECT_JUMP,
    RETURN,
    STRING,
    Insn,
    NoRoom,
    make,
)
from occlum_verify.toolchain._ir.isa import SP
from occlum_verify.toolchain._ir.operands import R64, Memory
from occlum_verify.toolchain._ir.split import AT_ENTRY, DATA_STACK, SPILL
from occlum_verify.toolchain._ir.unit import Block

RED_ZONE = 128
NEEDS_REX = 0xFF00  # %r8 to %r15
_COMPILED_SCRATCH = (isa.R11, isa.R10, isa.R9, isa.R8, isa.CX, isa.DX, isa.SI, isa.DI, isa.AX)
_WRITTEN_SCRATCH = (isa.R11, isa.R10)

# Scratch registers, then the code that saves and the code that restores any that are live.
Borrowed = tuple[list[int], list[Insn], list[Insn]]


def live(block: Block, position: int, wanted: int, *, arguments: bool = True) -> int:
    """Those of `wanted` that may be read, from `block.body[position]` on, before a write.

    Without `arguments`, a call or a jump out of the file reads nothing.
    """
    unit = block.function.unit
    found, dead = 0, unit.dead
    seen: dict[Block, int] = {}
    work = [(block, position, wanted)]
    while work:
        block, position, open_ = work.pop()
        open_ &= ~found
        successors = []
        for insn in block.body[position:]:
            if insn.written and insn.target in unit.named:
                successors.append((unit.named[insn.target], open_))
            if insn.op != "call":
                found |= insn.reads & open_
            elif arguments:
                found |= (insn.reads | _arguments(block, insn)) & open_
            open_ &= ~(insn.kills | found)
            if not open_:
                break
        else:
            inside, leaves = unit.successors(block)
            successors += [(each, open_) for each in inside]
            if leaves and arguments:
                found |= open_ & (_arguments(block, block.last) | isa.CALLEE_SAVED)
        for successor, carried in successors:
            new = carried & ~(seen.get(successor, 0) | dead.get(successor, 0))
            if new:
                seen[successor] = seen.get(successor, 0) | new
                work.append((successor, 0, new))
    if arguments:
        for each, reached in seen.items():
            dead[each] = dead.get(each, 0) | reached & ~found
    return found


def _arguments(block: Block, call: Insn) -> int:
    """Only a nested function takes a static chain, and gcc puts a dot in its name."""
    function = block.function
    if function.written or function.unit.has_static_chain_calls or "." in call.target:
        return isa.ARGUMENTS
    return isa.ARGUMENTS & ~(1 << isa.R10)


def top_half_is_live(jump: Block, register: int) -> bool:
    """Whether what follows the block's last instruction may see the register's upper 32 bits."""
    unit, bit = jump.function.unit, 1 << register
    # gcc passes nothing in %rax but a count, which it sets just before the call.
    passed = isa.ARGUMENTS if jump.function.written else isa.ARGUMENTS & ~(1 << isa.AX)
    work, seen = [jump], {jump}
    while work:
        inside, leaves = unit.successors(block := work.pop())
        in_frame = block.last.kind == INDIRECT_JUMP and block.jump_bias != AT_ENTRY
        if leaves and not in_frame and bit & (passed | isa.CALLEE_SAVED):
            return True
        for successor in inside:
            for insn in successor.body:
                if _reads_top_half(insn, register) or (insn.op == "call" and passed & bit):
                    return True
                if insn.kills & bit:
                    break
            else:
                if successor not in seen:
                    seen.add(successor)
                    work.append(successor)
    return False


def _reads_top_half(insn: Insn, register: int) -> bool:
    """Under policy 2 an access ignores it, and so does a jump."""
    if not insn.reads & 1 << register or insn.kind in (INDIRECT_JUMP, INDIRECT_CALL):
        return False
    if insn.kind in (RETURN, STRING) or isa.IMPLICIT.get(insn.op, (0, 0))[0] & 1 << register:
        return True
    if insn.memory and insn.memory.registers & 1 << register and insn.op == "lea":
        return True
    return R64[register] in insn.operands or (insn.op == "imul" and len(insn.operands) == 1)


def free(block: Block, position: int, count: int, avoid: int) -> list[int]:
    """Up to `count` registers, outside `avoid`, that are dead before `body[position]`."""
    found: list[int] = []
    for register in _WRITTEN_SCRATCH if block.function.written else _COMPILED_SCRATCH:
        bit = 1 << register
        if len(found) < count and not avoid & bit and not live(block, position, bit):
            found.append(register)
    return found


def move_stack(amount: int) -> Insn:
    """It leaves the flags alone."""
    return make("lea", Memory(SP, amount), R64[SP])


def borrow(
    block: Block, position: int, count: int, avoid: int, *, through_gs: bool = False
) -> Borrowed:
    """Saving moves %rsp past the red zone, so it is refused if `avoid` holds %rsp."""
    found = free(block, position, count, avoid)
    if len(found) == count:
        return found, [], []
    taken = avoid | isa.mask(*found, SP)
    saved = [each for each in range(16) if not taken & 1 << each][: count - len(found)]
    if avoid & 1 << SP or len(found + saved) < count:
        raise NoRoom("no register is free to instrument this instruction; leave %r11 unused")
    room = RED_ZONE + 8 * len(saved)
    slots = [
        (R64[each], in_window(SP, 8 * place) if through_gs else Memory(SP, 8 * place))
        for place, each in enumerate(saved)
    ]
    before = [move_stack(-room), *(make("mov", name, slot) for name, slot in slots)]
    after = [*(make("mov", slot, name) for name, slot in slots), move_stack(room)]
    return found + saved, before, after


def borrow_beside(block: Block, position: int, count: int) -> Borrowed:
    """Registers that can be used in the instruction at `position`, and that it does not use."""
    insn = block.body[position]
    avoid = insn.reads | insn.writes | (NEEDS_REX if insn.has_high_byte else 0)
    return borrow(block, position, count, avoid | (1 << SP if insn.op in ("push", "pop") else 0))


def with_scratch(
    block: Block, position: int, avoid: int, use: Callable[[int], list[Insn]]
) -> list[Insn]:
    """Under policy 2: `use(register)`, for a register outside `avoid`. It must not move %rsp.

    One that is live is saved without moving %rsp, so the code may name %rsp.
    """
    if found := free(block, position, 1, avoid):
        return use(found[0])
    saved = next(each for each in range(DATA_STACK) if not (avoid | 1 << SP) & 1 << each)
    slot = Memory(SP, SPILL)
    return [make("mov", R64[saved], slot), *use(saved), make("mov", slot, R64[saved])]
