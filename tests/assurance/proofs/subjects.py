"""The instructions of which the transfer function is proved, in four groups."""

import json
import random
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from occlum_verify.disasm import _zydis
from occlum_verify.rangeanalysis import effects, precompute
from tests.assurance.closed_loop.encode import FS, GS, GS32, RAX, RBP, RBX, RCX, RSP, Memory, op
from tests.assurance.decoders import encodings
from tests.assurance.proofs.soundness import MPX, POLICIES
from tests.support import elf

_NAMES = dict(zip(POLICIES, ("mpx", "gs", "gs2"), strict=True))
_RIP = None
# Each way to name memory, as a prefix and an operand. %rax is the other operand, if there is one.
_ADDRESSES = [
    *((b"", Memory(base, size)) for base in (RAX, RBX, RSP) for size in (0, 1, 1000)),
    *((b"", Memory(base, 1000, index, 1)) for base, index in ((RBX, RCX), (RCX, RAX), (RBX, RBX))),
    *((b"", Memory(RSP, 1, RCX, scale)) for scale in (2, 4, 8)),
    *((b"", Memory(base, 1000, RBP, 8)) for base in (RAX, RBP, None)),
    (b"", _RIP),
    *((prefix, Memory(None, 1000)) for prefix in (FS, GS, GS32)),
    (GS32, Memory(RAX)),
    (GS32, Memory(RSP, 1000, RCX, 4)),
    (GS32, _RIP),
]
_GUARDS = {
    "mpx": [
        *(f"mem_guard {m}" for m in ("(%rax)", "8(%rbx,%rcx,4)", "800(,%rax,8)", "data(%rip)")),
        "bndcu 8(%rsp),%bnd0; bndcl 800(%rsp),%bnd0",
        "bndcl %r9,%bnd0; bndcu %r9,%bnd0",
        "bndcl (%rax),%bnd0; bndcu (%rcx),%bnd0",
        "bndcl (%rax),%bnd0; bndcl (%rax),%bnd0",
        "bndcl (%rax),%bnd0; bndcu (%rax),%bnd1",
        "bndcl 8(%rax),%bnd0",
        *(f"cfi_guard rax,eax; {transfer} *%rax" for transfer in ("jmp", "call")),
    ],
    "gs": [f"cfi_guard rax,eax; {transfer} *%rax" for transfer in ("jmp", "call")],
    "gs2": [
        *(f"cfi_guard rax,eax; {transfer} *%rax" for transfer in ("jmp", "call")),
        "cfi_guard r15,r15d; call *%r15",
        *(f"control {names}" for names in ("rax,eax", "r15,r15d", "rsp,esp")),
        "and $-800,%eax; add %gs:0x10008,%rax",
        "and $-800,%ecx; add %gs:0x10008,%rcx",
        "and $-8,%ecx; addr32 add %gs:0x10008,%rcx",
        "and $-8,%rax; add %gs:0x10008,%rax",
        "and $-8,%ax; add %gs:0x10008,%rax",
        "and $-8,%eax; add %gs:0x10008,%rcx",
        "and $-8,%eax; add %gs:0x10008,%eax",
        "and $-8,%eax; add %gs:0x10008(%ecx),%rax",
        "and $-8,%eax; add %fs:8,%rax",
        "ret",
    ],
}


class Subject(NamedTuple):
    name: str
    choices: tuple[tuple[bytes, ...], ...]  # sequences, of which the first that VEX lifts counts
    policies: tuple = POLICIES
    keep_immediate: bool = False


def _whole(start):
    """The instruction that begins so, and its bytes."""
    instruction = _zydis.decode(start + bytes(15), 0)
    return instruction, instruction and (start + bytes(15))[: instruction.length]


@cache
def _stored():
    """The encodings of each form in forms.json, the shortest first."""
    found = defaultdict(set)
    for start in precompute._encodings():
        instruction, code = _whole(start)
        if instruction and encodings.allowed(code) and effects.yields_value(instruction):
            found[effects.form_of(instruction)[0]].add(code)
    assert found.keys() == json.loads(Path(effects.FORMS_FILE).read_text()).keys()
    return {form: sorted(found[form], key=lambda code: (len(code), code)) for form in sorted(found)}


def stored_forms():
    return [Subject(form, tuple((c,) for c in codes[:8])) for form, codes in _stored().items()]


def addressing():
    """A form does not say how its memory operand is addressed, so each gets every way."""
    subjects = []
    for form, codes in _stored().items():
        instruction, code = _whole(codes[0])
        explicit = [o for o in instruction.operands if o.kind == "memory" and not o.hidden]
        if instruction.opcode == 0xA1:  # `mov moffs`, which has one way that is allowed
            subjects.append(Subject(form, ((GS + code,),)))
        elif explicit and instruction.mnemonic != "lea":
            body = instruction.head[len(instruction.prefixes) :]
            opcode, digit = body[: 1 + instruction.opcode_map], body[1 + instruction.opcode_map]
            plain = effects.plain_prefixes(instruction)
            for prefix, memory in _ADDRESSES:
                parts = digit >> 3 & 7, memory or Memory(RBP), b"\x48" in plain
                start = op(opcode, *parts, prefix + plain.removesuffix(b"\x48"))
                start = start if memory else start[:-2] + bytes([start[-2] & 0x3F])
                subjects.append(Subject(form, ((_whole(start)[1],),)))
    return subjects


def assembled(text, policy):
    """The bytes of each instruction."""
    rest, parts = elf.assemble(text, _NAMES[policy])[len(elf.LABEL) : -len(elf.UD2)], []
    while rest:
        parts.append(_whole(rest)[1])
        rest = rest[len(parts[-1]) :]
    return tuple(parts)


def guards():
    """Each guard sequence, what nearly is one, and `ret`."""
    return [
        Subject(text, (assembled(text, policy),), (policy,))
        for policy, name in _NAMES.items()
        for text in _GUARDS[name]
    ]


def other_forms():
    """Each allowed form that yields no value: it only checks, learns and forgets.

    The policies treat these alike, and take turns.
    """
    rng, subjects = random.Random(1), []
    for form in encodings.forms():
        starts = [bytes(form.instance(rng)), *map(bytes, form.examples[:4])]
        found = [_whole(start) for start in starts]
        if not effects.yields_value(found[0][0]) and not _vex_differs(form):
            policy = MPX if form.mnemonic.startswith("bnd") else POLICIES[len(subjects) % 3]
            subjects.append(Subject(form.mnemonic, tuple((c,) for _, c in found), (policy,), True))
    return subjects


def _vex_differs(form):
    """Here VEX touches memory that the manuals say a CPU does not."""
    if form.mnemonic in ("bt", "bts", "btr", "btc"):  # it copies a register to the stack
        return form.kinds[:2] == ("register", "register")
    wide = form.mnemonic.startswith("punpckl") and form.isa_set == "PENTIUMMMX"  # 8 bytes for 4
    return wide and "memory" in form.kinds


GROUPS = {each.__name__: each for each in (stored_forms, addressing, guards, other_forms)}
