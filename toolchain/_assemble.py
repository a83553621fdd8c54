"""Runs the assembler."""

from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._source import SECTION
from occlum_verify.toolchain._tools import Scratch


def assemble(text: str, record: bytes, output: str, flags: list[str], scratch: Scratch) -> None:
    """`record` is what the object keeps of its source, if anything."""
    if "%bnd" in text.lower():
        # From binutils 2.44 on, MPX is off unless it is named. -march=+mpx would change the NOPs.
        text = ".arch .mpx\n" + text
    if record:
        kept = scratch.path(".asm")
        with open(kept, "wb") as file:
            file.write(record)
        quoted = kept.replace("\\", "\\\\").replace('"', '\\"')
        text += f'\t.section {SECTION},"",@progbits\n\t.incbin "{quoted}"\n'
    path = scratch.path(".s")
    tools.write_text(path, text)
    tools.run(["as", "--64", "--noexecstack", *flags, path, "-o", output])
