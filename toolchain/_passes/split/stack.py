"""Moves the program's stack from %rsp to %r15, which it changes as seldom as it can.

Needs: `Block.bias` and `Block.jump_bias`. Outside sequences, %rsp is only written, or is a base.
Gives: only calls, returns, sequences and unsplit blocks use %rsp. The unwind information
describes both stacks.
"""

import functools

from occlum_verify.toolchain._analysis.describing import Describer
from occlum_verify.toolchain._ir.directives import Note
from occlum_verify.toolchain._ir.insn import (
    BRANCH,
    CALL,
    INDIRECT_CALL,
    INDIRECT_JUMP,
    NOTES,
    SETTLE_HERE,
    TRAP,
    Insn,
    make,
    notes,
)
from occlum_verify.toolchain._ir.isa import SP
from occlum_verify.toolchain._ir.operands import R32, R64, Memory, Register
from occlum_verify.toolchain._ir.split import AT_ENTRY, DATA_STACK, LOWEST_BIAS
from occlum_verify.toolchain._ir.unit import Block, Program, Unit

_SHORT = range(LOWEST_BIAS, 128)  # the biases that keep the top of the stack a byte's reach away


def run(program: Program) -> None:
    for unit in program.units:
        _separate_edges(unit)
        describer = Describer()
        for block in unit.blocks:
            block.lead = describer.rewritten(block.lead)
            if block.unsplit:
                _describe_unsplit(block, describer)
            else:
                _Splitter(block, describer).run()
        unit.tail = describer.rewritten(unit.tail)


def _separate_edges(unit: Unit) -> None:
    """Where a branch's two ways expect different biases, a block on the second makes the change."""
    blocks = []
    for block in unit.blocks:
        blocks.append(block)
        if block.last.kind == BRANCH and block.next and not block.unsplit:
            bias = _bias_of_target(unit, block.last)
            if bias != block.next.bias:
                between = Block(block.function, block.section, block.line)
                between.bias, between.next, block.next = bias, block.next, between
                block.function.blocks.append(between)
                blocks.append(between)
    unit.blocks = blocks


def _describe_unsplit(block: Block, describer: Describer) -> None:
    body = []
    for insn in block.body:
        said = (
            describer.rewritten(insn.code)
            if insn.kind == NOTES
            else describer.unsplit(block.unsplit)
        )
        body += [notes(said)] if said else []
        body += [insn] if insn.kind != NOTES else []
    block.body = body


def _bias_of_target(unit: Unit, insn: Insn) -> int:
    target = unit.local(insn.target)
    return target.bias if target else AT_ENTRY


@functools.cache
def _on_data_stack(insn: Insn, bias: int) -> Insn:
    memory = insn.memory
    if memory and memory.base == SP:
        moved = Memory(DATA_STACK, memory.displacement.plus(bias), memory.index, memory.scale)
        insn = insn.with_operand(memory, moved)
        last = insn.operands[-1]
        if insn.op == "lea" and moved == Memory(DATA_STACK) and last is R32[insn.result]:
            return make("mov", R32[DATA_STACK], last)
    if not insn.writes & 1 << SP:
        return insn
    first = insn.operands[0]
    if insn.op in ("mov", "lea"):  # the pointer is confined next, which starts with this cut
        return make(
            insn.op, R32[first.number] if isinstance(first, Register) else first, R32[DATA_STACK]
        )
    return insn.with_operand(R64[SP], R64[DATA_STACK])


class _Splitter:
    """Rewrites one block. Between two points that need a bias, %r15 moves once if it can."""

    def __init__(self, block: Block, describer: Describer) -> None:
        self._block = block
        self._describer = describer
        self._bias = block.bias
        self._body: list[Insn] = []
        self._notes: list[Note] = []

    def run(self) -> None:
        block, describer = self._block, self._describer
        describer.start_block()
        falls = block.next and block.falls and not block.next.unsplit
        at_end = block.next.bias if block.next and falls else None
        goals = self._goals(at_end)
        for position, insn in enumerate(block.body):
            if insn.kind == NOTES:
                self._notes += describer.rewritten(insn.code)
            elif insn.kind < CALL and not (insn.reads | insn.writes) & 1 << SP:
                self._add(insn)
            elif (step := insn.stack_step) is not None:
                describer.place(self._bias)
                self._bias += step
                goal, is_last = goals[position]
                if goal is not None and (is_last or (self._bias not in _SHORT and goal in _SHORT)):
                    self._move_to(goal)
                elif self._bias not in _SHORT:
                    self._move_to(0)
            else:
                self._move_to(self._needed(insn))
                self._add(insn if insn.parts else _on_data_stack(insn, self._bias))
                if insn.writes & 1 << SP:
                    self._bias = 0
                    self._body.append(SETTLE_HERE)
        self._move_to(at_end)
        block.body = self._body + ([notes(self._notes)] if self._notes else [])

    def _needed(self, insn: Insn) -> int | None:
        """The bias that the instruction must run with, if it minds."""
        if insn.kind < CALL:
            return 0 if insn.writes & 1 << SP and insn.op not in ("mov", "lea") else None
        if insn.kind == TRAP or insn.op == "syscall":
            return None
        if insn.kind in (CALL, INDIRECT_CALL):
            return _bias_of_target(self._block.function.unit, insn) - AT_ENTRY
        if insn.kind == INDIRECT_JUMP:
            return self._block.jump_bias
        return _bias_of_target(self._block.function.unit, insn)

    def _goals(self, goal: int | None) -> dict[int, tuple[int | None, bool]]:
        """For each step: the bias after it that needs no further move, and if it is the last."""
        goals, is_last = {}, True
        body = self._block.body
        for position in reversed(range(len(body))):
            insn = body[position]
            if insn.kind < CALL and not insn.writes & 1 << SP:
                continue
            if (step := insn.stack_step) is not None:
                goals[position] = goal, is_last
                goal, is_last = None if goal is None else goal - step, False
            elif insn.op != "syscall":
                goal, is_last = self._needed(insn), True
        return goals

    def _move_to(self, bias: int | None) -> None:
        if bias is not None and bias != self._bias:
            amount = self._bias - bias
            self._add(make("lea", Memory(DATA_STACK, amount), R64[DATA_STACK]))
            self._describer.moved(amount)
            self._bias = bias

    def _add(self, insn: Insn) -> None:
        self._describer.place(self._bias)
        self._notes += self._describer.news()
        if self._notes:
            self._body.append(notes(self._notes))
            self._notes = []
        self._body.append(insn)
