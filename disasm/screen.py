"""Stages 2 and 3, as far as one instruction decides them."""

import os
from collections.abc import Sequence

from occlum_verify.disasm._zydis import Instruction
from occlum_verify.disasm.faults import Breach
from occlum_verify.disasm.policy import Policy
from occlum_verify.disasm.registers import R13

OPERAND_SIZE, ADDRESS_SIZE, FS, GS = 0x66, 0x67, 0x64, 0x65
_SEGMENTS = b"\x26\x2e\x36\x3e\x64\x65"
_NO_BRANCH_HINTS = b"\x26\x36\x64\x65"
_REPNE, _REPEATS = 0xF2, b"\xf2\xf3"
_REX = bytes(range(0x40, 0x50))

BRANCHES = frozenset(("CALL", "COND_BR", "UNCOND_BR", "RET"))
X87 = frozenset(("X87_ALU", "FCMOV"))
BOUND_CHECKS = frozenset(("bndcl", "bndcu"))
_PREFETCHES = frozenset("prefetch" + kind for kind in ("", "w", "nta", "t0", "t1", "t2"))
NO_ACCESS = _PREFETCHES | BOUND_CHECKS | {"lea", "nop"}
# On these, as on x87, an operand-size prefix is reserved or is not read alike by all.
_ONE_SIZE = _PREFETCHES | {"clc", "cld", "cmc", "stc", "std", "lahf", "sahf", "cpuid", "rdtsc"}
_ONE_SIZE |= {"ud2", "cmpxchg8b", "cmpxchg16b", "leave", "movsxd"}
_COUNTING = frozenset(("jecxz", "loop", "loope", "loopne"))  # in %ecx, after an address-size prefix
# By the opcode that follows 0f, and the middle field of ModRM.
_DEFINED_HINTS = frozenset((("nop", 0x1F, 0), ("prefetch", 0x0D, 0), ("prefetchw", 0x0D, 1)))
# Blanks in Intel's opcode map that decoders read as test, shl, fcom, fcomp, fxch and fstp.
_BLANKS = frozenset(
    bytes((opcode, modrm))
    for opcodes, middle, lowest_modrm in (
        (b"\xf6\xf7", 1, 0),
        (b"\xc0\xc1\xd0\xd1\xd2\xd3", 6, 0),
        (b"\xdd\xdf", 1, 0xC0),
        (b"\xdc\xde\xdf", 2, 0xC0),
        (b"\xdc\xdf", 3, 0xC0),
    )
    for opcode in opcodes
    for modrm in range(lowest_modrm, 256)
    if modrm >> 3 & 7 == middle
)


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


def screen(instruction: Instruction, policy: Policy) -> Breach | None:
    """Why this instruction may not appear, wherever it stands; None if it may."""
    name, prefixes = instruction.mnemonic, instruction.prefixes
    kinds = [operand.kind for operand in instruction.operands]
    body = instruction.head[len(prefixes) :]
    if policy.split and instruction.head == b"\xc3":
        return None
    if _is_reserved_nop(instruction, name, body):
        return "ambiguous-encoding", "a reserved NOP, which other CPUs may give a meaning"
    if breach := _forbidden(instruction, name, kinds, policy):
        return breach
    if prefixes and (ambiguity := _ambiguous_prefixes(instruction, name, kinds, prefixes)):
        return "ambiguous-encoding", ambiguity
    if ambiguity := _undefined_opcode(instruction, name, body):
        return "ambiguous-encoding", ambiguity
    if instruction.category in BRANCHES and kinds[0] == "memory":
        return "memory-indirect-transfer", "the target is read from memory, so no guard can see it"
    return None


def _is_reserved_nop(instruction: Instruction, name: str, body: bytes) -> bool:
    """New extensions take their encodings from these, as MPX and CET did."""
    if name not in ("nop", "prefetch", "prefetchw") or instruction.opcode_map == 0:
        return False
    return (name, instruction.opcode, body[2] >> 3 & 7) not in _DEFINED_HINTS


def _undefined_opcode(instruction: Instruction, name: str, body: bytes) -> str | None:
    if body[:2] in _BLANKS:
        return f"a second encoding of {name}, which Intel reserves"
    if name == "bswap" and instruction.operand_width == 16:
        return "bswap of a 16-bit register, whose result is undefined"
    vex_l = body[2] & 4 if body[0] == 0xC4 else body[1] & 4 if body[0] == 0xC5 else 0
    # Zydis gives these two no 32-byte operand, though they work on %ymm registers.
    if vex_l and name not in ("vzeroall", "vextractf128"):
        if all(operand.size != 32 for operand in instruction.operands):
            return "VEX.L set on a scalar instruction, which Intel calls unpredictable"
    return None


def _forbidden(
    instruction: Instruction, name: str, kinds: Sequence[str], policy: Policy
) -> Breach | None:
    if instruction.far:
        return "forbidden-instruction", "a far transfer leaves the code segment"
    if name == "ret" and policy.split:
        return "return-instruction", "only the plain ret is allowed, with no count and no prefix"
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
    if name in BOUND_CHECKS and policy.profile != "mpx":
        return "forbidden-instruction", f"{name} is allowed only in the mpx profile"
    return None


def _ambiguous_prefixes(
    instruction: Instruction, name: str, kinds: Sequence[str], prefixes: bytes
) -> str | None:
    category = instruction.category
    if _count(prefixes[:-1], _REX):
        return "a REX prefix that is not the last prefix"
    if category == "STRINGOP" and prefixes[-1] in _REX:
        if prefixes[-1] != 0x48 or not name.endswith("q"):  # CVE-2023-23583
            return "a REX prefix with no meaning on a string instruction, which derails some CPUs"
    if _count(instruction.ignored_prefixes, _REPEATS):
        return "a repeat prefix with no meaning here, which other CPUs may give one"
    if category == "STRINGOP" and _REPNE in prefixes and not name.startswith(("cmps", "scas")):
        return "repne on a string instruction that compares nothing, which is undefined"
    if name in ("pause", "endbr64") and len(prefixes) > 1:
        return f"an extra prefix on {name}, which makes it another instruction to some CPUs"
    if name in BOUND_CHECKS and len(prefixes) - _count(prefixes, _REX) > 1:
        return "an extra prefix on a bound check, which may then check another address"
    if OPERAND_SIZE in prefixes:
        if category in BRANCHES:
            return "an operand-size prefix on a branch, which Intel and AMD read differently"
        if name in _ONE_SIZE or category in X87:
            return f"an operand-size prefix on {name}, which CPUs or decoders may read differently"
        of_a_byte = name == "crc32" and instruction.opcode == 0xF0  # 16 bits wide, says Zydis
        if _count(prefixes, _REPEATS) and (instruction.operand_width != 16 or of_a_byte):
            return "an operand-size prefix with no meaning beside a repeat prefix"
    if ADDRESS_SIZE in prefixes and "memory" not in kinds and name not in _COUNTING:
        return "an address-size prefix where there is no address, which Intel reserves"
    if _count(prefixes, _SEGMENTS) > 1 and "memory" in kinds and name not in NO_ACCESS:
        return "two segment prefixes, of which CPUs obey different ones"
    if category in BRANCHES and kinds[0] != "memory" and _count(prefixes, _NO_BRANCH_HINTS):
        return "a segment prefix on a branch, which Intel reserves"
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
