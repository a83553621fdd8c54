"""Small programs with random tables, most of them false in some way.

Each joins a few programs of the closed loop that the verifier approved, and crosses their branches.
"""

import random
from collections.abc import Iterator
from itertools import islice

from occlum_verify.verifier.pieces import fields, instructions
from occlum_verify.verifier.stages import check
from tests.assurance.closed_loop.candidates import candidates
from tests.assurance.closed_loop.encode import number
from tests.assurance.closed_loop.harness import DATA_SIZE
from tests.support import elf

_TABLES = 6  # for each program
# Operands relative to %rip, with and without an immediate after the field: lea, a 32-bit address,
# a NOP, a prefetch, a load and a store.
_RELATIVE = [
    *((b"\x48\x8d\x05", b""), (b"\x67\x8d\x05", b""), (b"\x0f\x1f\x05", b"")),
    *((b"\x0f\x18\x0d", b""), (b"\x8b\x05", b""), (b"\xc6\x05", b"\1"), (b"\xc7\x05", b"\1\2\3\4")),
]


def files(seed: int, profile: str) -> Iterator[bytes]:
    """An endless stream. The code of each is approved, so only its table can be at fault."""
    rng = random.Random(seed)
    approved = (each.code for each in candidates(seed, [profile]) if each.starts)
    while True:
        pool = list(islice(approved, 16))
        for _ in pool:
            code = b""
            for part in rng.sample(pool, rng.randint(1, 4)):
                code += part + _extra(len(code) + len(part), rng)
            for each in (_crossed(code, profile, rng), code):
                if not (outcome := check(bytes(_image(each, profile)))).faults:
                    for _ in range(_TABLES):
                        image = _image(each, profile)
                        image.add_pieces(_table(outcome.program, rng), profile)
                        yield bytes(image)
                    break


def _image(code: bytes, profile: str) -> elf.Image:
    return elf.Image.of(code, profile, data_size=DATA_SIZE)


def _extra(at: int, rng: random.Random) -> bytes:
    """Often a function that is tiny or uses %rip, and then some bytes that nothing reaches."""
    code = b""
    if rng.random() < 0.5:
        head, tail = rng.choice(_RELATIVE)
        end = at + len(elf.LABEL + head + tail) + 4
        in_data = tail or head[0] == 0x8B or rng.random() < 0.5
        target = (elf.DATA - elf.CODE) * bool(in_data) + rng.randrange(at)
        code = elf.LABEL + head + number(target - end) + tail + b"\xc3"
    elif rng.random() < 0.2:
        code = elf.LABEL + b"\x90" * rng.randrange(6) + b"\xc3"
    return code + rng.randbytes(rng.choice((0, 0, 1, 3, 9)))


def _crossed(code: bytes, profile: str, rng: random.Random) -> bytes:
    """Sends some branches to any block of any part."""
    program = check(bytes(_image(code, profile))).program
    found = list(instructions(program))
    blocks = [at for at, _ in found if program.starts_block(at)]
    changed = bytearray(code)
    for at, shape in found:
        if shape.direct and rng.random() < 0.4:
            end, size = at + shape.length, shape.immediate_size
            changed[end - size : end] = number(rng.choice(blocks) - end, size)
    return bytes(changed)


def _table(program, rng: random.Random) -> bytes:
    found = list(instructions(program))
    starts = {0}
    for at, shape in found:
        if not shape.falls_through and rng.random() < (0.05 if shape.makes_return_site else 0.7):
            starts.add(at + shape.length)
    if rng.random() < 0.3:
        starts.add(rng.choice((rng.choice(found)[0], rng.randrange(program.size))))
    ordered = sorted(starts - {program.size})
    listed = [field for _, field in fields(program, ordered)]
    if listed and rng.random() < 0.3:
        place, how = rng.randrange(len(listed)), rng.randrange(4)
        old = listed[place]
        listed[place : place + 1] = (
            [],
            [old ^ elf.BRANCH],
            [old + rng.choice((1, -1))],
            [old] * 2,
        )[how]
    elif rng.random() < 0.1:
        listed.append(rng.randrange(program.size) | elf.BRANCH * rng.randrange(2))
        listed.sort(key=lambda each: each & ~elf.BRANCH)
    return elf.piece_table(ordered, listed)
