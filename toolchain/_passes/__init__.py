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
    cpu_features,
    gathers,
    hoist,
    indirect,
    labels,
    padding,
    parking,
    returns,
    settle,
    simplify,
    split,
    stores,
    syscalls,
    thread_local,
    trampolines,
    traps,
    written,
)
from occlum_verify.toolchain._target import GS, GS_2, MPX, POLICY_1, TARGETS, Target

PASSES: list[tuple[Callable[[Program], None], tuple[Target, ...]]] = [
    (split.vault.run, TARGETS),
    # The code is still an ordinary program. What a pass adds here is sandboxed like the rest.
    (trampolines.run, TARGETS),
    (written.calls.run, TARGETS),
    (split.unsplit_plan.run, (GS_2,)),
    (split.fitness.run, (GS_2,)),
    (split.frames.run, (GS_2,)),
    (written.jumps.run, TARGETS),
    (cpu_features.run, TARGETS),
    (gathers.run, TARGETS),
    (parking.run, TARGETS),
    (simplify.run, TARGETS),
    (split.pushes.run, (GS_2,)),
    # From here on, add no indirect call or jump, and no system call.
    (split.checked_calls.run, (GS_2,)),
    (indirect.run, TARGETS),
    (syscalls.run, TARGETS),
    # From here on, add no operand that these would have to change.
    (thread_local.run, TARGETS),
    (bit_tests.run, TARGETS),
    (constants.run, TARGETS),
    (split.offsets.run, (GS_2,)),
    # From here on, add no call or return.
    (returns.run, POLICY_1),
    (split.labels.run, (GS_2,)),
    (split.homes.run, (GS_2,)),
    (padding.run, TARGETS),
    (stores.run, (GS_2,)),
    (settle.run, POLICY_1),
    (split.unsplit_stack.run, (GS_2,)),
    (split.stack.run, (GS_2,)),
    (split.epilogues.run, (GS_2,)),
    # From here on, what is added must obey the policy by itself.
    (accesses_gs.run, (GS,)),
    (accesses_mpx.run, (MPX,)),
    (split.accesses.run, (GS_2,)),
    (traps.run, TARGETS),
    (hoist.run, (MPX,)),
    (labels.run, TARGETS),
    (split.pieces.run, (GS_2,)),
]


def run_passes(program: Program) -> None:
    for run, targets in PASSES:
        if program.target in targets:
            for unit in program.units:
                unit.dead.clear()
            run(program)
