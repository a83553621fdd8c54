"""Compiles a file again, if it has functions that are to be patchable."""

from occlum_verify.toolchain._compilers.gcc import Compiler
from occlum_verify.toolchain._driver.options import Options
from occlum_verify.toolchain._patches import NOT_IN_MPX, clang, entries, gcc
from occlum_verify.toolchain._patches.names import Choice
from occlum_verify.toolchain._tools import BuildError, Scratch, is_stream


def with_patchable(
    first: str, name: str, options: Options, command: list[str], scratch: Scratch
) -> str:
    """Normalised assembly, given what `command` wrote. That ends in -x, a language and a file."""
    *flags, _, language, path = command
    flags.append("-w")  # the first run has said all that there is to say
    if is_stream(path):
        raise BuildError(f"{name}: a file with patchable functions is read twice; give it as -")
    cc, names = options.cc, options.patchable
    choice = Choice([*filter(None, names)], all_global="" in names) if names else None
    if type(cc) is Compiler:
        text = gcc.compile_again(flags, language, path, choice, scratch, first)
        text = gcc.with_marks(cc.normalise(text), entries.HERE)
    else:
        text, functions = clang.compile_again(flags, language, path, choice, scratch, first)
        text = entries.marked(cc.normalise(text), functions)
    if options.profile == "mpx" and entries.HERE in text:
        raise BuildError(f"{name}: {NOT_IN_MPX}")
    return entries.with_entries(text, name)
