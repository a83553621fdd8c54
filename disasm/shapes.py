"""A shape is an instruction less its displacement and immediate. Each is studied once."""

from typing import Any

from occlum_verify.disasm import accesses, screen
from occlum_verify.disasm._zydis import Instruction
from occlum_verify.disasm.accesses import Access
from occlum_verify.disasm.faults import Breach
from occlum_verify.disasm.policy import GS_1, GS_2, MPX_1, Policy
from occlum_verify.disasm.registers import NONE, RIP, RSP

# Past these there is often no instruction, and following on would only invent findings.
_DEAD_ENDS = frozenset(("jmp", "call", "ret", "ud2", "ud1", "ud0", "hlt", "int3", "iretq"))


class Shape:
    def __init__(self, instruction: Instruction, policy: Policy) -> None:
        self.instruction = instruction
        self.length = instruction.length
        self.displacement_size = instruction.displacement_size
        self.immediate_size = instruction.immediate_size
        self.effect: Any = None  # the range analysis keeps its own answer here
        self.breach: Breach | None = screen.screen(instruction, policy)
        self.accesses: tuple[Access, ...] = ()
        self.bit_offset = NONE
        self.role = ""
        self.register = self.source = NONE
        self.checked: Access | None = None
        if self.breach is None:
            try:
                self.accesses = accesses.accesses_of(instruction, policy)
                self.bit_offset = accesses.bit_offset_register(instruction)
                self._find_role(instruction, policy)
            except accesses.Unsafe as unsafe:
                self.breach = unsafe.breach
        self.may_open = self.role in _OPENERS or self.checked is not None  # a guard
        self.may_open |= policy.vault and self.role == "truncate"

        transfers = instruction.category in screen.BRANCHES and instruction.mnemonic != "ret"
        self.falls_through = instruction.mnemonic not in _DEAD_ENDS
        self.direct = self.indirect = False
        if transfers and self.breach is None:
            self.direct = instruction.operands[0].kind == "relative"
            self.indirect = not self.direct
        self.needs_label_state = self.indirect

        self.control_from = self.control_to = self.control_load = NONE
        self.makes_return_site = False
        if policy.split and self.breach is None:
            self.control_from, self.control_to = accesses.passes_control(instruction)
            self.control_load = accesses.control_load_register(instruction)
            self.makes_return_site = instruction.mnemonic == "call"
            self.needs_label_state |= instruction.mnemonic in ("call", "ret")
            if self.role == "add base":
                self.control_from, self.control_to = RIP, self.register  # no register: memory

        self.writes = accesses.string_pointers(instruction)  # one bit for each register
        for operand in instruction.operands:
            if operand.written and operand.register < RIP:
                self.writes |= 1 << operand.register
        if self.breach is not None:
            self.writes &= ~(1 << RSP | 1 << policy.stack)  # it is rejected anyway: no echoes

        # A quiet shape needs no proof, leads only to the next, and leaves the stack pointers alone.
        stacks = 1 << RSP | 1 << policy.stack
        needs_proof = self.accesses or self.bit_offset != NONE or self.breach is not None
        branches = transfers or not self.falls_through
        self.quiet = not (needs_proof or branches or self.writes & stacks)
        self.looks_afar = not transfers and self._sources(instruction, stacks) & ~stacks != 0

    def _sources(self, instruction: Instruction, stacks: int) -> int:
        """The registers, as bits, on which its proof or a stack pointer's new value may depend."""
        found = 1 << self.bit_offset
        for access in self.accesses:
            found |= 1 << access.base | 1 << access.index
        if self.writes & stacks:
            for operand in instruction.operands:
                found |= 1 << operand.register | 1 << operand.base | 1 << operand.index
        return found & (1 << RIP) - 1

    def _find_role(self, instruction: Instruction, policy: Policy) -> None:
        """Notes which part of a guard sequence this could be. guards.py does the matching."""
        name, operands = instruction.mnemonic, instruction.operands
        if name == "jnz":
            self.role = "jne"
        elif name in ("jmp", "call"):
            self.role, self.register = "transfer", operands[0].register
        elif name in screen.BOUND_CHECKS:
            operand = operands[1]
            self.role, self.source = f"{name} {operands[0].name}", operand.register
            if operand.kind == "memory":
                self.checked = Access(operand.base, operand.index, operand.scale, 0, True)
            else:
                self.checked = Access(operand.register, NONE, 1, 0, False)
            self.checked.proves = operands[0].name == "bnd0" and operand.base != RIP
        elif policy.vault and name == "mov" and self.accesses:
            access = self.accesses[0]
            if access.index == NONE:
                self.role, self.register = "vault move", access.base
        elif name in ("mov", "add", "and") and operands[0].register != NONE:
            self.register, operand = operands[0].register, operands[1]
            self.source = operand.register if operand.kind == "register" else operand.base
            form: str = operand.kind
            if form == "memory":
                if operand.index != NONE or operand.base == RIP:
                    return
                # In `gs`, an operand that needs no check is `%gs:` with 32-bit addressing.
                through_gs = not self.accesses or self.accesses[0].segment == screen.GS
                form = "gs" if through_gs else "memory"
            plain = GS_2 if policy.vault else policy
            self.role = _ROLES.get((plain, name, instruction.operand_width, form), "")

    def displacement(self, code: bytes, at: int) -> int:
        end = at + self.length - self.immediate_size
        return _signed(code, end - self.displacement_size, end)

    def immediate(self, code: bytes, at: int) -> int:
        end = at + self.length
        return _signed(code, end - self.immediate_size, end)

    def target(self, code: bytes, at: int) -> int:
        """Where a direct branch goes."""
        return at + self.length + self.immediate(code, at)


# The parts of guard sequences: by policy, mnemonic, operand width and the source operand's form.
_ROLES = {
    (MPX_1, "mov", 64, "memory"): "load",
    (GS_1, "mov", 32, "immediate"): "set",
    (GS_1, "add", 32, "gs"): "add magic",
    (GS_1, "mov", 32, "register"): "truncate",
    (GS_1, "add", 64, "gs"): "add base",
    (GS_2, "mov", 32, "immediate"): "set",
    (GS_2, "add", 32, "gs"): "add magic",
    (GS_2, "mov", 32, "register"): "truncate",
    (GS_2, "add", 64, "gs"): "add base",
    (GS_2, "and", 32, "immediate"): "align",
}
_OPENERS = ("load", "set", "align")


def _signed(code: bytes, start: int, end: int) -> int:
    if start == end:
        return 0
    end -= 1
    value = (code[end] ^ 0x80) - 0x80
    while end > start:
        end -= 1
        value = value * 256 + code[end]
    return value
