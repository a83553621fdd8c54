"""Calls through the address of a nested function, without an executable stack.

gcc makes that address point at `movabs $function,%r11; movabs $chain,%r10; jmp *%r11` on the stack.
In a program that has such a trampoline, an indirect call to data reads those two constants instead.
Its guard needs %r10, so the chain travels in %xmm15 to a stub in front of the function.
"""

import re

from occlum_verify.toolchain._guards import guarded, memory_guard
from occlum_verify.toolchain._isa import R10, R11, R64

_EXECUTABLE_STACK = '\t.section\t.note.GNU-stack,"x"'
_NESTED = r"(?m)^\t\.type\t([^.\s]+\.\d+), @function$"


def has_trampolines(text: str) -> bool:
    return _EXECUTABLE_STACK in text


def with_stubs(text: str) -> str:
    """gcc's output, with each nested function's address replaced by that of its stub."""
    stubs = ""
    for name in re.findall(_NESTED, text):
        address = f"\tleaq\t{name}(%rip)"
        if address in text:
            text = text.replace(address, f"\tleaq\t{name}.stub(%rip)")
            stubs += f"{name}.stub: movq %xmm15,%r10; jmp {name}\n"
    text = text.replace(_EXECUTABLE_STACK, _EXECUTABLE_STACK.replace('"x"', '""'))
    return f"{text}\n#APP\n.text\n{stubs}"


def transfer(profile: str, op: str, target: int) -> str:
    """A guarded `jmp` or `call` to a function or a trampoline."""
    check, address = (memory_guard(R11), "{}(%r11)") if profile == "mpx" else ("", "%gs:{}(%r11d)")
    return (
        f"mov {R64[target]},%r11; lea __occlum_code_end(%rip),%r10; cmp %r10,%r11; jb 8f;{check} "
        f"movq {address.format(12)},%xmm15; mov {address.format(2)},%r11; "
        f"8: {guarded(profile, op, R11, R10)}"
    )
