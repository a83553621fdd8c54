"""Has %rsp made fit for a label once, where a frame is made, rather than at every switch.

Needs: nothing.
Gives: SETTLE_HERE after each `sub` from %rsp in a function that has labels inside it.
"""

from occlum_verify.toolchain._ir.insn import SETTLE_HERE, Insn
from occlum_verify.toolchain._ir.isa import SP
from occlum_verify.toolchain._ir.unit import Block, Program


def run(program: Program) -> None:
    for unit in program.units:
        functions = {block.function for block in unit.blocks if block.table}
        functions.update(each for each in unit.functions if each.goto_targets)
        for function in functions:
            for block in function.blocks:
                _settle(block)


def _settle(block: Block) -> None:
    body: list[Insn] = []
    for insn in block.body:
        body.append(insn)
        if insn.op == "sub" and insn.writes & 1 << SP:
            body.append(SETTLE_HERE)
    block.body = body
