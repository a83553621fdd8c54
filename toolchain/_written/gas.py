"""Asks the assembler about some statements."""

import re

from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._tools import BuildError, Scratch
from occlum_verify.toolchain._written.lines import Line


def values(flags: list[str], option: str) -> list[str]:
    """What the assembler's flags give for an option that takes a value."""
    pairs = zip(flags, [*flags[1:], ""], strict=False)
    return [
        flag[len(option) :].removeprefix("=") or following
        for flag, following in pairs
        if flag.startswith(option)
    ]


def assemble(lines: list[Line], flags: list[str], scratch: Scratch) -> str:
    """The path of an object. The assembler's first error is raised, at that line's origin."""
    path, output, said = scratch.path(".s"), scratch.path(".o"), scratch.path(".txt")
    tools.write_text(path, "".join(line.text + "\n" for line in lines))
    try:
        tools.run(["as", "--64", *flags, path, "-o", output], stdout=said, stderr=said)
    except BuildError as failure:
        if str(failure):
            raise
        message = tools.read_text(said).strip()
        error = re.search(r":(\d+): (?:Fatal e|E)rror: (.*)", message)
        reason = error[2] if error else message.rpartition("\n")[2].removeprefix(path + ": ")
        raise _at(lines, int(error[1]) if error else 0).refusal(reason) from None
    return output


def _at(lines: list[Line], number: int) -> Line:
    """The last line with an origin that starts by that number, or else the first."""
    found = next(line for line in lines if line.origin)
    for line in lines:
        if number <= 0:
            break
        found = line if line.origin else found
        number -= line.text.count("\n") + 1
    return found


def definitions(flags: list[str]) -> list[str]:
    """Those of the flags that define symbols."""
    return [word for each in values(flags, "--defsym") for word in ("--defsym", each)]
