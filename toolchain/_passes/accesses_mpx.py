"""Puts a bound check before each memory access that the range analysis cannot prove safe.

Needs: the final calls, jumps and returns, and operands that the policy allows. It does not look
inside a sequence, whose accesses must be those of the instruction that it stands for.
Gives: every access is safe, and %rsp is fit for a label on each way into one. Items keep their
positions. `Block.facts` and `Block.checks` are set.
"""

from occlum_verify.toolchain._analysis import facts
from occlum_verify.toolchain._analysis.facts import STACK, reaches
from occlum_verify.toolchain._analysis.liveness import NEEDS_REX, RED_ZONE, borrow
from occlum_verify.toolchain._analysis.walker import Code, Walk, Walker
from occlum_verify.toolchain._ir.guards import memory_guard
from occlum_verify.toolchain._ir.insn import PLAIN, Insn, make
from occlum_verify.toolchain._ir.isa import FLAGS, OVERWRITES, SP
from occlum_verify.toolchain._ir.operands import R64, Memory, Register
from occlum_verify.toolchain._ir.unit import Program


def run(program: Program) -> None:
    for unit in program.units:
        _Mpx(unit).run()


class _Mpx(Walker):
    def guard(self, walk: Walk, position: int, memory: Memory) -> Code:
        insn, state = walk.block.body[position], walk.state
        if facts.checks_base(memory, memory.offset, insn.size):
            register = memory.base or 0
        elif insn.kind == PLAIN and (table := facts.table_of(state, memory, insn.size)) is not None:
            register = table
            facts.learn(state, 1 << table, 0)
        else:
            return self._reuse(walk, insn, memory) or self._through_scratch(walk, position, memory)
        if not walk.restored & 1 << register:
            walk.checks.append((position, register))
        facts.accessed(state, insn, memory)
        return (*memory_guard(register), insn)

    def confine(self, walk: Walk, position: int, register: int) -> Code:
        facts.learn(walk.state, 1 << register, 0)
        return memory_guard(register)

    def _reuse(self, walk: Walk, insn: Insn, memory: Memory) -> Code:
        """The access through the scratch register that holds a checked address nearby, if any."""
        if walk.held and self.unit.optimize and insn.kind == PLAIN:
            held, register = walk.held
            same = (held.base, held.index, held.scale) == (memory.base, memory.index, memory.scale)
            if same and held.offset is not None and memory.offset is not None:
                distance = memory.offset - held.offset
                if reaches((0, 0), distance, insn.size) and not insn.has_high_byte:
                    return (insn.with_operand(memory, Memory(register, distance)),)
        return ()

    def _through_scratch(self, walk: Walk, position: int, memory: Memory) -> Code:
        """Computes the address in a register, checks that, and makes the access through it."""
        insn, state = walk.block.body[position], walk.state
        before: list[Insn] = []
        after: list[Insn] = []
        if insn.op in OVERWRITES and len(insn.operands) == 2 and insn.kills & ~FLAGS & ~STACK:
            register = insn.result  # a load is about to replace it anyway
        else:
            (register,), before, after = borrow(walk.block, position, 1, _avoided(insn))
        address = memory
        stack_check: Code = ()
        if before:
            walk.restored |= 1 << register
            if not reaches(state.get(STACK), -RED_ZONE - 8, 8):
                stack_check = self.confine(walk, position, SP)
            if memory.base == SP:
                moved = memory.displacement.plus(RED_ZONE + 8)
                address = Memory(SP, moved, memory.index, memory.scale)
        facts.forget(state, 1 << register)
        walk.held = None if before else (memory, register)
        return (
            *(*stack_check, *before, make("lea", address, R64[register]), *memory_guard(register)),
            *(insn.with_operand(memory, Memory(register)), *after),
        )


def _avoided(insn: Insn) -> int:
    """%rsp may move to save a register if the instruction uses it only in its address."""
    avoid = insn.reads | insn.writes | (NEEDS_REX if insn.has_high_byte else 0)
    names_stack = any(isinstance(each, Register) and each.number == SP for each in insn.operands)
    return avoid | STACK if insn.kind != PLAIN or names_stack else avoid & ~STACK
