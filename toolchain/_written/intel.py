"""Translates the instructions that are in Intel's syntax."""

from occlum_verify.toolchain._written.disassembly import SYNTAXES, decoded
from occlum_verify.toolchain._written.lines import Line


def translated(lines: list[Line], flags: list[str]) -> list[Line]:
    chosen, is_intel = [], False
    for index, line in enumerate(lines):
        if line.origin and line.text.startswith(SYNTAXES):
            is_intel = line.word == ".intel_syntax"
        elif is_intel and line.origin and line.text[0] == "\t" and line.text[1] != ".":
            chosen.append(index)
    found = decoded(lines, [range(each, each + 1) for each in chosen], flags)
    instructions = dict(zip(chosen, found, strict=True))
    result = []
    for index, line in enumerate(lines):
        if index in instructions:
            if not all(each.text for each in instructions[index]):
                raise line.refusal("this cannot be translated; write it in AT&T syntax")
            result += line.saying(*(each.text for each in instructions[index]))
        elif not (line.origin and line.text.startswith(SYNTAXES)):
            result.append(line)
    return result
