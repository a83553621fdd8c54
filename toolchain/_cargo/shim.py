"""Assembly for the allocator shim, the one object for which rustc writes none.

Its functions only pass a call on or return a constant, so objdump's listing serves as their source.
"""

import re
import subprocess

from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain._tools import BuildError, find_tool

_MARK = "__rust_no_alloc_shim_is_unstable"
_FUNCTION = re.compile(r"^0+ <(\w+)>:\n((?:.+\n)+)", re.MULTILINE)
_FORWARD = re.compile(r"(jmp|call)q? +\w+ <.*>\n\s+\w+: R_X86_64_PLT32\t(\w+)-0x4$", re.MULTILINE)
_PLAIN = re.compile(r"(push|pop|mov|xor)\w* +[%$\w,]+|retq?|ud2|(jmp|call) \w+@PLT")


def assembly(path: str) -> bytes:
    elf = objects.Elf(objects.read(path))
    if not any(_MARK in name for name in elf.global_symbols()):
        raise BuildError(f"{path}: rustc wrote no assembly for this; build it with cargo occlum")
    command = [find_tool("objdump"), "-dr", "--no-show-raw-insn", path]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    lines = []
    for name, body in _FUNCTION.findall(listing):
        code = [
            each.partition("\t")[2].strip()
            for each in _FORWARD.sub(r"\1 \2@PLT", body).splitlines()
        ]
        if unknown := [each for each in code if not _PLAIN.fullmatch(each)]:
            raise BuildError(
                f"{path}: this rustc's allocator shim has `{unknown[0]}`, which cargo occlum does "
                "not expect; use an older Rust"
            )
        lines += [f'\t.section\t.text.{name},"ax",@progbits', f"\t.globl\t{name}"]
        lines += [f"\t.type\t{name},@function", f"{name}:"]
        lines += ["\t" + "\t".join(each.split()) for each in code]
        lines.append(f"\t.size\t{name}, .-{name}")
    for section, _, _, size in elf.placed:  # flags, up to Rust 1.88
        kind, _, name = section[1:].partition(".")
        if kind in ("bss", "data", "rodata"):
            data = ",".join(map(str, elf.section(section).ljust(size, b"\0")))
            lines += ["\t.data", f"\t.globl\t{name}", f"{name}:", f"\t.byte\t{data}"]
    return "\n".join([*lines, ""]).encode()
