"""Files built to be slow. Each builder takes about how many bytes the file should have."""

import random
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise, permutations, product
from typing import NamedTuple

from tests.support import elf, sections
from tests.support.elf import LABEL, MAGIC, UD2

NOP, SYSCALL = b"\x90", b"\x0f\x05"
JMP, JNZ, CALL, RET = b"\xe9", b"\x0f\x85", b"\xe8", b"\xc3"
WILD_LOAD = b"\x8a\x03"  # mov (%rbx),%al
_REGISTERS = ["rax", "rcx", "rdx", "rbx", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16))]


class Hostile(NamedTuple):
    build: Callable[[int], bytes]
    rule: str | None  # that must fire; None if the file is safe
    refusal: str | None  # the limit that may stop the verifier first


FILES: dict[str, Hostile] = {}


def _hostile(rule: str | None = None, *, refusal: str | None = None):
    def register(build):
        FILES[build.__name__.replace("_", "-")] = Hostile(build, rule, refusal)
        return build

    return register


def is_right(name: str, rules: Iterable[str]) -> bool:
    """Whether a report with findings of these rules is the file's verdict or a clear refusal."""
    _, rule, refusal = FILES[name]
    found = set(rules)
    return refusal in found or (rule in found if rule else not found)


def _program(body: bytes, profile: str = "gs") -> bytes:
    return elf.wrap(LABEL + body + UD2, profile)


def _repeated(unit: bytes, size: int) -> bytes:
    return unit * (size // len(unit))


def _code(snippet: str, profile: str = "gs") -> bytes:
    return elf.assemble(snippet, profile, bare=True)


def _branch(opcode: bytes, distance: int) -> bytes:
    """A branch to `distance` bytes from its own start."""
    return opcode + struct.pack("<i", distance - len(opcode) - 4)


def _loop(body: bytes) -> bytes:
    return body + _branch(JNZ, -len(body))


def _slowly_widening() -> tuple[bytes, bytes]:
    """Set-up, and a loop body in which each register starts to grow as the one before it ends."""
    setup = "; ".join(f"mov $0,%{register}" for register in _REGISTERS)
    steps = [f"mov %{source},%{register}" for register, source in pairwise(_REGISTERS)]
    return _code(setup), _code("; ".join([*steps, "inc %r15"]))


def _every_pair_fact() -> bytes:
    sums = product(permutations(_REGISTERS, 2), (1, 2, 4, 8))
    return _code("\n".join(f"mem_guard (%{b},%{i},{s})" for (b, i), s in sums), "mpx")


def _new_shapes() -> Iterator[bytes]:
    """Millions of allowed instructions, no two with the same bytes before their displacement."""
    opcodes = (0x58, 0x59, 0x5C, 0x5D, 0x5E, 0x5F)
    defined = [vex for vex in range(256) if vex & 6 != 6]  # not VEX.L on a scalar
    for opcode, vex, register, sib in product(opcodes, defined, range(8), range(256)):
        yield bytes([0x65, 0x67, 0xC5, vex, opcode, 0x44 | register << 3, sib, 0])


def _take(pieces: Iterable[bytes], size: int) -> bytes:
    taken = bytearray()
    for piece in pieces:
        taken += piece
        if len(taken) >= size:
            break
    return bytes(taken)


@_hostile()
def all_labels(size):
    return _program(_repeated(LABEL, size))


@_hostile("overlap")
def all_magic(size):
    return _program(_repeated(MAGIC, size))


@_hostile()
def one_byte_instructions(size):
    return _program(_repeated(b"\x50\x58", size))


@_hostile(refusal="analysis-budget")
def all_branch_targets(size):
    return _program(_repeated(b"\x75\x00", size))


@_hostile(refusal="analysis-budget")
def all_branch_targets_with_every_register_known(size):
    return _program(_slowly_widening()[0] + _repeated(b"\x75\x00", size))


@_hostile()
def all_branches_to_one_place(size):
    return _program(b"".join(_branch(JNZ, -at) for at in range(0, size, 6)))


@_hostile(refusal="analysis-budget")
def nested_loops(size):
    step, depth = _code("inc %rax"), size // 9
    ends = (_branch(JNZ, -9 * level - 3) for level in range(depth))
    return _program(_code("mov $0,%eax") + step * depth + b"".join(ends))


@_hostile("unproven-access", refusal="analysis-budget")
def backward_chain(size):
    """An unknown register is carried from the end of the code to its start, a block at a time."""
    chain = b"\xeb\xfc" * (size // 2)
    return _program(_branch(JMP, 5 + len(chain)) + WILD_LOAD + chain)


@_hostile(refusal="analysis-budget")
def backward_chain_in_a_slow_loop(size):
    setup, step = _slowly_widening()
    chain = b"\xeb\xfc" * (size // 2)
    return _program(setup + step + _branch(JMP, 5 + len(chain)) + _short_back(step) + chain)


def _short_back(step: bytes) -> bytes:
    return b"\xeb" + struct.pack("b", -len(step) - 7)


@_hostile(refusal="analysis-budget")
def slow_loop_around_everything(size):
    setup, step = _slowly_widening()
    return _program(setup + _loop(step + NOP * size))


@_hostile(refusal="analysis-budget")
def slow_loop_around_stack_traffic(size):
    setup, step = _slowly_widening()
    return _program(setup + _loop(step + b"\x50" * size))


@_hostile(refusal="analysis-budget")
def many_slow_loops(size):
    setup, step = _slowly_widening()
    return _program(_repeated(setup + _loop(step), size))


@_hostile(refusal="analysis-budget")
def every_fact_through_one_block(size):
    return _program(_every_pair_fact() + b"\x50" * size, "mpx")


@_hostile(refusal="analysis-budget")
def every_fact_at_every_branch(size):
    return _program(_every_pair_fact() + _repeated(b"\x75\x00", size), "mpx")


@_hostile("unproven-access", refusal="analysis-budget")
def every_fact_through_a_block_that_fails(size):
    return _program(_every_pair_fact() + WILD_LOAD + b"\x50" * size + WILD_LOAD, "mpx")


@_hostile(refusal="analysis-budget")
def all_return_sites(size):
    return _program(_repeated(_branch(CALL, 0), size), "gs2")


@_hostile(refusal="analysis-budget")
def backward_chain_of_calls(size):
    chain = _repeated(_branch(CALL, -6) + RET, size)
    return _program(_branch(CALL, len(chain) + 5) + RET * 6 + chain, "gs2")


@_hostile(refusal="analysis-budget")
def slow_loop_around_quiet_code(size):
    step = _code("inc %r15; jz 1f; 1:")
    return _program(_loop(step + NOP * size), "gs2")


@_hostile(refusal="analysis-budget")
def slow_loop_that_only_the_full_analysis_proves(size):
    setup, step = _slowly_widening()
    load = _code("confine rbx,ebx; jz 1f; 1:") + WILD_LOAD
    return _program(setup + _loop(step + NOP * size + load), "gs2")


def _in_pieces(body: bytes, starts: Iterable[int], fields: Iterable[int] = ()) -> bytes:
    image = elf.Image.of(LABEL + body + UD2, "gs2")
    image.add_pieces(elf.piece_table([0, *starts], list(fields)))
    return bytes(image)


@_hostile()
def one_piece_of_one_byte_instructions(size):
    return _in_pieces(NOP * size, [])


@_hostile(refusal="analysis-budget")
def every_branch_a_piece(size):
    ends = range(13, 8 + size, 5)
    fields = (end - 4 | elf.BRANCH for end in ends)
    return _in_pieces(_branch(JMP, 5) * len(ends), ends, fields)


@_hostile("piece-boundary")
def every_byte_a_piece(size):
    return _in_pieces(NOP * size, range(1, size))


@_hostile(refusal="too-many-encodings")
def every_instruction_a_new_shape(size):
    return _program(_take(_new_shapes(), size))


@_hostile(refusal="too-many-encodings")
def as_many_shapes_as_fit(size):
    return _program(_repeated(_take(_new_shapes(), min(size, 3_000_000)), size + 8))


@_hostile(refusal="too-many-encodings")
def every_shape_with_new_prefixes(size):
    prefixes = product(b"\x26\x2e\x36\x3e\x64\x65", repeat=11)
    return _program(_take((bytes(run) + b"\x48\x01\xd8" for run in prefixes), size))


@_hostile("forbidden-instruction")
def every_instruction_forbidden(size):
    return _program(_repeated(SYSCALL, size))


@_hostile("unproven-access")
def every_access_unproven(size):
    return _program(_repeated(b"\xac", size))


@_hostile("unproven-access", refusal="analysis-budget")
def every_block_unproven(size):
    return _program(_repeated(b"\xac\x75\x00", size))


@_hostile("unproven-access")
def faults_at_the_end_of_one_block(size):
    faults = _code("lodsb; bts %rax,(%rsp); mov 0(%rip),%al; mov %fs:8192,%al")
    return _program(NOP * size + faults * 1000)


@_hostile("unproven-access", refusal="analysis-budget")
def faults_far_from_their_cause(size):
    walk = _code("confine rbx,ebx; add $8192,%rbx") + _repeated(b"\x75\x00", size)
    return _program(walk + _repeated(b"\x75\x04" + WILD_LOAD + UD2, 6000))


@_hostile("undecodable")
def labels_before_endless_prefixes(size):
    return _program(_repeated(LABEL + b"\x66" * 16, size))


@_hostile("undecodable", refusal="too-many-encodings")
def random_bytes_between_labels(size):
    source = random.Random(1)
    return _program(_take((LABEL + source.randbytes(24) for _ in range(size)), size))


@_hostile()
def huge_memory_size(size):
    return elf.wrap(LABEL + UD2, data=bytes(size), data_size=2**31 - elf.DATA - 1)


@_hostile(refusal="limit-exceeded")
def every_header_a_long_note(size):
    image = elf.Image.of(LABEL + UD2)
    entries = _repeated(elf.note(b"", b""), min(size // 61, 1 << 16))
    image.segments += [elf.Segment(elf.PT_NOTE, content=entries, align=4)] * 61
    image.tail = bytes(max(0, size - 61 * len(entries)))
    return bytes(image)


# Sections are read only to explain a finding, so these files have some.
def _with_sections(table: list[sections.Section]) -> bytes:
    return sections.add(_program(SYSCALL * 1000), table)


@_hostile("forbidden-instruction")
def cyclic_sections(size):
    count = min(size // 64, 0xFEF0)
    ring = [sections.Section(".symtab", 2, link=(n + 1) % count + 1) for n in range(count)]
    return _with_sections(ring) + bytes(max(0, size - 64 * count))


@_hostile("forbidden-instruction")
def symbols_with_one_endless_name(size):
    count = size // 48
    table = b"".join(sections.symbol(n, elf.CODE + n % 2000, 1 << 40) for n in range(count))
    return _with_sections(sections.symbol_table(table, b"A" * (size // 2)))


@_hostile("forbidden-instruction")
def sections_with_one_endless_name(size):
    count = min(size // 128, 0xFEF0)
    return _with_sections([sections.Section("A" * (size // 2), 1)] * count)


@_hostile("forbidden-instruction")
def compressed_debug_bomb(size):
    squeezer = zlib.compressobj()
    block = squeezer.compress(bytes(1 << 20)) + squeezer.flush(zlib.Z_FULL_FLUSH)
    bomb = struct.pack("<IIQQ", 1, 0, size << 10, 1) + block + _repeated(block[2:], size // 3)
    names = (".debug_line", ".debug_info", ".debug_abbrev")
    return _with_sections([sections.Section(name, 1, bomb, flags=0x800) for name in names])


@_hostile("forbidden-instruction")
def endless_line_table(size):
    """A DWARF 4 line program in which every byte adds a row."""
    header = bytes([1, 1, 1, 0xFB, 14, 13, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1]) + b"\0a.c\0\0\0\0\0"
    start = b"\x00\x09\x02" + struct.pack("<Q", elf.CODE)
    unit = struct.pack("<HI", 4, len(header)) + header + start + b"\x13" * size + b"\x00\x01\x01"
    info = struct.pack("<IHIBBI", 12, 4, 0, 8, 1, 0)
    return _with_sections(
        [
            sections.Section(".debug_line", 1, struct.pack("<I", len(unit)) + unit),
            sections.Section(".debug_info", 1, info),
            sections.Section(".debug_abbrev", 1, bytes([1, 0x11, 0, 0x10, 0x17, 0, 0, 0])),
        ]
    )
