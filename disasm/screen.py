"""Stages 2 and 3, as far as one instruction decides them."""

import os

from occlum_verify.disasm._zydis import Instruction
from occlum_verify.disasm.faults import Breach

OPERAND_SIZE, ADDRESS_SIZE, FS, GS = 0x66, 0x67, 0x64, 0x65
_SEGMENTS = b"\x26\x2e\x36\x3e\x64\x65"
_REPEATS = b"\xf2\xf3"
_REX = bytes(range(0x40, 0x50))

BRANCHES = frozenset(("CALL", "COND_BR", "UNCOND_BR", "RET"))
BOUND_CHECKS = frozenset(("bndcl", "bndcu"))
_HINTS = frozenset(("prefetchnta", "prefetcht0", "prefetcht1", "prefetcht2"))
NO_ACCESS = _HINTS | BOUND_CHECKS | {"lea", "nop", "prefetch", "prefetchw"}


def _read_allow_list() -> frozenset[tuple[str, str]]:
    allowed = set()
    with open(os.path.join(os.path.dirname(__file__), "allowed.txt"), encoding="ascii") as lines:
        words = [word for line in lines if not line.startswith("#") for word in line.split()]
    for word in words:
        if word.startswith("["):
            isa_set = word[1:-1]
        else:
            allowed.add((isa_set, word))
    return frozenset(allowed)


ALLOWED = _read_allow_list()


def screen(instruction: Instruction, profile: str) -> Breach | None:
    """Why this instruction may not appear, wherever it stands; None if it may."""
    if ambiguity := _ambiguous_opcode(instruction):
        return "ambiguous-encoding", ambiguity
    if breach := _forbidden(instruction, profile):
        return breach
    if instruction.prefixes and (ambiguity := _ambiguous_prefixes(instruction)):
        return "ambiguous-encoding", ambiguity
    if instruction.category in BRANCHES and instruction.operands[0].kind == "memory":
        return "memory-indirect-transfer", "the target is read from memory, so no guard can see it"
    return None


def _forbidden(instruction: Instruction, profile: str) -> Breach | None:
    name = instruction.mnemonic
    kinds = [operand.kind for operand in instruction.operands]
    if instruction.far:
        return "forbidden-instruction", "a far transfer leaves the code segment"
    if name == "ret":
        return "return-instruction", "ret jumps to whatever address the stack holds, unchecked"
    if "vector" in kinds:
        return "vector-index", "the addresses come from a vector register, which cannot be checked"
    if instruction.privileged or (instruction.isa_set, name) not in ALLOWED:
        return "forbidden-instruction", f"{name} is not on the allow-list"
    if "system" in kinds:
        return "forbidden-instruction", "segment, control and debug registers may not be used"
    if instruction.elides_lock:
        return "forbidden-instruction", "xacquire and xrelease belong to TSX"
    if name in BOUND_CHECKS and profile != "mpx":
        return "forbidden-instruction", f"{name} is allowed only in the mpx profile"
    return None


def _ambiguous_opcode(instruction: Instruction) -> str | None:
    """New extensions take their encodings from the reserved NOPs, as MPX and CET did."""
    if instruction.mnemonic == "nop" and instruction.opcode_map != 0:
        _, opcode, modrm = instruction.head[len(instruction.prefixes) :][:3]
        if opcode != 0x1F or modrm & 0x38:  # padding is 0f 1f /0
            return "a reserved NOP, which other CPUs may run as another instruction"
    return None


def _ambiguous_prefixes(instruction: Instruction) -> str | None:
    name, prefixes = instruction.mnemonic, instruction.prefixes
    if _count(prefixes[:-1], _REX):
        return "a REX prefix that is not the last prefix"
    if _count(instruction.ignored_prefixes, _REPEATS):
        return "a repeat prefix with no meaning here, which other CPUs may give one"
    if name in ("pause", "endbr64") and len(prefixes) > 1:
        return f"an extra prefix on {name}, which makes it another instruction to some CPUs"
    if name in BOUND_CHECKS and len(prefixes) - _count(prefixes, _REX) > 1:
        return "an extra prefix on a bound check, which may then check another address"
    if OPERAND_SIZE in prefixes:
        if instruction.category in BRANCHES:
            return "an operand-size prefix on a branch, which Intel and AMD read differently"
        if name in ("leave", "movsxd") or instruction.isa_set == "X87":
            return f"an operand-size prefix on {name}, which CPUs or decoders read differently"
        if _count(prefixes, _REPEATS) and instruction.operand_width != 16:
            return "an operand-size prefix with no meaning beside a repeat prefix"
    accesses = name not in NO_ACCESS and any(o.kind == "memory" for o in instruction.operands)
    if accesses and _count(prefixes, _SEGMENTS) > 1:
        return "two segment prefixes, of which CPUs obey different ones"
    return None


def _count(prefixes: bytes, wanted: bytes) -> int:
    return len(prefixes) - len(prefixes.translate(None, wanted))
