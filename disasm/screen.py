"""Stages 2 and 3, as far as one instruction decides them."""

import os
from collections.abc import Sequence

from occlum_verify.disasm._zydis import Instruction
from occlum_verify.disasm.faults import Breach
from occlum_verify.disasm.registers import R13

OPERAND_SIZE, ADDRESS_SIZE, FS, GS = 0x66, 0x67, 0x64, 0x65
_SEGMENTS = b"\x26\x2e\x36\x3e\x64\x65"
_REPEATS = b"\xf2\xf3"
_REX = bytes(range(0x40, 0x50))

BRANCHES = frozenset(("CALL", "COND_BR", "UNCOND_BR", "RET"))
BOUND_CHECKS = frozenset(("bndcl", "bndcu"))
_HINTS = frozenset(("prefetchnta", "prefetcht0", "prefetcht1", "prefetcht2"))
NO_ACCESS = _HINTS | BOUND_CHECKS | {"lea", "nop", "prefetch", "prefetchw"}
# By the opcode that follows 0f, and the middle field of ModRM.
_DEFINED_HINTS = frozenset((("nop", 0x1F, 0), ("prefetch", 0x0D, 0), ("prefetchw", 0x0D, 1)))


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
    name, prefixes = instruction.mnemonic, instruction.prefixes
    kinds = [operand.kind for operand in instruction.operands]
    if _is_reserved_nop(instruction, name):
        return "ambiguous-encoding", "a reserved NOP, which other CPUs may give a meaning"
    if breach := _forbidden(instruction, name, kinds, profile):
        return breach
    if prefixes and (ambiguity := _ambiguous_prefixes(instruction, name, kinds, prefixes)):
        return "ambiguous-encoding", ambiguity
    if instruction.category in BRANCHES and kinds[0] == "memory":
        return "memory-indirect-transfer", "the target is read from memory, so no guard can see it"
    return None


def _is_reserved_nop(instruction: Instruction, name: str) -> bool:
    """New extensions take their encodings from these, as MPX and CET did."""
    if name not in ("nop", "prefetch", "prefetchw") or instruction.opcode_map == 0:
        return False
    modrm = instruction.head[len(instruction.prefixes) + 2]
    return (name, instruction.opcode, modrm >> 3 & 7) not in _DEFINED_HINTS


def _forbidden(
    instruction: Instruction, name: str, kinds: Sequence[str], profile: str
) -> Breach | None:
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


def _ambiguous_prefixes(
    instruction: Instruction, name: str, kinds: Sequence[str], prefixes: bytes
) -> str | None:
    if _count(prefixes[:-1], _REX):
        return "a REX prefix that is not the last prefix"
    if instruction.category == "STRINGOP" and prefixes[-1] in _REX:
        if prefixes[-1] != 0x48 or not name.endswith("q"):  # CVE-2023-23583
            return "a REX prefix with no meaning on a string instruction, which derails some CPUs"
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
    if _count(prefixes, _SEGMENTS) > 1 and "memory" in kinds and name not in NO_ACCESS:
        return "two segment prefixes, of which CPUs obey different ones"
    for operand in instruction.operands:
        # A real %r13 base always has a displacement. Without one, the SIB byte says "no base".
        if operand.base == R13 and not operand.displaced:
            return "a 32-bit address with no base but with REX.B, in which Zydis sees %r13d"
    return None


def _count(prefixes: bytes, wanted: bytes) -> int:
    count = 0
    for prefix in prefixes:
        count += prefix in wanted
    return count
