"""Programs with sections, symbols and DWARF, built with binutils and plain gcc."""

import struct
import subprocess
from pathlib import Path

from tests.support import elf

SCRIPT = """
ENTRY(_start)
PHDRS { code PT_LOAD FLAGS(5); data PT_LOAD FLAGS(6); note PT_NOTE; }
SECTIONS {
  . = 0x1000;
  .text : { *(.text*) } :code
  . = 0x80000;
  .note.occlum : { *(.note.occlum) } :data :note
  .data : { data = .; *(.data* .rodata* .bss*) . += 0x2000; } :data
  /DISCARD/ : { *(.eh_frame .note.gnu.* .comment) }
}
"""

LEGACY_C = """\
static int __attribute__((noinline)) twice(int *p)
{
    return *p * 2;
}

int sum(int *values, int n)
{
    int total = 0;
    for (int i = 0; i < n; i++)
        total += values[i];
    return total;
}

int peek(int *p)
{
    return twice(p + 1);
}
"""
CALLS_LEGACY = "call sum; cfi_label; call peek; cfi_label"


def link(directory, body, *, profile="gs", c=None, cflags=("-g",), name="app.elf"):
    """`body` starts on line 1 of start.s, after `_start`. `c` is compiled as legacy.c."""
    directory = Path(directory)
    (directory / "link.ld").write_text(SCRIPT)
    (directory / "macros.s").write_text(
        elf.MACROS[profile]
        + '.section .note.occlum,"a",@note; .balign 4; .long 7, 8, 1; .asciz "Occlum"; .balign 4\n'
        + f".long 1, {elf.PROFILES[profile]}\n"
        + '.section .note.GNU-stack,"",@progbits\n.text\n'
    )
    (directory / "start.s").write_text(
        f'.include "macros.s"; .globl _start; _start: cfi_label; {body}\n7777: ud2\n'
    )
    commands = [["as", "-g", "start.s", "-o", "start.o"]]
    if c is not None:
        (directory / "legacy.c").write_text(c)
        commands.append(["gcc", "-O1", "-fPIE", "-fcf-protection=none", *cflags, "-c", "legacy.c"])
    objects = ["start.o", *(["legacy.o"] if c is not None else [])]
    commands.append(["ld", "-T", "link.ld", *objects, "-o", name])
    for command in commands:
        subprocess.run(command, cwd=directory, check=True)
    # The code is position-independent, and linking it as such would only add dynamic sections.
    data = bytearray((directory / name).read_bytes())
    struct.pack_into("<H", data, 16, 3)
    (directory / name).write_bytes(data)
    return directory / name


def section_header(data, name):
    """The file offset of a section's header."""
    start, total, names_index = struct.unpack_from("<Q12xHH", data, 40)
    names = struct.unpack_from("<Q", data, start + 64 * names_index + 24)[0]
    for at in range(start, start + 64 * total, 64):
        if data.startswith(name.encode() + b"\0", names + struct.unpack_from("<I", data, at)[0]):
            return at
    raise KeyError(name)


def section(data, name):
    offset, size = struct.unpack_from("<QQ", data, section_header(data, name) + 24)
    return data[offset : offset + size]


def with_section(data, name, content, flags=0):
    """The file with other contents for a section, which go at its end."""
    changed = bytearray(data)
    at = section_header(data, name)
    struct.pack_into("<Q", changed, at + 8, flags)
    struct.pack_into("<QQ", changed, at + 24, len(data), len(content))
    return bytes(changed) + content


def renamed(data, old, new):
    """The file with any bytes at all as the name of a symbol."""
    names, symbols = section(data, ".strtab"), bytearray(section(data, ".symtab"))
    for at in range(0, len(symbols), 24):
        if names.startswith(old + b"\0", struct.unpack_from("<I", symbols, at)[0]):
            struct.pack_into("<I", symbols, at, len(names))
    return with_section(with_section(data, ".symtab", symbols), ".strtab", names + new + b"\0")
