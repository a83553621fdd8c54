"""gcc, from which another compiler states how it differs."""

import binascii
import re

from occlum_verify.toolchain import _tools as tools

_OVERRIDES = ["-mindirect-branch=keep", "-mfunction-return=keep"]
_BASE64 = r'(?m)^\t\.base64\t"([^"]*)"$'

# A `tls_model` attribute overrides the flag. Every thread-local block is at a fixed offset here.
_PADDING = r"(?:\t(?:data16|rex64|\.byte\t0x66|\.value\t0x6666)\n)*"
_DYNAMIC_TLS = (
    rf"(?mi)^{_PADDING}\t(?:data16\t)?leaq\t(\S+)@tls([gl])d\(%rip\), %rdi\n"
    rf"(?P<notes>(?:\t?\.(?:loc|Ltmp).*\n)*){_PADDING}\tcallq?\t__tls_get_addr@PLT$"
)


class Compiler:
    forces_policy_1 = ""  # why, if it does
    lacks_libcxx = ""  # why it cannot read that library's headers, if it cannot

    def __init__(self, program: str) -> None:
        self.program = program

    def command(self, flags: list[str], *, split: bool) -> list[str]:
        """`split` asks for code that can take policy 2."""
        command = [self.program, *tools.TUNING_FLAGS, *flags, *tools.SANDBOX_FLAGS, *_OVERRIDES]
        return [*command, *tools.SPLIT_FLAGS] if split else command

    def for_modules(self, flags: list[str]) -> list[str]:
        """For -fPIC. These follow `command`. A static link turns their code into direct access."""
        # It may inline a global function, as it does in a program, and as clang does anywhere.
        inlines = "-fsemantic-interposition" not in flags
        return ["-fPIC", "-ftls-model=initial-exec", *["-fno-semantic-interposition"] * inlines]

    def headers(self, libraries: list[str]) -> list[str]:
        """Flags that find the libraries' headers, then its own, and none of the host's."""
        return ["-nostdinc", *libraries, "-iwithprefix", "include"]

    def leave_room(self, *, for_two: bool) -> list[str]:
        """For a second try, when a guard finds no free register or would change flags in use."""
        flags = ["-ffixed-r11", "-fno-stack-clash-protection", "-fno-jump-tables"]
        return [*flags, "-fno-compare-elim", "-fno-crossjumping", *["-ffixed-r10"] * for_two]

    def normalise(self, text: str) -> str:
        """From gcc 15 on, data may be in base 64, which binutils reads only from 2.43 on."""
        text = with_initial_exec(text)
        return re.sub(_BASE64, _as_string, text) if "\t.base64\t" in text else text


def with_initial_exec(text: str) -> str:
    return re.sub(_DYNAMIC_TLS, _as_initial_exec, text) if "__tls_get_addr@PLT" in text else text


def _as_initial_exec(match: re.Match[str]) -> str:
    """The local-dynamic call gives the start of the file's block, and not the variable."""
    address = f"{match['notes']}\tmovq\t%fs:0, %rax\n\taddq\t{match[1]}@gottpoff(%rip), %rax"
    return address + f"\n\tsubq\t${match[1]}@dtpoff, %rax" * (match[2] in "lL")


def _as_string(match: re.Match[str]) -> str:
    try:
        data = binascii.a2b_base64(match[1], strict_mode=True)
    except ValueError:  # inline assembly, which the assembler will refuse
        return match[0]
    return '\t.ascii\t"' + "".join(map("\\{:o}".format, data)) + '"'
