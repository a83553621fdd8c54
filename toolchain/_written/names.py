"""Puts numbers and registers in the place of the names that `.set` gave them.

The passes follow the stack by its constants, and must see each register that an instruction uses.
"""

import re

from occlum_verify.toolchain._parse.instruction import SYMBOL, arithmetic
from occlum_verify.toolchain._written.lines import Line

ASSIGNMENTS = ("\t.set\t", "\t.equ\t", "\t.equiv\t")


def resolved(lines: list[Line]) -> list[Line]:
    known: dict[str, str] = {}

    def value(match: re.Match[str]) -> str:
        return match[0].removesuffix(match[1]) + known.get(match[1], match[1])

    result = []
    for line in lines:
        if line.origin and line.text.startswith(ASSIGNMENTS):
            name, _, formula = (part.strip() for part in line.rest.partition(","))
            formula = SYMBOL.sub(value, formula)
            known.pop(name, None)
            if (amount := arithmetic(formula)) is not None:
                known[name] = str(amount)
            elif re.fullmatch(r"%\w+", formula):
                known[name] = formula
        elif known and line.origin and line.text[0] == "\t" and line.text[1] != ".":
            if not known.keys().isdisjoint(SYMBOL.findall(line.text)):
                start = len(line.text) - len(line.rest)
                line = Line(line.text[:start] + SYMBOL.sub(value, line.rest), line.origin)
        result.append(line)
    return result
