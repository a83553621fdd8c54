"""Chooses each block's bias, and fills the hole for a function that looks at its return address.

gcc's unwind information says how deep the stack is. A bias is only an agreement between blocks, so
the depth decides how good the code is, and one thing more: whether an indirect jump is a tail call.

Needs: the code as it was written, with unwind information for all that gcc wrote.
Gives: `Block.bias` and `Block.jump_bias`. The hole holds the return address wherever it is read,
and in each frame with a frame pointer, so that the chain of those can be walked.
In a shuffled program it holds the address's home. Finding that takes a system call, so there the
chain holds zeros unless some function takes its frame's address.
"""

from collections.abc import Callable

from occlum_verify.toolchain._analysis.liveness import free, with_scratch
from occlum_verify.toolchain._analysis.unwinding import Frame
from occlum_verify.toolchain._ir.insn import (
    CALL,
    INDIRECT_CALL,
    INDIRECT_JUMP,
    NOTES,
    PUSH,
    Insn,
    NeedsPolicy1,
    make,
)
from occlum_verify.toolchain._ir.isa import BP, SP
from occlum_verify.toolchain._ir.operands import R32, R64, Destination, Immediate, Memory
from occlum_verify.toolchain._ir.split import (
    AT_ENTRY,
    DATA_STACK,
    FIND_RETURN_SITE,
    LATE_SPILL,
    LOWEST_BIAS,
    POP_CONTROL,
    READ_CONTROL,
)
from occlum_verify.toolchain._ir.unit import Block, Function, Program, Unit

_Depths = dict[Block, tuple[int | None, int | None]]  # before its first and its last instruction
_Copy = Callable[[int, Memory], list[Insn]]  # fills a hole, given a scratch register
_SETS_FRAME_POINTER = (SP, None, 1, 0)


def run(program: Program) -> None:
    copy: _Copy = _copy_return_address
    in_chain = copy
    if program.shuffled:
        may_walk = any(map(_takes_frame_address, program.units))
        copy, in_chain = _copy_home, _copy_home if may_walk else _clear
    for unit in program.units:
        depths = _survey(unit, copy, in_chain)
        for function in unit.functions:
            if not function.is_irregular:
                _choose(function, depths)
        for name in unit.landing_pads & unit.named.keys():
            unit.named[name].bias = 0  # the unwinder leaves %r15 as it was at the call
        if (start := unit.named.get("_start")) and start.function.written:
            start.bias = 0  # no call leads here, so there is no hole


def _takes_frame_address(unit: Unit) -> bool:
    """Whether it reads a frame pointer, or the one that this points to, other than to return."""
    frame = Frame()
    for block in unit.blocks:
        for item in (*block.lead, *(part for insn in block.body for part in insn.code)):
            frame.follow(item)
            if frame.register == BP and isinstance(item, Insn) and item.op not in ("pop", "leave"):
                is_copied = R64[BP] in item.operands and item.reads & 1 << BP and item.result != SP
                if is_copied or (item.memory and (item.memory.base, item.memory.offset) == (BP, 0)):
                    return True
    return False


def _survey(unit: Unit, copy: _Copy, in_chain: _Copy) -> _Depths:
    frame, depths = Frame(), _Depths()
    for block in unit.blocks:
        for note in block.lead:
            frame.follow(note)
        seen: list[int | None] = []
        fills: list[tuple[int, list[Insn]]] = []
        for position, insn in enumerate(block.body):
            if insn.kind == NOTES:
                for part in insn.code:
                    frame.follow(part)
                continue
            seen.append(frame.depth)
            if not block.function.is_irregular and (reason := _objection(block, position, frame)):
                raise unit.blame(NeedsPolicy1(reason), block, insn)
            if insn.reads & 1 << SP or insn.memory:
                fills.append((position, _fill(block, position, frame, copy, in_chain)))
        for position, code in reversed(fills):
            block.body[position:position] = code
        if seen:
            depths[block] = seen[0], seen[-1]
    return depths


def _objection(block: Block, position: int, frame: Frame) -> str:
    """When gcc itself sets %rsp, another register holds the frame, or it says where that now is."""
    insn = block.body[position]
    if not frame.described:
        return "this has no unwind information"
    if frame.register == SP and insn.writes & 1 << SP and insn.stack_step is None:
        following = block.body[position + 1 : position + 2]
        said = following[0].code if following else block.next.lead if block.next else ()
        if not any(map(Frame().follow, said)):
            return "this may switch stacks"
    return ""


def _fill(block: Block, position: int, frame: Frame, copy: _Copy, in_chain: _Copy) -> list[Insn]:
    """Code that fills the hole, if the instruction needs that."""
    insn, function = block.body[position], block.function
    memory = insn.memory
    if block.unsplit:
        return []
    if insn.result == BP and insn.sum == _SETS_FRAME_POINTER:
        before = [each for each in block.body[:position] if each.kind != NOTES]
        if frame.depth == 8 or (function.written and block.entry and _saves_it(before)):
            spare = free(block, position, 1, 0)
            return in_chain(spare[0], Memory(SP, 8)) if spare else []
    if function.is_irregular or not memory or memory.offset is None or memory.index is not None:
        return []
    if frame.register is None or memory.base != frame.register or memory.segment:
        return []
    if not -8 <= memory.offset - frame.offset < 0 or insn.only_touches:
        return []
    if insn.size and insn.operands[-1] is memory and insn.op not in ("push", "cmp", "test"):
        raise function.unit.blame(NeedsPolicy1("this changes a return address"), block, insn)
    hole = Memory(frame.register, frame.offset - 8)
    return with_scratch(block, position, hole.registers, lambda s: copy(s, hole))


def _saves_it(code: list[Insn]) -> bool:
    return len(code) == 1 and code[0].kind == PUSH and code[0].operands == (R64[BP],)


def _copy_return_address(scratch: int, hole: Memory) -> list[Insn]:
    load = make("mov", Memory(SP), R64[scratch]), make("mov", R32[scratch], R32[scratch])
    return [make("mov", Immediate(0), R32[scratch]).done_by(*load), make("mov", R64[scratch], hole)]


def _copy_home(scratch: int, hole: Memory) -> list[Insn]:
    """To later passes the call is as a system call that changes only the scratch register."""
    fetch = make("mov", Memory(DATA_STACK, LATE_SPILL), R64[scratch])
    call = Insn(INDIRECT_CALL, (make("call", Destination(FIND_RETURN_SITE)), fetch))
    call.op, call.writes, call.kills = "syscall", 1 << scratch, 1 << scratch
    return [call, make("mov", R64[scratch], hole)]


def _clear(_: int, hole: Memory) -> list[Insn]:
    return [make("movq", Immediate(0), hole)]


def _choose(function: Function, depths: _Depths) -> None:
    """%r15 stays where the caller left it until there is a frame, and throughout a small leaf."""
    insns = {insn for block in function.blocks for insn in block.body}
    leaps = any(insn.op in (READ_CONTROL, POP_CONTROL) for insn in insns)
    stays = not (leaps or any(insn.kind in (CALL, INDIRECT_CALL) for insn in insns)) and all(
        depth is not None and AT_ENTRY - depth >= LOWEST_BIAS
        for block in function.blocks
        for depth in depths.get(block, ())
    )

    def bias(depth: int | None) -> int:
        return AT_ENTRY - depth if depth is not None and (stays or depth == 0) else 0

    for block in reversed(function.blocks):
        if block.name == function.name or block.name in function.unit.globals:
            continue
        if block in depths:
            block.bias = bias(depths[block][0])
        elif block.next:
            block.bias = block.next.bias
    agreed = True
    for block in function.blocks:
        if block.last.kind == INDIRECT_JUMP:
            block.jump_bias = bias(depths[block][1])
            agreed &= _agree(block, depths)
        elif block.last.kind in (CALL, INDIRECT_CALL) and block.next and block.next in depths:
            at_call, after = depths[block][1], depths[block.next][0]
            if at_call is not None and after is not None and at_call != after:
                block.next = None  # the call does not return
    if not agreed and leaps:
        error = NeedsPolicy1("this function's jumps cannot be followed")
        raise function.unit.blame(error, function.blocks[0])
    for block in () if agreed else function.blocks:
        block.bias = block.jump_bias = AT_ENTRY


def _agree(jump: Block, depths: _Depths) -> bool:
    """Whether every place that the jump may reach within its function expects its bias."""
    targets = jump.function.goto_targets if jump.table is None else jump.table
    targets = [each for each in targets if each in depths or each.next]
    if jump.table is None and depths[jump][1] == 0:  # a tail call cannot land inside a frame
        targets = [each for each in targets if each not in depths or depths[each][0] == 0]
    return all(each.bias == jump.jump_bias for each in targets)
