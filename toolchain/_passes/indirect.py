"""Guards indirect calls and jumps.

Needs: each is through a register. Any trampoline names a stub that takes its chain in %xmm15.
Gives: each is a sequence that reaches only a label. A switch may get new blocks before its cases.
"""

from functools import partial

from occlum_verify.toolchain._analysis.liveness import (
    RED_ZONE,
    free,
    live,
    move_stack,
    top_half_is_live,
)
from occlum_verify.toolchain._analysis.routines import may_follow_use
from occlum_verify.toolchain._ir.directives import Note
from occlum_verify.toolchain._ir.guards import SKIP, TO_SKIP, guarded, in_window, memory_guard
from occlum_verify.toolchain._ir.insn import (
    INDIRECT_CALL,
    INDIRECT_JUMP,
    Insn,
    NeedsPolicy1,
    NoRoom,
    NoRoomForTwo,
    make,
)
from occlum_verify.toolchain._ir.isa import AX, CX, FLAGS, R10, R11, SP, mask
from occlum_verify.toolchain._ir.operands import (
    R8,
    R32,
    R64,
    Destination,
    Immediate,
    Memory,
    Register,
    register,
    relative,
)
from occlum_verify.toolchain._ir.unit import Block, Program
from occlum_verify.toolchain._target import GS_2, MPX, Target


def run(program: Program) -> None:
    for unit in program.units:
        unit.replace(
            lambda insn: insn.kind in (INDIRECT_CALL, INDIRECT_JUMP), partial(_guard, program)
        )


def _guard(program: Program, block: Block, position: int) -> list[Insn]:
    insn, function, target = block.body[position], block.function, program.target
    operand = insn.operands[0]
    assert isinstance(operand, Register)
    address = operand.number
    scratch = R10 if address == R11 else R11
    if program.has_trampolines and function.unit.from_llvm and block.may_jump_within(position):
        if not live(block, position + 1, mask(R10, R11) | FLAGS):  # it may be a tail call
            return [insn.done_by(*_through_trampoline(target, insn.op, address))]
    if block.may_jump_within(position):
        flags_live = target is not MPX and bool(live(block, position + 1, FLAGS))
        unused = free(block, position + 1, 1, 1 << address)
        if block.table and (flags_live or not unused):
            return _switch_saving(target, block, address, flags_live)
        if flags_live:
            raise NoRoom("the flags are in use across this jump, and its guard changes them")
        if not unused and function.written and address == R11 and not _may_pass_chain(block):
            unused = [R10]
        if not unused:
            raise NoRoom("this jump's guard needs a free register; leave %r11 unused")
        scratch = unused[0]
        if target.policy == 2 and not block.table and _is_needed_after(block, position, address):
            unused = free(block, position + 1, 2, 1 << address)
            if unused == [R11] and function.written and not _may_pass_chain(block):
                unused.append(R10)
            if len(unused) < 2:
                raise NoRoomForTwo(
                    "this jump's guard needs two free registers; leave %r10 and %r11 unused"
                )
            return [_by_copy(insn, address, *unused)]
    elif program.has_trampolines and not _may_pass_chain(block):
        return [insn.done_by(*_through_trampoline(target, insn.op, address))]
    elif scratch == R10 and _may_pass_chain(block):
        raise NoRoom("this transfer's guard needs %r10 or %r11, and both may be in use")
    elif target.policy == 2 and address != R11 and (address != AX or function.written):
        if _may_pass_chain(block):
            raise NeedsPolicy1("this transfer's guard needs %r10 and %r11, and one may be in use")
        return [_by_copy(insn, address, R11, R10)]
    return [insn.done_by(*guarded(target, insn.op, address, scratch))]


def _is_needed_after(block: Block, position: int, address: int) -> bool:
    if block.function.unit.from_llvm and not live(block, position + 1, 1 << address):
        return False
    return top_half_is_live(block, address)


def _by_copy(insn: Insn, address: int, copy: int, scratch: int) -> Insn:
    """A guard makes its register a real address, which under policy 2 the program must not see."""
    guard = guarded(GS_2, insn.op, copy, scratch)
    return insn.done_by(make("mov", R32[address], R32[copy]), *guard)


def _may_pass_chain(block: Block) -> bool:
    """Whether an indirect call may take an argument in %r10, the static chain's register."""
    function = block.function
    return may_follow_use(block, R10) if function.written else function.unit.has_static_chain_calls


def _through_trampoline(target: Target, op: str, address: int) -> list[Insn | Note]:
    """Goes to a function. If the address is of data, it takes the two constants from there."""
    at = Memory if target is MPX else in_window
    return [
        make("mov", R64[address], R64[R11]),
        make("lea", relative("__occlum_code_end"), (R32 if target is GS_2 else R64)[R10]),
        make("cmp", R64[R10], R64[R11]),
        make("jb", TO_SKIP),
        *(memory_guard(R11) if target is MPX else ()),
        make("movq", at(R11, 12), register("xmm15")),
        make("mov", at(R11, 2), R64[R11]),
        SKIP,
        *guarded(target, op, R11, R10),
    ]


def _switch_saving(target: Target, block: Block, address: int, flags_live: bool) -> list[Insn]:
    """A switch whose guard must clobber what is live. Its cases restore that on the way in."""
    room = RED_ZONE + 24
    scratch = CX if address == AX and not flags_live else AX
    save = [move_stack(-room), make("mov", R64[scratch], Memory(SP))]
    restore = [make("mov", Memory(SP), R64[scratch]), move_stack(room)]
    if flags_live:
        save += [make("mov", R64[CX], Memory(SP, 8)), make("mov", R64[address], R64[CX])]
        save += [make("lahf"), make("seto", R8[AX]), make("mov", R32[AX], Memory(SP, 16))]
        restore[:0] = [
            *(make("mov", Memory(SP, 16), R32[AX]), make("add", Immediate(127), R8[AX])),
            *(make("sahf"), make("mov", Memory(SP, 8), R64[CX])),
        ]
        address = CX
    _divert_cases(block, restore)
    return [*save, make("jmp", R64[address]).done_by(*guarded(target, "jmp", address, scratch))]


def _divert_cases(switch: Block, code: list[Insn]) -> None:
    """Makes the table of `switch` lead to each case by way of a block that runs `code`."""
    unit = switch.function.unit
    pads = {}
    for case in switch.table or ():
        name = f"{case.name}_{switch.line}"
        pad = Block(switch.function, switch.section, switch.line, name)
        pad.body = [*code, make("jmp", Destination(case.name))]
        pad.labelled = pad.entry = True
        pad.bias = switch.jump_bias
        pads[case.name] = unit.named[name] = pad
    for entry in switch.cases:
        entry.label = pads[entry.label].name
    switch.table = list(pads.values())
    switch.function.blocks += switch.table
    place = unit.blocks.index(switch) + 1
    unit.blocks[place:place] = switch.table
