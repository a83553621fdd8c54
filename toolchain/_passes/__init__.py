"""The passes, in order. Each is a file whose `run(program)` changes the program in place.

A pass's docstring is its contract: what it needs of the code, and what it gives. It imports no
other pass, and neither reads nor writes assembly text. docs/toolchain.md says how to add one.
"""

from collections.abc import Callable

from occlum_verify.toolchain._ir.unit import Program
from occlum_verify.toolchain._passes import (
    accesses_gs,
    accesses_mpx,
    bit_tests,
    constants,
    hoist,
    indirect,
    labels,
    padding,
    returns,
    settle,
    simplify,
    syscalls,
    thread_local,
    trampolines,
    traps,
    written_calls,
)
from occlum_verify.toolchain._target import GS, MPX, TARGETS, Target

PASSES: list[tuple[Callable[[Program], None], tuple[Target, ...]]] = [
    # The code is still an ordinary program. What a pass adds here is sandboxed like the rest.
    (trampolines.run, TARGETS),
    (written_calls.run, TARGETS),
    (simplify.run, TARGETS),
    # From here on, add no indirect call or jump, and no system call.
    (indirect.run, TARGETS),
    (syscalls.run, TARGETS),
    # From here on, add no operand that these would have to change.
    (thread_local.run, TARGETS),
    (bit_tests.run, TARGETS),
    (constants.run, TARGETS),
    # From here on, add no call or return.
    (returns.run, TARGETS),
    (padding.run, TARGETS),
    (settle.run, TARGETS),
    # From here on, what is added must obey the policy by itself.
    (accesses_gs.run, (GS,)),
    (accesses_mpx.run, (MPX,)),
    (traps.run, TARGETS),
    (hoist.run, (MPX,)),
    (labels.run, TARGETS),
]


def run_passes(program: Program) -> None:
    for run, targets in PASSES:
        if program.target in targets:
            for unit in program.units:
                unit.dead.clear()
            run(program)
