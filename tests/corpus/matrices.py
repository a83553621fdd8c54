"""Cases that are products over registers, prefixes or byte offsets, in the corpus's format."""

from collections.abc import Iterator
from itertools import permutations, product

_REGISTERS = [(f"r{name}", f"e{name}") for name in ("ax", "cx", "dx", "bx", "bp", "si", "di")]
_REGISTERS += [(f"r{number}", f"r{number}d") for number in range(8, 16)]

# Each sequence with its length in bytes; the twin, which branches to its end, checks the length.
_SEQUENCES = [
    ("label", "both", "cfi_label 0x90909090", 8),
    ("mem-guard", "mpx", "mem_guard 8(%rax,%rcx,4)", 12),
    ("mem-guard-upper-first", "mpx", "bndcu (%rax),%bnd0; bndcl (%rax),%bnd0", 8),
    ("guarded-jump", "mpx", "cfi_guard rax,eax; jmp *%rax", 15),
    ("guarded-call", "mpx", "cfi_guard r10,r10d; call *%r10", 16),
    ("guarded-jump", "gs", "cfi_guard rax,eax; jmp *%rax", 26),
    ("guarded-call", "gs", "cfi_guard r10,r10d; call *%r10", 28),
]


def _loop(names: str, rows) -> str:
    return f"for {names}: " + " | ".join(" / ".join(map(str, row)) for row in rows)


def _entries() -> Iterator[str]:
    for name, profile, sequence, length in _SEQUENCES:
        offsets = _loop("offset", zip(range(1, length)))
        measured = f"1: {sequence}; 2: .if 2b - 1b - {length}; .error; .endif"
        if profile == "gs":  # the length is unknown to `.if` until the jne is relaxed
            measured = f"1: {sequence}; 2: .org 1b + {length}"
        for order, before, after in ("ahead", "jz 1f+{}", ""), ("back", "", "cfi_label; jz 1b+{}"):
            yield f"""== branch-{order}-into-{name} {profile} overlap
{offsets}
- {before.format("<offset>")}; {measured}; {after.format("<offset>")}
+ {before.format(0)}; {measured}; {after.format(0)}"""

    pairs = _loop("r r32 s s32", (r + s for r, s in permutations(_REGISTERS, 2)))
    each = _loop("r r32", _REGISTERS)
    yield f"""== guard-with-any-two-registers both accept
{pairs}
jz 1f; cfi_guard <r>,<r32>,<s>,<s32>; jmp *%<r>
1: cfi_guard <r>,<r32>,<s>,<s32>; call *%<r>"""
    yield f"""== transfer-through-the-scratch both unguarded-transfer
{pairs}
cfi_guard <r>,<r32>,<s>,<s32>
- here: jmp *%<s>
+ jmp *%<r>"""
    rotated = zip(_REGISTERS, _REGISTERS[1:] + _REGISTERS[:1], strict=True)
    neighbours = _loop("r r32 s s32", (r + s for r, s in rotated))
    yield f"""== scratch-is-the-target both unguarded-transfer
{neighbours}
- cfi_guard <r>,<r32>,<r>,<r32>
+ cfi_guard <r>,<r32>,<s>,<s32>
here: jmp *%<r>"""
    yield f"""== fact-is-about-one-register both unproven-access
{pairs}
confine <r>,<r32>
- here: movb $0,(%<s>)
+ movb $0,(%<r>)"""
    yield f"""== copy-goes-one-way both unproven-access
{pairs}
confine <r>,<r32>
- mov %<s>,%<r>
+ mov %<r>,%<s>
here: movb $0,(%<r>); movb $0,(%<s>)"""
    yield f"""== pair-fact-with-any-registers mpx unproven-access
{pairs}
mem_guard (%<r>,%<s>,2)
- here: movb $0,(%<s>,%<r>,2)
+ movb $0,(%<r>,%<s>,2)"""
    yield f"""== label-forgets-every-register both unproven-access
{each}
confine <r>,<r32>
- cfi_label
+ nopl 0x100(%rbx,%rcx,1)
here: movb $0,(%<r>)"""
    yield f"""== facts-of-the-block-before-do-not-leak both unproven-access
{each}
+ confine <r>,<r32>
jz here; confine <r>,<r32>; ud2
here: movb $0,(%<r>)"""
    yield f"""== join-forgets-every-register both unproven-access
{neighbours}
confine <r>,<r32>; jz here
- mov (%rsp),%<r>
+ mov (%rsp),%<s>
here: movb $0,(%<r>)"""

    # Each way to encode each listed operation, on each register: (instruction, how far it moves r).
    moves = [
        ("add $8,%<r>", 8),
        ("add $1000,%<r>", 1000),
        ("sub $1000,%<r>", -1000),
        ("inc %<r>", 1),
        ("dec %<r>", -1),
        ("lea -200(%<r>),%<r>", -200),
        ("mov $9,%<s32>; {load} add %<s>,%<r>", 9),
        ("mov $9,%<s>; {store} add %<s>,%<r>", 9),
        ("movabs $9,%<s>; {load} sub %<s>,%<r>", -9),
        ("mov $9,%<s32>; {store} sub %<s>,%<r>", -9),
        ("{load} mov %<r>,%<s>; {store} mov %<s>,%<r>", 0),
        ("mov $9,%<s32>; lea (%<r>,%<s>,4),%<r>", 36),
        ("and $1000,%<s>; add %<s>,%<r>", 1000),
        ("and $9,%<s32>; add %<s>,%<r>", 9),
    ]
    yield f"""== arithmetic-on-every-register both unproven-access
{_loop("insn by", moves)}
{neighbours}
confine <r>,<r32>; <insn>
- here: movb $0,4096-(<by>)(%<r>)
+ movb $0,4095-(<by>)(%<r>)"""

    # 0f 1e with f3 and ModRM fa is endbr64; 0f 18 /0 to /3 on memory are the prefetches.
    hints = product(range(0x19, 0x1F), ["0x90", "0x66", "0xf2", "0xf3"], [0xC0, 0x00])
    rows = [row for row in hints if row[0] not in (0x1A, 0x1B) and row != (0x1C, "0x90", 0)]
    rows += [(0x18, "0x90", reg << 3) for reg in (4, 5)]
    rows += [(0x18, "0x90", 0xC0 | reg << 3) for reg in range(8)]
    yield f"""== reserved-nop-space both ambiguous-encoding
{_loop("opcode prefix modrm", rows)}
confine rax,eax
- .byte <prefix>, 0x0f, <opcode>, <modrm>
+ .byte 0x0f, 0x1f, <modrm> & 0xc7"""


def text() -> str:
    return "".join(f"{entry}\n" for entry in _entries())
