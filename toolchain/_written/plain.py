"""Spells each statement in one way: a tab before it, its prefix beside it, and no numeric label."""

import re

from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._written.lines import STRING, Line

_ASSIGNMENT = re.compile(r"([\w.$]+)\s*==?\s*(.*)")
_LOCAL_REFERENCE = re.compile(rf"{STRING}|(?<![\w.])(\d+)([fb])\b")
_PREFIX_BYTES = {"lock": 0xF0, "repne": 0xF2, "repnz": 0xF2}  # and the others are 0xF3
_REFUSED = {
    **dict.fromkeys((".code16", ".code16gcc", ".code32"), "the sandbox runs only 64-bit code"),
    ".subsection": "subsections cannot be instrumented; use .pushsection",
}
_WITHOUT_EFFECT = (".code64", ".arch")


def plain(lines: list[Line]) -> list[Line]:
    result: list[Line] = []
    defined: dict[str, int] = {}  # how often each numeric label has been
    prefixes: list[Line] = []

    def local_label(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        return f".Lnumeric{match[1]}_{defined.get(match[1], 0) + (match[2] == 'f')}"

    for line in lines:
        text = line.text
        if text in isa.PREFIXES and line.origin:
            prefixes.append(line)
            continue
        if line.origin and (name := line.label):
            if name.isdigit():
                defined[name] = defined.get(name, 0) + 1
                text = f".Lnumeric{name}_{defined[name]}:"
        elif line.origin:
            text = _LOCAL_REFERENCE.sub(local_label, text)
            if assignment := _ASSIGNMENT.fullmatch(text):
                text = f".set {assignment[1]},{assignment[2]}"
            word, *rest = text.split(None, 1)
            word = word.lower()
            if word in _REFUSED:
                raise line.refusal(_REFUSED[word])
            if word in _WITHOUT_EFFECT:
                continue
            before = [each.text for each in prefixes]
            if word == ".byte":
                rest = [",".join([*(str(_PREFIX_BYTES.get(each, 0xF3)) for each in before), *rest])]
            elif word[0] != ".":
                word = "pause" if [*before, word] == ["rep", "nop"] else " ".join([*before, word])
            if word == ".byte" or word[0] != ".":
                prefixes = []
            text = "\t".join(["", word, *rest])
        if prefixes:
            break
        result.append(Line(text, line.origin))
    if prefixes:
        raise prefixes[-1].refusal("a prefix must come just before its instruction")
    return result
