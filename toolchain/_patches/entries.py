"""Gives functions an entry that can lead elsewhere. It adds ordinary code, before any rewriting.

    f:            cmpb $0, f.patchable(%rip)     the record's flag: some patch may replace f
                  jne f.patched
    .Lbody:       ...
    f.patched:    jump to the table's slot for f
    f.original:   jmp .Lbody

`struct record` in toolchain/patches/patches.h is the other half of this.
"""

import re

from occlum_verify.toolchain._patches import SECTION, TABLE
from occlum_verify.toolchain._source import PATCHABLE_BODY
from occlum_verify.toolchain._tools import BuildError

HERE = "# occlum-cc: patchable"  # a line before the function's first instruction
_BEFORE_CODE = r"\.Lfunc_begin\d+:|\.L[\w.]+\$local:|\t\.(?:loc|file|type|cfi_[spl])"
_SWITCH = re.compile(r"\t\.(?:text\b|section\s)")
_SHARED_SECTIONS = re.compile(r"\t\.text$|\t\.section\t\.text\.(?:startup|hot|unlikely|exit)(,|$)")


def marked(text: str, functions: set[str]) -> str:
    """For LLVM's assembly, in which a function's first block may have a label, and be a loop."""

    def mark(match: re.Match[str]) -> str:
        return match[0] + "\n" + HERE if match[1] in functions else match[0]

    return re.sub(rf"\n([\w.$]+):(?:\n(?:{_BEFORE_CODE}).*)*", mark, text)


def with_entries(text: str, name: str) -> str:
    """`name` is the file's, for messages."""
    out: list[str] = []
    stubs: list[str] = []
    function, section, is_by_hand = "", "\t.text", False
    for line in text.split("\n"):
        if is_by_hand or line == "#APP":  # it leaves the section as it found it
            is_by_hand = line != "#NO_APP"
        elif line == HERE and "." in function:  # the parts of a coroutine inherit its attributes
            if nested := re.fullmatch(r"(\w+)\.\d+", function):
                raise BuildError(f"{name}: {nested[1]} is nested, so cannot be patchable")
        elif line == HERE:
            body = f"{PATCHABLE_BODY}{len(stubs)}"
            out += [f"\tcmpb\t$0, {function}.patchable(%rip)", f"\tjne\t{function}.patched"]
            line = body + ":"
            stubs.append(_stubs(function, body, section))
        elif line.endswith(":") and not line.startswith((".L", "\t", "#")):
            function = line[:-1]
        elif _SWITCH.match(line):
            section = line
        out.append(line)
    return "\n".join([*out, *stubs, f"\t.hidden\t{TABLE}\n"]) if stubs else text


def _stubs(function: str, body: str, section: str) -> str:
    """They are in the function's section if the linker may drop that."""
    if _SHARED_SECTIONS.match(section):
        section = '\t.section\t.text.unlikely,"ax",@progbits'
    group = re.search(r",([^,]+),comdat", section)
    flags = f'"awG",@progbits,{group[1]},comdat' if group else '"aw",@progbits'
    dispatch = [f"leaq\t{function}.patchable(%rip), %r11", f"addq\t{TABLE}(%rip), %r11"]
    lines = [
        section,
        routine(f"{function}.patched", [*dispatch, "movq\t(%r11), %r11", "jmp\t*%r11"]),
        routine(f"{function}.original", [f"jmp\t{body}"]),
        f"\t.set\t{function}.entry,{function}",  # which no other module can stand in for
        f"\t.section\t{SECTION},{flags}\n\t.balign 16",
        f"{function}.patchable:\n\t.long\t0",
        f"\t.long\t{function}.entry-.\n\t.long\t{function}.original-.\n\t.long\t0",
        f"\t.size\t{function}.patchable, 16",
    ]
    return "\n".join(lines)


def routine(name: str, code: list[str]) -> str:
    body = "".join(f"\t{each}\n" for each in [".cfi_startproc", *code, ".cfi_endproc"])
    return f"\t.type\t{name}, @function\n{name}:\n{body}\t.size\t{name}, .-{name}"
