"""Keeps clang from assuming anything of a patchable function.

It has no attribute for that, but assumes nothing of what the linker may replace. So each such
function is weak from before LLVM's first pass until the assembly is written. The file's static
variables are too, since a patch may read or write what the file does not.
"""

import re

from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._patches import NOPS
from occlum_verify.toolchain._patches.names import Choice
from occlum_verify.toolchain._tools import Scratch

_LINKAGE = r"(?:(internal|private|available_externally|(?:linkonce|weak)(?:_odr)?) )?"
_FUNCTION = re.compile(rf"(?m)^define {_LINKAGE}([^@\n]*@([\w.$]+)\(.* #(\d+)\b.*)")
_VARIABLE = re.compile(
    r"(?m)^@(\w+) = internal ((?:dso_local )?)((?:thread_local\S* )?(?:\w*unnamed_addr )?global )"
)
_CALL = re.compile(r"(?m)^(  [^@\n]*\b(?:call|invoke) [^@\n]*@([\w.$]+)\(.*\)) #(\d+)\b")
_GROUP = re.compile(r"(?m)^attributes #(\d+) = \{(.*)\}$")
_MARKED = f' "patchable-function-entry"="{NOPS}"'
_KINDS = {"": "global", "weak": "global", "internal": "static"}


def compile_again(
    command: list[str],
    language: str,
    path: str,
    choice: Choice | None,
    scratch: Scratch,
    first: str,
) -> tuple[str, set[str]]:
    """The assembly and its patchable functions. If there are none, it is the `first`."""
    code, output = scratch.path(".ll"), scratch.path(".s")
    front = ["-emit-llvm", "-Xclang", "-disable-llvm-passes"]
    tools.run([*command, *front, "-x", language, path, "-o", code])
    text = tools.read_text(code)
    groups = dict(_GROUP.findall(text))
    found = {name: (linkage, groups[group]) for linkage, _, name, group in _FUNCTION.findall(text)}
    chosen = {name for name, (_, group) in found.items() if _MARKED in group}
    if choice:
        kinds = {
            name: "inline" if " inlinehint " in group else _KINDS.get(linkage, "inline")
            for name, (linkage, group) in found.items()
            if " alwaysinline " not in group and " naked " not in group
        }
        chosen |= choice.among(kinds, scratch)
    if not chosen:
        return first, chosen
    was = {name: found[name][0] for name in chosen}
    was |= {name: "internal" for name, _, _ in _VARIABLE.findall(text)}
    text = _FUNCTION.sub(lambda match: _weak(match) if match[3] in chosen else match[0], text)
    text = _CALL.sub(lambda match: _not_forced(match, chosen, groups), text)
    text = _VARIABLE.sub(r"@\1 = weak dso_local \3", text).replace(_MARKED, "")
    tools.write_text(code, text)
    tools.run([*command, "-Qunused-arguments", "-x", "ir", code, "-o", output])

    def as_it_was(match: re.Match[str]) -> str:
        linkage = was.get(match[1], "weak")
        return "" if linkage == "internal" else match[0] if linkage else f"\n\t.globl\t{match[1]}"

    return re.sub(r"\n\t\.weak\t(.*)", as_it_was, tools.read_text(output)), chosen


def _not_forced(call: re.Match[str], chosen: set[str], groups: dict[str, str]) -> str:
    """The attribute `flatten` would inline even a weak function."""
    return call[1] if call[2] in chosen and " alwaysinline " in groups[call[3]] else call[0]


def _weak(match: re.Match[str]) -> str:
    linkage, rest = match[1], match[2]
    if linkage == "available_externally":  # another file has the definition that counts
        return f"define {linkage} " + re.sub(r" #(\d+)\b(?!.* #\d)", r" noinline optnone #\1", rest)
    return f"define weak {'dso_local ' * (linkage == 'internal')}{rest}"
