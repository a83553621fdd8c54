"""Under policy 2, sends through %gs each access that is not close to %r15, and keeps %r15 near.

Pointers are offsets, so nothing is known of any other register. Every block starts and ends with
what a label assumes of %r15, so no proof reaches further than its block. In an unsplit
block it is %rsp that is near, unless it moves.

Needs: the final calls, jumps and returns, and operands that the policy allows. It does not look
inside a sequence.
Gives: every access is safe, and %r15 is fit for a label at each call and at the end of each block.
"""

import functools

from occlum_verify.toolchain._analysis import facts
from occlum_verify.toolchain._analysis.liveness import free, live
from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._ir.directives import Note
from occlum_verify.toolchain._ir.guards import SKIP, STACK_SLACK, TO_SKIP, WINDOW_BASE, in_window
from occlum_verify.toolchain._ir.insn import CALL, SETTLE, STRING, TRAP, Insn, make
from occlum_verify.toolchain._ir.isa import FLAGS
from occlum_verify.toolchain._ir.operands import R8, R32, R64, Immediate, Memory
from occlum_verify.toolchain._ir.split import DATA_STACK, LATE_SPILL, MOVING
from occlum_verify.toolchain._ir.unit import Block, Program, State

_KEY = 1 << DATA_STACK
_AT_LABEL = (-STACK_SLACK, STACK_SLACK)
_PROBE = make("test", R8[isa.AX], Memory(DATA_STACK))  # a byte, which any store can forward


def run(program: Program) -> None:
    for unit in program.units:
        for block in unit.blocks:
            block.body = _guarded(block)


def _guarded(block: Block) -> list[Insn]:
    body: list[Insn] = []
    state: State = {1 << isa.SP: (0, 0)} if block.unsplit else {_KEY: _AT_LABEL}
    if block.unsplit == MOVING:
        state = {}
    optimize = block.function.unit.optimize
    for position, insn in enumerate(block.body):
        memory = insn.memory
        if insn.kind == SETTLE:
            body += _confine_stack(block, position, is_cut=body[-1].op in ("mov", "lea"))
            state = {_KEY: (0, 0)}
            continue
        if insn.kind >= CALL and insn.kind != TRAP and not block.unsplit:
            body += _settle(block, position, state)
            state = {_KEY: _AT_LABEL}
        elif insn.kind == STRING:
            insn, state = _string(block, position), facts.widened(state)
        elif memory and memory.registers and (insn.size or insn.op.startswith("prefetch")):
            if not (optimize and facts.is_safe(state, memory, insn.size)):
                insn = _through_gs(insn)
            elif insn.size:
                facts.accessed(state, insn, memory)
        if insn.writes & _KEY and not block.unsplit:
            facts.apply(state, insn, {})
        body.append(insn)
    if block.last.kind < CALL and block.next and not (block.unsplit or block.next.unsplit):
        body += _settle(block, len(block.body), state)
    return body


@functools.cache
def _through_gs(insn: Insn) -> Insn:
    old = insn.memory
    assert old
    return insn.with_operand(old, in_window(old.base, old.displacement, old.index, old.scale))


def _settle(block: Block, position: int, state: State) -> list[Insn]:
    """Code that brings %r15 within what a label assumes."""
    fact = state.get(_KEY)
    if fact and fact[0] >= -STACK_SLACK and fact[1] <= STACK_SLACK:
        return []
    is_close, flags_live = facts.reaches(fact, 0, 4), live(block, position, FLAGS)
    if is_close and not flags_live:
        return [_PROBE]
    for spare in free(block, position, 1, 0):
        if is_close:
            return [make("movzbl", Memory(DATA_STACK), R32[spare])]
        if not flags_live:  # %r15 stays whole, for a debugger that finds the frame by it
            return [
                make("mov", R32[DATA_STACK], R32[spare]),
                make("add", WINDOW_BASE, R64[spare]),
                make("mov", R64[spare], R64[DATA_STACK]),
            ]
    return _confine_stack(block, position, is_cut=False)


def _confine_stack(block: Block, position: int, *, is_cut: bool) -> list[Insn]:
    """A signal's frame is placed by the low half of %r15, which this never changes."""
    cut = [] if is_cut else [_cut(DATA_STACK)]
    return cut + _add_base(block, position, (DATA_STACK,), 0)


def _cut(register: int) -> Insn:
    return make("mov", R32[register], R32[register])


def _add_base(block: Block, position: int, registers: tuple[int, ...], avoid: int) -> list[Insn]:
    if not live(block, position, FLAGS):
        return [make("add", WINDOW_BASE, R64[each]) for each in registers]
    spare = free(block, position, 1, avoid)
    base = spare[0] if spare else isa.DX
    steps = [make("mov", WINDOW_BASE, R64[base])]
    steps += [make("lea", Memory(base, 0, each), R64[each]) for each in registers]
    if spare:
        return [*steps, make("mov", Immediate(0), R32[base])]
    slot = in_window(isa.SP if block.unsplit else DATA_STACK, LATE_SPILL)
    return [make("mov", R64[base], slot), *steps, make("mov", slot, R64[base])]


def _string(block: Block, position: int) -> Insn:
    """Its pointers are real addresses only while it runs."""
    insn = block.body[position]
    pointers = isa.STRINGS.get(insn.op, (isa.DI,))
    cuts = [_cut(each) for each in pointers]
    code: list[Insn | Note] = [*cuts, *_add_base(block, position, pointers, insn.reads)]
    code += [insn, *cuts]
    if insn.prefixes:  # with a count of zero, the pointers may be anything
        code = [make("jrcxz", TO_SKIP), *code, SKIP]
    return insn.done_by(*code)
