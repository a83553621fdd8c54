"""The few instructions that policy 2 lets use a pointer into the control area."""

from occlum_verify.disasm._zydis import Instruction
from occlum_verify.disasm.registers import NONE, RIP, RSP


def passes_on(instruction: Instruction) -> tuple[int, int]:
    """Two registers: if the first is control before the instruction, the second is after it."""
    name, operands = instruction.mnemonic, instruction.operands
    if name in ("call", "ret"):
        return RSP, RSP  # a step past either end of the area faults in a guard
    if name == "mov" and instruction.operand_width == 64:
        if operands[0].register < RIP and operands[1].register < RIP:
            return operands[1].register, operands[0].register
    return NONE, NONE


def loads_through(instruction: Instruction) -> int:
    """The `r` of `mov d(r),s`, encoded as REX.W 8b with no other prefix and no index; or NONE."""
    head = instruction.head
    if head[0] & 0xF8 == 0x48 and head[1] == 0x8B:
        operand = instruction.operands[1]
        if operand.kind == "memory" and operand.base < RIP and operand.index == NONE:
            return operand.base
    return NONE
