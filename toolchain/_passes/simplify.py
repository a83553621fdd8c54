"""Replaces a few instructions by plainer ones, so that later passes need not know them.

Needs: nothing.
Gives: no `leave`; no trap but `ud2`; no direct call or jump to an undefined weak symbol, which
would go through a PLT; and every indirect call or jump is through a register.
"""

from occlum_verify.toolchain._analysis.liveness import live
from occlum_verify.toolchain._ir.insn import (
    BRANCH,
    INDIRECT_CALL,
    INDIRECT_JUMP,
    TRAP,
    Insn,
    NoRoom,
    Unsupported,
    make,
)
from occlum_verify.toolchain._ir.isa import BP, R11, SP
from occlum_verify.toolchain._ir.operands import R64, relative
from occlum_verify.toolchain._ir.unit import Block, Program, Unit


def run(program: Program) -> None:
    for unit in program.units:
        _simplify(unit)


def _simplify(unit: Unit) -> None:
    undefined_weak = unit.weak - unit.named.keys() - unit.defined_aliases

    def wanted(insn: Insn) -> bool:
        if insn.memory:
            return insn.kind in (INDIRECT_CALL, INDIRECT_JUMP)
        return insn.op == "leave" or insn.kind == TRAP or insn.target in undefined_weak

    unit.replace(wanted, _plainer)


def _plainer(block: Block, position: int) -> list[Insn]:
    insn = block.body[position]
    if insn.op == "leave":
        return [make("mov", R64[BP], R64[SP]), make("pop", R64[BP])]
    if insn.kind == TRAP:
        return [make("ud2")]
    if insn.kind == BRANCH:
        raise Unsupported("a conditional branch to a weak symbol cannot be instrumented")
    if insn.memory and block.may_jump_within(position) and live(block, position + 1, 1 << R11):
        raise NoRoom("this jump needs %r11, which is in use")
    pointer = insn.memory or relative(insn.target, "GOTPCREL")
    return [make("mov", pointer, R64[R11]), make(insn.op, R64[R11])]
