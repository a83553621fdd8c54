"""The passes that only policy 2 has. `_ir/split.py` describes the code that they make."""

from occlum_verify.toolchain._passes.split import (
    accesses,
    checked_calls,
    epilogues,
    fitness,
    frames,
    homes,
    labels,
    offsets,
    pieces,
    pushes,
    stack,
    unsplit_plan,
    unsplit_stack,
    vault,
)

__all__ = [
    "accesses",
    "checked_calls",
    "epilogues",
    "fitness",
    "frames",
    "homes",
    "labels",
    "offsets",
    "pieces",
    "pushes",
    "stack",
    "unsplit_plan",
    "unsplit_stack",
    "vault",
]
