"""The memory that an allowed instruction touches, and what must hold for that to be safe."""

from occlum_verify.disasm._zydis import Instruction, Operand
from occlum_verify.disasm.faults import Breach
from occlum_verify.disasm.policy import GUARD, Policy
from occlum_verify.disasm.registers import NONE, RBP, RDI, RIP, RSI, RSP, canonical
from occlum_verify.disasm.screen import FS, GS, NO_ACCESS, X87

# These may complete without touching their operand, so completing proves nothing. So may a string
# instruction, repeated no times, and an x87 store, which an unmasked exception cancels.
_MAY_SKIP = frozenset(
    ("maskmovq", "maskmovdqu", "vmaskmovdqu", "vmaskmovps", "vmaskmovpd", "vpmaskmovd",
     "vpmaskmovq", "clflush")
)  # fmt: skip
_BIT_TESTS = frozenset(("bt", "bts", "btr", "btc"))
_PUSHES = frozenset(("push", "pushfq", "call"))


class Access:
    """`size` bytes at `base + index*scale + offset`, plus the displacement if `displaced`."""

    def __init__(self, base: int, index: int, scale: int, size: int, displaced: bool) -> None:
        self.base, self.index, self.scale = canonical(base, index, scale)
        self.size = size
        self.displaced = displaced
        self.offset = 0
        self.segment = 0  # FS or GS, and then there is no register
        self.proves = False  # whether completing shows that the operand is in the region
        self.slack = 0  # how many of its first bytes may have gone untouched all the same


class Unsafe(Exception):
    """An operand that no analysis could show safe."""

    def __init__(self, rule: str, message: str) -> None:
        self.breach: Breach = rule, message


def accesses_of(instruction: Instruction, policy: Policy) -> tuple[Access, ...]:
    """All that needs a check. A `%gs:` operand with 32-bit addressing needs none."""
    prefixes = instruction.prefixes
    segment = FS if FS in prefixes else GS if GS in prefixes else 0
    if policy.profile == "mpx" and GS in prefixes:
        raise Unsafe("segment-access", "the mpx profile does not set %gs, so it may not be used")
    if instruction.mnemonic in NO_ACCESS:
        return ()
    if policy.split and instruction.mnemonic in ("call", "ret"):
        return ()  # these need a label's state instead, and teach nothing
    found = []
    for operand in instruction.operands:
        if operand.kind != "memory":
            continue
        if operand.hidden and operand.base in (RSP, RBP):
            found.append(_stack(instruction, operand))
            continue
        # No prefix moves a string instruction's %rdi operand out of %es.
        fixed = instruction.category == "STRINGOP" and operand.base == RDI
        used = 0 if fixed else segment
        if used != GS or instruction.address_width != 32:
            found.append(_addressed(instruction, operand, used))
    return tuple(found)


def bit_offset_register(instruction: Instruction) -> int:
    """The register with which a bit test reaches past its memory operand, or NONE."""
    if instruction.mnemonic in _BIT_TESTS and instruction.operands[0].kind == "memory":
        return instruction.operands[1].register
    return NONE


def string_pointers(instruction: Instruction) -> int:
    """The pointers that a string instruction moves, as bits: Zydis omits some of them."""
    if instruction.category != "STRINGOP":
        return 0
    return sum(1 << o.base for o in instruction.operands if o.base in (RSI, RDI))


def passes_control(instruction: Instruction) -> tuple[int, int]:
    """Two registers: if the first is control before the instruction, the second is after it."""
    name, operands = instruction.mnemonic, instruction.operands
    if name in ("call", "ret"):
        return RSP, RSP  # a step past either end of the area faults in a guard
    if name == "mov" and instruction.operand_width == 64:
        if operands[0].register < RIP and operands[1].register < RIP:
            return operands[1].register, operands[0].register
    return NONE, NONE


def control_load_register(instruction: Instruction) -> int:
    """The `r` of `mov d(r),s`, encoded as REX.W 8b with no other prefix and no index; or NONE."""
    head = instruction.head
    if head[0] & 0xF8 == 0x48 and head[1] == 0x8B:
        operand = instruction.operands[1]
        if operand.kind == "memory" and operand.base < RIP and operand.index == NONE:
            return operand.base
    return NONE


def _stack(instruction: Instruction, operand: Operand) -> Access:
    """Address-size and segment prefixes never apply to the stack. Zydis misplaces a push."""
    access = Access(operand.base, NONE, 1, operand.size, False)
    access.offset = -operand.size if instruction.mnemonic in _PUSHES else 0
    access.proves = True
    return access


def _addressed(instruction: Instruction, operand: Operand, segment: int) -> Access:
    name = instruction.mnemonic
    absolute = operand.base == NONE and operand.index == NONE
    if instruction.displacement_size == 8 or (absolute and not segment):
        raise Unsafe("absolute-address", "an absolute address, but the region may lie anywhere")
    if instruction.address_width != 64:
        raise Unsafe("address-size", "a 32-bit address without %gs lies outside the region")
    if segment == FS and not absolute:
        raise Unsafe("segment-access", "%fs with a register can reach any address")
    if segment == GS and not absolute:
        raise Unsafe("segment-access", "%gs with a 64-bit register can reach past the window")
    if not 0 < operand.size < GUARD:
        raise Unsafe("forbidden-instruction", "the size of its memory operand is not known")
    access = Access(operand.base, operand.index, operand.scale, operand.size, not operand.hidden)
    access.segment = segment
    if name == "pop" and operand.base == RSP:
        access.offset = operand.size  # the address is formed after the pop
    skips = name in _MAY_SKIP or operand.conditional or instruction.category == "STRINGOP"
    skips = skips or (operand.written and instruction.category in X87)
    access.proves = not (skips or segment or operand.base == RIP)
    if name in _BIT_TESTS or "unpckh" in name:
        access.slack = operand.size - 1  # a CPU may fetch only the part that it needs
    return access
