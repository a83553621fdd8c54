"""gcc, from which another compiler states how it differs."""

import binascii
import re

from occlum_verify.toolchain import _tools as tools

_BASE64 = r'(?m)^\t\.base64\t"([^"]*)"$'


class Compiler:
    tuning = tools.TUNING_FLAGS  # these precede the user's flags, and the next two follow them
    sandbox = (*tools.SANDBOX_FLAGS, "-mindirect-branch=keep", "-mfunction-return=keep")
    split = tools.SPLIT_FLAGS
    own_headers: tuple[str, ...] = (
        "-nostdinc",
        "-iwithprefix",
        "include",
    )  # and none of the host's
    forces_policy_1 = ""  # why, if it does

    def __init__(self, program: str) -> None:
        self.program = program

    def command(self, flags: list[str], *, split: bool) -> list[str]:
        """`split` asks for code that can take policy 2."""
        return [self.program, *self.tuning, *flags, *self.sandbox, *(self.split if split else ())]

    def leave_room(self, *, for_two: bool) -> list[str]:
        """For a second try, when a guard finds no free register or would change flags in use."""
        flags = ["-ffixed-r11", "-fno-stack-clash-protection", "-fno-jump-tables"]
        return [*flags, "-fno-compare-elim", "-fno-crossjumping", *["-ffixed-r10"] * for_two]

    def normalise(self, text: str) -> str:
        """From gcc 15 on, data may be in base 64, which binutils reads only from 2.43 on."""
        return re.sub(_BASE64, _as_string, text) if "\t.base64\t" in text else text


def _as_string(match: re.Match[str]) -> str:
    try:
        data = binascii.a2b_base64(match[1], strict_mode=True)
    except ValueError:  # inline assembly, which the assembler will refuse
        return match[0]
    return '\t.ascii\t"' + "".join(map("\\{:o}".format, data)) + '"'
