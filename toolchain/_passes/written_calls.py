"""Refuses hand-written code that keeps a value, across its own call, where a return destroys it.

Needs: the code as it was written.
Gives: %r10, %r11 and the flags are dead after every call within a file. It changes nothing.
"""

from occlum_verify.toolchain._analysis.liveness import live
from occlum_verify.toolchain._ir.insn import Insn, Unsupported
from occlum_verify.toolchain._ir.isa import FLAGS, R10, R11, mask
from occlum_verify.toolchain._ir.unit import Block, Program


def run(program: Program) -> None:
    for unit in program.units:
        if any(function.written for function in unit.functions):
            unit.replace(lambda insn: insn.written, _check)


def _check(block: Block, position: int) -> list[Insn]:
    call = block.body[position]
    if call.target in block.function.unit.named:
        if live(block, position + 1, mask(R10, R11) | FLAGS, arguments=False):
            raise Unsupported("%r10, %r11 and the flags do not survive a call in the sandbox")
    return [call]
