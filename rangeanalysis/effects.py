"""The value that an instruction leaves in a register, as VEX explains it and Zydis permits.

VEX is asked once per form: a shape whose registers are numbered in order of appearance. The build
stores its answers in forms.json, so a run imports PyVEX only for a form that is missing there.
"""

import json
import os
from typing import Any

from occlum_verify.disasm import registers, screen
from occlum_verify.disasm._zydis import Instruction
from occlum_verify.disasm.registers import NONE, RIP, UNKNOWN, canonical

# The pseudo-register for what the memory operand yields: its contents, or for lea its address.
OPERAND = registers.RIP
FORMS_FILE = os.path.join(os.path.dirname(__file__), "forms.json")

# Only these yield a value, and only into a register of the sizes given. VEX would explain more,
# but not always as CPUs behave: it has bsf zero-extend a register that a CPU may leave alone.
_YIELDING = {
    **dict.fromkeys(("mov", "movzx", "lea", "and"), (4, 8)),
    **dict.fromkeys(("add", "sub", "inc", "dec"), (8,)),
}
_STACK = frozenset(("push", "pushfq", "pop", "call", "leave"))


class Effect:
    """`register` gets the low `bits` of `base + index*scale + constant`, plus the displacement and
    the immediate times their factors, and then, if `masked`, is anded with the immediate."""

    def __init__(self) -> None:
        self.register = self.base = self.index = NONE  # no register: nothing is explained
        self.scale = 1
        self.constant = self.displacement_factor = self.immediate_factor = 0
        self.bits = 64
        self.masked = self.relative = self.disagrees = False
        self.needs_base = False  # whether the result is unknown when `base` is: a short cut


def _stored_forms() -> dict[str, Any]:
    try:
        with open(FORMS_FILE, encoding="ascii") as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return {}


FORMS = _stored_forms()
NO_EFFECT = Effect()


def effect_of(instruction: Instruction) -> Effect:
    """For an instruction that passed the allow-list."""
    if not yields_value(instruction):
        return NO_EFFECT
    form, order = form_of(instruction)
    if form not in FORMS:
        from occlum_verify.rangeanalysis.vex import lift

        FORMS[form] = lift(instruction, order)
    answer = FORMS[form]
    if answer is None:
        return NO_EFFECT
    effect = Effect()
    if answer == "disagrees":
        effect.disagrees = True
        return effect
    register, base, index, scale = answer[:4]
    effect.constant, effect.displacement_factor, effect.immediate_factor = answer[4:7]
    effect.bits, effect.masked, effect.relative = answer[7:]
    if OPERAND in (base, index) and not effect.relative and not _may_load_base(instruction):
        if effect.bits == 64:
            return NO_EFFECT
        base, index = UNKNOWN, NONE
    effect.register = order[register]
    base, index = (order[place] if place < OPERAND else place for place in (base, index))
    effect.base, effect.index, effect.scale = canonical(base, index, scale)
    effect.needs_base = effect.base < OPERAND and effect.bits == 64 and not effect.masked
    return effect


def yields_value(instruction: Instruction) -> bool:
    name = instruction.mnemonic
    if name not in _YIELDING:
        return name in _STACK
    operands = instruction.operands
    if name == "and" and operands[1].kind != "immediate":
        return False
    return operands[0].register != NONE and operands[0].size in _YIELDING[name]


def form_of(instruction: Instruction) -> tuple[str, list[int]]:
    """The name of the form, and the registers that its numbers stand for."""
    order: list[int] = []
    prefixes = plain_prefixes(instruction).hex()
    form = f"{prefixes} {instruction.opcode:x} {instruction.mnemonic} {instruction.immediate_size}"
    for operand in instruction.operands:
        if operand.register < RIP:
            high = "h" if operand.name.endswith("h") else ""
            form += f" r{_place(operand.register, order)}:{operand.size}{high}"
        elif operand.kind == "memory" and instruction.mnemonic == "lea":
            form += f" {instruction.displacement_size}({_place(operand.base, order)},"
            form += f"{_place(operand.index, order)},{operand.scale})"
        else:
            form += " " + operand.kind[0]
    return form, order


def plain_prefixes(instruction: Instruction) -> bytes:
    """The prefixes that can change a value: each size prefix once, and REX.W."""
    prefixes = instruction.prefixes
    plain = b"\x66" if screen.OPERAND_SIZE in prefixes else b""
    if instruction.mnemonic == "lea" and screen.ADDRESS_SIZE in prefixes:
        plain += b"\x67"
    return plain + (b"\x48" if prefixes and prefixes[-1] & 0xF8 == 0x48 else b"")


def _place(register: int, order: list[int]) -> int:
    if register >= RIP:
        return register
    if register not in order:
        order.append(register)
    return order.index(register)


def _may_load_base(instruction: Instruction) -> bool:
    """Whether it reads 8 bytes at `%gs:d` with no register. What `d` is, the analysis checks."""
    operand = instruction.operands[-1 if instruction.mnemonic == "mov" else 1]
    absolute = operand.kind == "memory" and operand.base == NONE and operand.index == NONE
    return absolute and operand.size == 8 and screen.GS in instruction.prefixes
