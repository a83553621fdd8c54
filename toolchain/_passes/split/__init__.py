"""The passes that only policy 2 has. `_ir/split.py` describes the code that they make."""

from occlum_verify.toolchain._passes.split import (
    accesses,
    epilogues,
    fitness,
    frames,
    labels,
    offsets,
    pushes,
    stack,
    unsplit_plan,
    unsplit_stack,
)

__all__ = [
    "accesses",
    "epilogues",
    "fitness",
    "frames",
    "labels",
    "offsets",
    "pushes",
    "stack",
    "unsplit_plan",
    "unsplit_stack",
]
