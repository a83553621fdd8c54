"""Follows the .cfi directives that say where the frame is."""

from occlum_verify.toolchain._ir.directives import Directive, Note
from occlum_verify.toolchain._ir.insn import Insn
from occlum_verify.toolchain._ir.isa import NAMES, SP

DWARF_ORDER = (0, 2, 1, 3, 6, 7, 5, 4, *range(8, 16))  # the register of each DWARF number, and back
DWARF_NUMBER = {register: number for number, register in enumerate(DWARF_ORDER)}
DEFINE_BY_EXPRESSION = 0x0F


def integer(argument: str | int) -> int | None:
    try:
        return argument if isinstance(argument, int) else int(argument, 0)
    except ValueError:
        return None


def _register(argument: str | int) -> int | None:
    number, name = integer(argument), str(argument).lstrip("%")
    if number is None:
        return NAMES.index(name) if name in NAMES else None
    return DWARF_ORDER[number] if 0 <= number < 16 else None


class Frame:
    """The frame's address, just above the return address, is `register` + `offset`.

    `register` is None outside a described function, and where the rule is of another form.
    """

    def __init__(self) -> None:
        self.described = False
        self.register: int | None = None
        self.offset = 0
        self._remembered: list[tuple[int | None, int]] = []

    @property
    def depth(self) -> int | None:
        """How far %rsp is below the return address, if the rule tells."""
        return self.offset - 8 if self.register == SP else None

    def follow(self, note: Insn | Note) -> bool:
        """Takes in the next statement of the file, and says whether it sets the rule."""
        if not isinstance(note, Directive) or not note.name.startswith(".cfi_"):
            return False
        word, (first, *rest) = note.name[5:], note.arguments or ("",)
        if word == "def_cfa_offset":
            self._set(self.register, integer(first))
        elif word == "adjust_cfa_offset":
            change = integer(first)
            self._set(self.register, None if change is None else self.offset + change)
        elif word == "def_cfa_register":
            self.register = _register(first)
        elif word == "def_cfa":
            self._set(_register(first), integer(rest[0]) if rest else None)
        elif word == "remember_state":
            self._remembered.append((self.register, self.offset))
            return False
        elif word == "restore_state" and self._remembered:
            self.register, self.offset = self._remembered.pop()
        elif word == "startproc":
            self.described, self.register, self.offset = True, SP, 8
        elif word == "endproc":
            self.described, self.register = False, None
        elif word == "escape" and integer(first) == DEFINE_BY_EXPRESSION:
            self.register = None
        else:
            return False
        return True

    def _set(self, register: int | None, offset: int | None) -> None:
        self.register, self.offset = (None, 0) if offset is None else (register, offset)
