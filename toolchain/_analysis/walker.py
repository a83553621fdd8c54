"""Follows what the verifier will know, and guards each access that this does not prove safe.

A pass supplies the guards of its profile, by a subclass.
"""

import functools
import heapq

from occlum_verify.toolchain._analysis import facts
from occlum_verify.toolchain._analysis.facts import AT_LABEL, STACK, reaches
from occlum_verify.toolchain._analysis.liveness import live
from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._ir.directives import Note
from occlum_verify.toolchain._ir.guards import SKIP, STACK_SLACK, TO_SKIP
from occlum_verify.toolchain._ir.insn import (
    CALL,
    INDIRECT_CALL,
    INDIRECT_JUMP,
    PLAIN,
    POP,
    PUSH,
    RETURN,
    SETTLE,
    SETTLE_HERE,
    STRING,
    Insn,
    Unsupported,
    make,
)
from occlum_verify.toolchain._ir.isa import FLAGS, SP
from occlum_verify.toolchain._ir.operands import R32, Memory
from occlum_verify.toolchain._ir.unit import Block, State, Unit

Code = tuple[Insn | Note, ...]

_sequence = functools.cache(Insn.done_by)


class Walk:
    """One walk through a block: the state so far, and the code for the items that need guards."""

    def __init__(self, block: Block, entry: State) -> None:
        self.block = block
        self.state = dict(entry)
        self.changes: dict[int, Code] = {}  # by position
        self.on_fall: Code | None = None
        self.checks: list[tuple[int, int]] = []  # as in Block
        self.restored = 0  # registers saved and restored so far, which loses their facts
        self.held: tuple[Memory, int] | None = None  # a checked address, and the scratch it is in


class Walker:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit

    def guard(self, walk: Walk, position: int, memory: Memory) -> Code:
        """The instruction, with its explicit operand made safe."""
        raise NotImplementedError

    def confine(self, walk: Walk, position: int, register: int) -> Code:
        """Code after which `register` is near the region, and unchanged if it was inside it."""
        raise NotImplementedError

    def run(self) -> None:
        for block, walk in self._solve().items():
            for position, code in walk.changes.items():
                block.body[position] = _sequence(block.body[position], *code)
            if walk.on_fall is not None:
                block.after.append(_sequence(SETTLE_HERE, *walk.on_fall))
            block.facts, block.checks = walk.state, walk.checks

    def _solve(self) -> dict[Block, Walk]:
        """Walks the blocks until no entry state changes, and keeps the last walk of each."""
        blocks = self.unit.blocks
        place = {block: index for index, block in enumerate(blocks)}
        entries = {block: AT_LABEL for block in blocks if block.entry}
        work = [place[block] for block in entries]
        queued = set(work)
        walks: dict[Block, Walk] = {}
        while work:
            index = heapq.heappop(work)
            queued.remove(index)
            block = blocks[index]
            walks[block] = self._walk(block, entries[block])
            state, widened = walks[block].state, None
            inner = self.unit.successors(block)[0] if block.last.kind != INDIRECT_JUMP else ()
            for successor in inner:
                if successor.entry:
                    continue
                new = state
                if successor.name:
                    new = widened = facts.widened(state) if widened is None else widened
                    if successor in entries:
                        new = facts.joined(entries[successor], new)
                if new != entries.get(successor):
                    entries[successor] = new
                    if place[successor] not in queued:
                        queued.add(place[successor])
                        heapq.heappush(work, place[successor])
        for block in blocks:
            if block not in walks:
                walks[block] = self._walk(block, {})
        return walks

    def _walk(self, block: Block, entry: State) -> Walk:
        walk = Walk(block, entry)
        state, data = walk.state, self.unit.data_sizes
        for position, insn in enumerate(block.body):
            memory = insn.memory
            try:
                if memory and insn.size and memory.registers:
                    self._explicit(walk, position, memory)
                if insn.kind > PLAIN:
                    walk.held = None
                    self._implicit(walk, position)
            except Unsupported as error:
                error.where = self.unit.locate(block.line, insn.source)
                raise
            if insn.writes:
                facts.apply(state, insn, data)
                if walk.held and insn.writes & (walk.held[0].registers | 1 << walk.held[1]):
                    walk.held = None
        if block.next and block.next.entry and block.falls:
            walk.on_fall = self._settle(walk, len(block.body))
        return walk

    def _explicit(self, walk: Walk, position: int, memory: Memory) -> None:
        insn, state = walk.block.body[position], walk.state
        # A push or pop may have to remake %rsp first, and that changes what is known.
        if (
            self.unit.optimize
            and facts.is_safe(state, memory, insn.size)
            and (insn.kind == PLAIN or reaches(state.get(STACK), -8, 16))
        ):
            facts.accessed(state, insn, memory)
        else:
            walk.changes[position] = self.guard(walk, position, memory)

    def _implicit(self, walk: Walk, position: int) -> None:
        """Handles the accesses through %rsp, %rsi and %rdi, and what a label asks of %rsp."""
        insn, state = walk.block.body[position], walk.state
        kind = insn.kind
        before: Code = ()
        after: Code = ()
        if kind == STRING:
            for pointer in isa.STRINGS.get(insn.op, (isa.DI,)):
                if not (self.unit.optimize and reaches(state.get(1 << pointer), 0, 16)):
                    before += self.confine(walk, position, pointer)
            if before and insn.prefixes:  # with a count of zero, the pointers may be anything
                widened = facts.widened(state)
                state.clear()
                state.update(widened)
                before, after = (make("jrcxz", TO_SKIP), *before), (SKIP,)
        elif kind in (PUSH, POP, RETURN, CALL, INDIRECT_CALL):
            offset = 0 if kind in (POP, RETURN) else -8
            # The sequences of these two may hold a branch target.
            known = facts.widened(state) if kind in (RETURN, INDIRECT_CALL) else state
            if not reaches(known.get(STACK), offset, 8):
                before = self.confine(walk, position, SP)
            if kind < CALL:
                facts.move_stack(state, offset, 8 if kind == POP else -8)
            else:
                state.clear()
                state.update(AT_LABEL)
        elif kind in (SETTLE, INDIRECT_JUMP):
            before = self._settle(walk, position)
        elif insn.target:
            target = self.unit.local(insn.target)
            if not target or target.entry:
                before = self._settle(walk, position)
        if before:
            walk.changes[position] = before + walk.changes.get(position, insn.code) + after

    def _settle(self, walk: Walk, position: int) -> Code:
        """Code that brings %rsp within what a label assumes."""
        fact = walk.state.get(STACK)
        if fact and fact[0] >= -STACK_SLACK and fact[1] <= STACK_SLACK:
            return ()
        if reaches(fact, 0, 4) and not live(walk.block, position, FLAGS):
            facts.learn(walk.state, STACK, 0)
            return (make("test", R32[isa.AX], Memory(SP)),)
        return self.confine(walk, position, SP)
