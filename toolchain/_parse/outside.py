"""Finds the instructions that the policy leaves out, by the verifier's own allow-list.

That list names Zydis's ISA sets and mnemonics. Where an instruction's name does not settle it, as
for `vaesenc`, which is VAES on %ymm, the assembler encodes it and Zydis says what it is.
"""

import functools
import os
import re

from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._tools import BuildError, Scratch

_SLOT = 16  # bytes, which hold any instruction
_PLAIN_ALIAS = re.compile(
    r"cmp[a-z]+[ps][sd]|fi[a-z]+ll|mov[sz][bwl][wlq]|(?:mov|cmp|sto|lod|sca)sl?"
)


@functools.cache
def _allowed() -> dict[str, set[str]]:
    """For each mnemonic, the ISA sets in which it is allowed."""
    text = tools.read_text(os.path.join(_verifier(), "allowed.txt"))
    allowed: dict[str, set[str]] = {}
    isa_set = ""
    for word in re.sub("#.*", "", text).split():
        if word[0] == "[":
            isa_set = word[1:-1]
        else:
            allowed.setdefault(word, set()).add(isa_set)
    return allowed


def _verifier() -> str:
    from occlum_verify import disasm

    return disasm.__path__[0]


def is_surely_allowed(op: str) -> bool:
    """Only a name that starts with v can stand for encodings on both sides of the list."""
    if op[0] == "v":
        return False
    allowed = _allowed()
    has_suffix = op[-1] in "bwlqst" and op[:-1] in allowed
    return op in allowed or has_suffix or bool(_PLAIN_ALIAS.fullmatch(op))


def form(words: list[str], operands: list[str]) -> str:
    """The instruction without its symbols, which do not change what it is."""
    plain = [
        "$1" if each[:1] == "$" else "(%rax)" if "(" in each else each if "%" in each else "."
        for each in operands
    ]
    return " ".join([*words, ",".join(plain)])


def forbidden(forms: set[str]) -> set[str]:
    """Those that are outside the policy. One that does not assemble is left for `as` to report."""
    from occlum_verify.disasm import _zydis
    from occlum_verify.toolchain._objects import Elf, read

    ordered = sorted(forms)
    slots = (f".org {_SLOT * place},0x90\n{each}\n" for place, each in enumerate(ordered))
    with Scratch() as scratch:
        path, output = scratch.path(".s"), scratch.path(".o")
        tools.write_text(path, "".join(slots) + f".org {_SLOT * len(ordered)},0x90\n")
        try:
            tools.run(["as", "--64", "-Z", path, "-o", output], stderr=os.devnull)
        except BuildError as error:
            if str(error):
                raise
        code = Elf(read(output)).section(".text") if os.path.exists(output) else b""

    def is_allowed(place: int) -> bool:
        found = _zydis.decode(code, _SLOT * place)
        return found is not None and found.isa_set in _allowed().get(found.mnemonic, ())

    return {each for place, each in enumerate(ordered) if code and not is_allowed(place)}
