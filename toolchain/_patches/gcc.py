"""Keeps gcc from assuming anything of a patchable function, by the attribute `noipa`.

No option gives one function an attribute. So gcc is asked where each function is declared in the
preprocessed source, and the attribute is written there.
"""

import os
import re

from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._patches import MARK, NOPS
from occlum_verify.toolchain._patches.names import Choice
from occlum_verify.toolchain._tools import BuildError, Scratch

_ATTRIBUTE = b" __attribute__((__noipa__, __patchable_function_entry__(%d))) " % NOPS
_KEEP_STATICS = "-fno-ipa-reference-addressable"  # a patch may read or write what the file does not
_NODE = re.compile(r'(?m)^node: \{ title: "(?:[^"]*:)?([^":]+)" label: ".*:(\d+):(\d+)"( shape)?')
_NAME = re.compile(rb"[A-Za-z_$~:\x80-\xff]")
_INLINE = re.compile(rb"\b(?:__)?inline(?:__)?\b")
_LINE_MARKER = re.compile(rb'# \d+ "')
_PREPROCESSED = {"c": "cpp-output", "c++": "c++-cpp-output"}

# The compiler's mark, and then the NOPs, among which it may describe lines.
_NOPS = re.compile(
    rf"\n\t\.section\t{MARK}.*\n\t\.align 8\n\t\.quad\t(\.LPFE\d+)\n\t\.(?:text|section).*"
    rf"\n\1:(?:\n\tnop){{{NOPS}}}(?=\n)"
)


def compile_again(
    command: list[str],
    language: str,
    path: str,
    choice: Choice | None,
    scratch: Scratch,
    first: str,
) -> str:
    """Assembly that is ready for `with_marks`. That may be the `first`."""
    if choice and (marked := _with_attributes(command, language, path, choice, scratch)):
        language, path = _PREPROCESSED.get(language, language), marked
    elif not _NOPS.search(first):
        return first
    output = scratch.path(".s")
    tools.run([*command, _KEEP_STATICS, "-x", language, path, "-o", output])
    return tools.read_text(output)


def with_marks(text: str, mark: str) -> str:
    return _NOPS.sub("\n" + mark, text)


def _with_attributes(
    command: list[str], language: str, path: str, choice: Choice, scratch: Scratch
) -> str | None:
    if language in _PREPROCESSED:
        source, path = path, scratch.path(".i")
        tools.run([*command, "-E", "-x", language, source, "-o", path])
    if not choice.may_be_in(tools.read_text(path)):
        return None
    with open(path, "rb") as file:
        lines = file.read().split(b"\n")
    functions, places = _functions(command, _PREPROCESSED.get(language, language), lines, scratch)
    chosen = {places[each] for each in choice.among(functions, scratch)}
    for line, column in sorted(chosen, reverse=True):
        lines[line] = lines[line][:column] + _ATTRIBUTE + lines[line][column:]
    if not chosen:
        return None
    with open(marked := scratch.path(".i"), "wb") as file:
        file.write(b"\n".join(lines))
    return marked


def _functions(
    command: list[str], language: str, lines: list[bytes], scratch: Scratch
) -> tuple[dict[str, str], dict[str, tuple[int, int]]]:
    """Each function's kind, as for `Choice.among`, and the line and column of its name."""
    stem = scratch.path("")
    with open(stem + ".i", "wb") as file:  # with no markers, gcc counts the lines of this file
        file.write(b"\n".join(b"" if _LINE_MARKER.match(each) else each for each in lines))
    probe = [*command, "-g0", "-fno-inline", "-fcallgraph-info", "-fpermissive", "-dumpbase", stem]
    probe += ["-x", language, stem + ".i", "-o", stem + ".s"]
    try:
        tools.run([*probe, "-O0"], stderr=os.devnull)
    except BuildError:  # an intrinsic's immediate is a constant only to the optimiser
        tools.run([*probe, "-Og", "-fno-ipa-pure-const", "-fno-ipa-modref", "-fno-ipa-icf"])
    assembly = tools.read_text(stem + ".s")
    kinds = dict.fromkeys(re.findall(r"\n\t\.(?:globl|weak)\t(.*)", assembly), "global")
    kinds |= dict.fromkeys(re.findall(r"\n\t\.weak\t(.*)", _in_groups(assembly)), "inline")
    functions, places = {}, {}
    for symbol, line, column, is_elsewhere in _NODE.findall(tools.read_text(stem + ".ci")):
        at = int(line) - 1, int(column) - 1
        if 0 <= at[0] < len(lines) and at[1] >= 0 and _NAME.match(lines[at[0]], at[1]):
            # One that is elsewhere may be here too, as C's inline definitions are.
            head = b" ".join([*lines[max(0, at[0] - 4) : at[0]], lines[at[0]][: at[1]]])
            is_inline = is_elsewhere or _INLINE.search(re.split(rb"[;{}]", head)[-1])
            functions[symbol] = "inline" if is_inline else kinds.get(symbol, "static")
            places[symbol] = at
    return functions, places


def _in_groups(assembly: str) -> str:
    """The heads of the functions that any number of files may define."""
    return "".join(re.findall(r",comdat((?:\n\t\.(?:p2)?align.*)*\n\t\.weak\t.*)", assembly))
