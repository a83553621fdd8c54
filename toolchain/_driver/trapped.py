"""What is said of a file whose instructions outside the policy have become traps."""

import os
import sys

from occlum_verify.common.escape import printable
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._driver.options import Options
from occlum_verify.toolchain._ir.insn import Unsupported
from occlum_verify.toolchain._source import Trapped
from occlum_verify.toolchain._tools import Scratch

# A compiler uses these in plain C, where nothing asks first whether the CPU has them.
_UNASKED = ("AVX512F", "XOP", "FMA4", "TBM", "SSE4A", "GFNI", "AVXVNNI", "3dNOW")


def check_machine(trapped: Trapped, options: Options, scratch: Scratch) -> None:
    """Refuses a build for a CPU that has more than the policy, since any function could trap."""
    machine = [flag for flag in options.compiler if flag.startswith(("-march=", "-mno-"))]
    names = [flag for flag in machine if flag.startswith("-march=")]
    if not names or names[-1] == "-march=native":
        return
    macros = scratch.path(".txt")
    command = [options.cc.program, *machine, "-w", "-dM", "-E", "-x", "c", os.devnull]
    tools.run(command, stdout=macros)
    defined = tools.read_text(macros).split()
    if any(f"__{each}__" in defined for each in _UNASKED):
        error = Unsupported(
            f"{names[-1]} gives `{trapped.instruction}`, which the sandbox policy forbids, like "
            "AVX-512; the limit is -march=x86-64-v3"
        )
        error.where = trapped.where
        raise error


def warn(trapped: Trapped) -> None:
    more = f" and {trapped.count - 1} more are" if trapped.count > 1 else " is"
    text = (
        f"{trapped.where}: `{trapped.instruction}`{more} outside the sandbox policy, and will trap "
        "if run; cpuid denies such features"
    )
    print(f"occlum-cc: warning: {printable(text)}", file=sys.stderr)
