"""Rewrites unwind information for the split stack, as a pass goes through a file in order.

The frame's address stays where it is natively, on the data stack, since locals are found from it.
The return address is always at (%rsp). A debugger needs real addresses, so where the rule starts
from an offset, such as a frame pointer, it adds the window's base, which is the top half of %rip.
"""

from collections.abc import Iterable

from occlum_verify.toolchain._analysis.unwinding import (
    DEFINE_BY_EXPRESSION,
    DWARF_NUMBER,
    Frame,
    integer,
)
from occlum_verify.toolchain._ir.directives import Directive, Note
from occlum_verify.toolchain._ir.insn import Insn
from occlum_verify.toolchain._ir.isa import SP
from occlum_verify.toolchain._ir.split import DATA_STACK, MOVING

_SAVED_AT, _VALUE_IS = 0x10, 0x16  # DW_CFA_expression and DW_CFA_val_expression
_REGISTER_PLUS, _LOAD, _PLUS = 0x70, 0x06, 0x23  # DW_OP_breg0, DW_OP_deref and DW_OP_plus_uconst
_RETURN_ADDRESS = 16
_RSP = DWARF_NUMBER[SP]
# + (%rip >> 32 << 32)
_PLUS_BASE = (_REGISTER_PLUS + _RETURN_ADDRESS, 0, 0x08, 32, 0x25, 0x08, 32, 0x24, 0x22)
_IN_EVERY_FUNCTION = [
    Directive(".cfi_val_offset", DATA_STACK, 0),
    Directive(".cfi_escape", _SAVED_AT, _RETURN_ADDRESS, 2, _REGISTER_PLUS + _RSP, 0),
    Directive(".cfi_escape", _VALUE_IS, _RSP, 2, _REGISTER_PLUS + _RSP, 8),
]
_DEFINITIONS = (".cfi_def_cfa", ".cfi_adjust_cfa")

_Rule = tuple[int, int] | None  # a register and an offset


def _signed(value: int) -> list[int]:
    """In LEB128."""
    return [value & 0x7F] if -64 <= value < 64 else [value & 0x7F | 0x80, *_signed(value >> 7)]


class Describer:
    def __init__(self) -> None:
        self._native = Frame()
        self._is_stale = True
        self._true: _Rule = None
        self._told: _Rule = None
        self._remembered: list[_Rule] = []

    def rewritten(self, statements: Iterable[Insn | Note]) -> list[Note]:
        """The statements, without those that define the frame. `news` gives their successors."""
        kept: list[Note] = []
        for note in statements:
            assert not isinstance(note, Insn)
            self._is_stale |= self._native.follow(note)
            kept += self._translated(note) if isinstance(note, Directive) else [note]
        return kept

    def _translated(self, note: Directive) -> list[Directive]:
        name, arguments = note.name, note.arguments
        if name.startswith(_DEFINITIONS):
            return []
        if name == ".cfi_startproc":
            self._told = DATA_STACK, 0
            return [note, Directive(".cfi_def_cfa", *self._told), *_IN_EVERY_FUNCTION]
        if name == ".cfi_remember_state":
            self._remembered.append(self._told)
        elif name == ".cfi_restore_state" and self._remembered:
            self._told = self._remembered.pop()
        elif name == ".cfi_rel_offset" and len(arguments) == 2:
            return [Directive(".cfi_offset", arguments[0], f"{arguments[1]}-{self._native.offset}")]
        elif name == ".cfi_escape":
            return [self._escape(note)]
        return [note]

    def _escape(self, note: Directive) -> Directive:
        """gcc writes two kinds, in a frame that it realigns. Both start from the frame pointer."""
        codes = [(integer(each) or 0) & 0xFF for each in note.arguments]
        if codes[:1] == [_SAVED_AT] and len(codes) > 3:
            expression = [*codes[3:], *_PLUS_BASE]
            return Directive(note.name, *codes[:2], len(expression), *expression)
        if codes[:1] == [DEFINE_BY_EXPRESSION] and codes[-1] == _LOAD:
            self._told = None
            expression = [*codes[2:-1], *_PLUS_BASE, _LOAD, *_PLUS_BASE]
            return Directive(note.name, codes[0], len(expression), *expression)
        return note

    def start_block(self) -> None:
        self._is_stale = True

    def place(self, bias: int) -> None:
        """The native stack pointer, as the directives so far know it, is %r15 + `bias`."""
        if self._is_stale:
            register, offset = self._native.register, self._native.offset
            self._true = None if register is None else (register, offset)
            self._true = (DATA_STACK, offset + bias) if register == SP else self._true
            self._is_stale = False

    def moved(self, amount: int) -> None:
        """`amount` has been added to %r15."""
        if self._true and self._true[0] == DATA_STACK:
            self._true = DATA_STACK, self._true[1] - amount

    def news(self) -> list[Note]:
        """What must be said before the next instruction."""
        if self._true is None or self._true == self._told:
            return []
        was_unsplit = self._told is not None and self._told[0] == SP
        return [*self._definition(self._true), *(_IN_EVERY_FUNCTION if was_unsplit else ())]

    def unsplit(self, size: int) -> list[Note]:
        """As `news`, where %rsp is `size` below the hole, which holds the control pointer."""
        if not self._native.described or self._told == (SP, size):
            return []
        self._told = SP, size
        if size == MOVING:
            return [Directive(".cfi_undefined", _RETURN_ADDRESS)]
        control = [_REGISTER_PLUS + _RSP, *_signed(size), _LOAD]
        return [
            Directive(".cfi_def_cfa", _RSP, size + 8),
            Directive(".cfi_escape", _SAVED_AT, _RETURN_ADDRESS, len(control), *control),
            Directive(".cfi_escape", _VALUE_IS, _RSP, len(control) + 2, *control, _PLUS, 8),
        ]

    def _definition(self, rule: tuple[int, int]) -> list[Note]:
        (register, offset), told = rule, self._told
        self._told = rule
        if register != DATA_STACK:
            expression = [_REGISTER_PLUS + DWARF_NUMBER[register], *_signed(offset), *_PLUS_BASE]
        elif offset < 0:
            expression, self._told = [_REGISTER_PLUS + DATA_STACK, *_signed(offset)], None
        elif told and told[0] == DATA_STACK:
            return [Directive(".cfi_def_cfa_offset", offset)]
        else:
            return [Directive(".cfi_def_cfa", DATA_STACK, offset)]
        return [Directive(".cfi_escape", DEFINE_BY_EXPRESSION, len(expression), *expression)]
