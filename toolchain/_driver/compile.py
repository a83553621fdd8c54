"""Turns one source file into rewritten assembly, and that into an object."""

import os
import sys
from contextlib import nullcontext

from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._driver.options import Input, Options
from occlum_verify.toolchain._source import REWRITTEN, STATIC_CHAIN_MARK, Source
from occlum_verify.toolchain._tools import BuildError, Scratch

_OVERRIDES = ["-mindirect-branch=keep", "-mfunction-return=keep"]
_OUTSIDE_POLICY = ["-mno-avx512f", "-mno-sse4a", "-mno-3dnow", "-mno-tbm", "-mno-rtm", "-mno-gfni"]

# For a second try, when a guard finds no free register or would change flags that are in use.
_LEAVE_ROOM = [
    *("-ffixed-r11", "-fno-stack-clash-protection", "-fno-jump-tables"),
    *("-fno-compare-elim", "-fno-crossjumping", "-w"),
]

# This builtin is the one way in which an indirect call takes an argument in %r10.
_MARK_STATIC_CHAIN = (
    "-D__builtin_call_with_static_chain(call,chain)=(__extension__({"
    f'__asm__ __volatile__("{STATIC_CHAIN_MARK}");'
    "}),__builtin_call_with_static_chain(call,chain))"
)


def gcc_command(options: Options) -> list[str]:
    flags = options.compiler
    command = ["gcc", *tools.TUNING_FLAGS, *flags, *tools.SANDBOX_FLAGS, *_OVERRIDES]
    if "-march=native" in flags:
        command += _OUTSIDE_POLICY
    if "-nostdinc" in flags or not options.default_libraries:
        try:
            tools.libc_sources()
        except BuildError:
            return [*command, "-nostdinc", "-iwithprefix", "include"]
    return command if "-nostdinc" in flags else command + tools.include_flags()


def translate(item: Input, options: Options, scratch: Scratch, goal: str) -> tuple[str, bytes]:
    """The rewritten assembly, and the record of what it was made from (empty if unchanged).

    `goal` is the file that a dependency list should name.
    """
    path, name = item.path, item.path
    if path == "-":
        path, name = scratch.path(".in"), "<stdin>"
        with open(path, "wb") as file:
            file.write(sys.stdin.buffer.read())
    compiled = not item.language.startswith("assembler")
    command = []
    if item.language != "assembler":
        stage = ["-S", _MARK_STATIC_CHAIN] if compiled else ["-E"]
        command = gcc_command(options) + stage + _dependency_flags(options.compiler, goal)
        command += ["-x", item.language, path]
        path = scratch.path(".s")
    with tools.running([*command, "-o", path]) if command else nullcontext():  # loads meanwhile
        from occlum_verify.toolchain._ir.insn import NoRoom, Unsupported
        from occlum_verify.toolchain._rewriter import rewrite

    def attempt() -> tuple[str, bytes]:
        text = tools.read_text(path)
        if text.startswith(REWRITTEN) or not options.rewrite:
            return (text if command else f'# 1 "{name}"\n{text}\n'), b""
        profile = options.target.profile
        source = Source(text, name, profile, compiled=compiled, optimize=options.optimize)
        return rewrite([source], options.target)[0], source.pack()

    # A second try leaves the rewriter more room, and has line numbers for an error.
    try:
        try:
            return attempt()
        except Unsupported as error:
            if not compiled or (error.where != name and not isinstance(error, NoRoom)):
                raise
            flags = _LEAVE_ROOM if isinstance(error, NoRoom) else ["-w", "-g1"]
        tools.run([*command, *flags, "-o", path])
        return attempt()
    except Unsupported as error:
        raise BuildError(f"{error.where}: {error}") from None


def _dependency_flags(flags: list[str], goal: str) -> list[str]:
    """gcc would derive these from its own output, which is a scratch file."""
    if "-MD" not in flags and "-MMD" not in flags:
        return []
    given = {flag[:3] for flag in flags}
    added = [] if "-MF" in given else ["-MF", os.path.splitext(goal)[0] + ".d"]
    return added if given & {"-MT", "-MQ"} else [*added, "-MQ", goal]


def compile_object(item: Input, options: Options, scratch: Scratch, output: str, goal: str) -> None:
    text, record = translate(item, options, scratch, goal)
    flags = options.assembler
    levels = [flag for flag in options.compiler if flag.startswith("-g")]
    wants_lines = levels and levels[-1] != "-g0" and item.language.startswith("assembler")
    if wants_lines and ".loc" not in text:
        flags = ["--gdwarf-4", *flags]
    assemble(text, record, output, flags, scratch)
