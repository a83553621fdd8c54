"""Turns bytes, or Intel's syntax, into AT&T instructions, by way of `as` and `objdump`."""

import re
from typing import NamedTuple

from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._parse.instruction import SYMBOL, UNKNOWN
from occlum_verify.toolchain._written import gas
from occlum_verify.toolchain._written.lines import Line
from occlum_verify.toolchain._written.names import ASSIGNMENTS

SYNTAXES = ("\t.intel_syntax", "\t.att_syntax")

_GROUP = re.compile(r"(?m)^[0-9a-f]+ <occlum\.group\.(\d+)>:\n((?: .*\n)*)")
_INSTRUCTION = re.compile(r"(?m)^ +([0-9a-f]+):\t([0-9a-f ]+)\t([^\t\n]*)(?:\t(.*))?$")
_RELOCATION = re.compile(r"([0-9a-f]+): R_X86_64_(\w+)\t([\w.$]+)([-+]0x[0-9a-f]+)?")
_IDLE_PREFIXES = re.compile(r"\b(?:data16|addr32|rex[.WRXB]*|[cdes]s) +(?=\w)|,p[nt]\b|,%riz,\d")
_PREFIXES = re.compile(r"(?:(?:data16|addr32|rex[.WRXB]*|[c-gs]s|lock|repn?z) *)+")
_SUFFIXES = {
    **dict.fromkeys(("PC8", "PC32", "PLT32", "8", "16", "32", "32S", "64"), ""),
    **dict.fromkeys(("GOTPCREL", "GOTPCRELX", "REX_GOTPCRELX"), "@GOTPCREL"),
    **{"GOTTPOFF": "@gottpoff", "TPOFF32": "@tpoff"},
}


class Decoded(NamedTuple):
    text: str  # as a line, or empty if the bytes are no whole instruction
    code: bytes
    is_prefix: bool = False


def variables(lines: list[Line]) -> set[str]:
    """The symbols that `.set` defines without regard to any label."""
    assigned = [line for line in lines if line.origin and line.text.startswith(ASSIGNMENTS)]
    uses = [SYMBOL.findall(line.rest) for line in assigned]
    placed = {".", *(line.label for line in lines)}
    while more := {each[0] for each in uses if placed.intersection(each)} - placed:
        placed |= more
    return {each[0] for each in uses if each} - placed


def decoded(lines: list[Line], groups: list[range], flags: list[str]) -> list[list[Decoded]]:
    """The instructions that each range of the lines makes. Labels are left undefined."""
    known = variables(lines)
    starts = {group.start: place for place, group in enumerate(groups)}
    inside = {index for group in groups for index in group}
    probe: list[Line] = []
    for index, line in enumerate(lines):
        if index in starts:
            probe += line.saying(f"occlum.group.{starts[index]}:")
        is_variable = line.text.startswith(ASSIGNMENTS) and line.rest.split(",")[0].strip() in known
        if index in inside or (line.origin and (is_variable or line.text.startswith(SYNTAXES))):
            probe.append(line)
    with tools.Scratch() as scratch:
        made, listing = gas.assemble(probe, gas.definitions(flags), scratch), scratch.path(".txt")
        tools.run(["objdump", "-drzw", made], stdout=listing)
        texts = dict(_GROUP.findall(tools.read_text(listing)))
    return [
        [_read(*each) for each in _INSTRUCTION.findall(texts.get(str(place), ""))]
        for place in range(len(groups))
    ]


def _read(address: str, digits: str, text: str, relocation: str) -> Decoded:
    code, text = bytes.fromhex(digits), text.partition("#")[0].strip()
    if _PREFIXES.fullmatch(text):
        return Decoded("", code, is_prefix=True)
    text = re.sub(r" <.*>", "", _IDLE_PREFIXES.sub("", text))
    text = re.sub(r"\$0x(f{8}[89a-f]\w{7})\b", lambda x: f"${int(x[1], 16) - (1 << 64)}", text)
    if relocation:
        text = _with_symbol(text, relocation, int(address, 16) + len(code))
    if "(bad)" in text:  # binutils knows all that the policy allows
        return Decoded(f"\t{UNKNOWN} {code.hex(' ')}", code)
    is_whole = text and not text.startswith(".byte")
    return Decoded("\t" + re.sub(" +", " ", text) if is_whole else "", code)


def _with_symbol(text: str, relocation: str, end: int) -> str:
    """Puts the symbol in the field that the assembler left as zero."""
    match = _RELOCATION.fullmatch(relocation.strip())
    if not match or match[2] not in _SUFFIXES:
        return ""
    kind, left, addend = match[2], end - int(match[1], 16), int(match[4] or "0", 16)
    is_relative = "PC" in kind or kind in ("PLT32", "GOTTPOFF")
    addend += left if is_relative else 0
    name = match[3] + _SUFFIXES[kind] + (f"{addend:+}" if addend else "")
    if is_relative and "(%rip)" in text:
        return text.replace("0x0(%rip)", name + "(%rip)")
    if is_relative:
        branch = re.fullmatch(r"(.* )[0-9a-f]+", text)
        return branch[1] + name if branch else ""
    size = int(re.sub(r"\D", "", kind)) // 8
    if left == size and "$0x0" in text:
        return text.replace("$0x0", "$" + name, 1)
    return re.sub(r"(?<!\$)\b0x0\b", lambda _: name, text, count=1)
