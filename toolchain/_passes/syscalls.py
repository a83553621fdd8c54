"""Turns `syscall` into a call of the gate. Under policy 1 that is made below the red zone.

Needs: nothing.
Gives: no `syscall` instruction. Each is a guarded sequence of the kind INDIRECT_CALL, whose `op` is
still "syscall" and which changes only %rax, %rcx, %r11 and the flags.
"""

from functools import partial

from occlum_verify.toolchain._analysis.liveness import RED_ZONE, live, move_stack
from occlum_verify.toolchain._ir.guards import guarded
from occlum_verify.toolchain._ir.insn import Insn, Unsupported, make
from occlum_verify.toolchain._ir.isa import CX, FLAGS, R11, mask
from occlum_verify.toolchain._ir.operands import R64, Destination, relative
from occlum_verify.toolchain._ir.unit import Block, Program
from occlum_verify.toolchain._target import Target


def run(program: Program) -> None:
    for unit in program.units:
        unit.replace(lambda insn: insn.op == "syscall", partial(_gate_call, program.target))


def _gate_call(target: Target, block: Block, position: int) -> list[Insn]:
    if live(block, position + 1, FLAGS):
        raise Unsupported("the flags do not survive a system call in the sandbox")
    call = make("call", R64[R11]).copy()
    call.op, call.reads, call.kills = "syscall", block.body[position].reads, mask(CX, R11) | FLAGS
    if block.function.unit.in_libc:
        code = [call.done_by(make("call", Destination("__occlum_syscall")))]
    else:
        call.reads |= 1 << R11
        load = make("mov", relative("__occlum_gate"), R64[R11])
        code = [load, call.done_by(*guarded(target, "call", R11, CX))]
    if target.policy == 2:  # the call touches no data stack
        return code
    return [move_stack(-RED_ZONE), *code, move_stack(RED_ZONE)]
