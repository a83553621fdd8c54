"""Generates x86-64 encodings. It knows the instruction format, and nothing of any instruction."""

from functools import cache
from itertools import product
from typing import NamedTuple

from occlum_verify.disasm import _zydis, screen
from occlum_verify.disasm.policy import MPX_1

PREFIXES = b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"
REX = bytes(range(0x40, 0x50))
TAIL = 10  # bytes: enough for any displacement and immediate

_ESCAPES = (b"", b"\x0f", b"\x0f\x38", b"\x0f\x3a")
_SELECTORS = [bytes.fromhex(p) for p in ("", "66", "f2", "f3", "66f2", "66f3", "f0", "66f0", "67")]
_NO_OPCODES = PREFIXES + REX + b"\x0f\x62\xc4\xc5"
# Here the whole ModRM byte can name the instruction, and not only its middle field.
_WHOLE_MODRM = {(0, opcode) for opcode in (0xC6, 0xC7, *range(0xD8, 0xE0))} | {
    (1, opcode) for opcode in (0x01, 0x1E, 0xAE, 0xC7)
}
_SOME_MODRMS = [mod | middle << 3 for mod in (0x00, 0xC0) for middle in range(8)]
_MORE_MODRMS = [*_SOME_MODRMS[:8], *range(0xC0, 0x100)]


class Encoding(NamedTuple):
    """All that comes before the displacement. An opcode without ModRM or SIB ends sooner."""

    prefixes: bytes
    vex: bool
    opcode_map: int
    opcode: int
    w: int = 0
    pp: int = 0
    long: int = 0
    vvvv: int = 0
    rxb: int = 0
    other_way: bool = False  # with a REX prefix that it could do without, or with the short VEX
    modrm: int = 0
    sib: int = 0

    def __bytes__(self):
        end = bytes((self.opcode, self.modrm, self.sib))
        if not self.vex:
            bits = self.w << 3 | self.rxb
            rex = REX[bits : bits + 1] if bits or self.other_way else b""
            return self.prefixes + rex + _ESCAPES[self.opcode_map] + end
        last = (15 - self.vvvv) << 3 | self.long << 2 | self.pp
        if self.other_way and self.opcode_map == 1 and not self.w and not self.rxb & 3:
            return self.prefixes + bytes((0xC5, (~self.rxb & 4) << 5 | last)) + end
        vex = 0xC4, (7 - self.rxb) << 5 | self.opcode_map, self.w << 7 | last
        return self.prefixes + bytes(vex) + end


def stems():
    """Every opcode of every legacy and VEX map, with each prefix that can select an instruction."""
    for prefixes, opcode_map, opcode, w in product(_SELECTORS, range(4), range(256), (0, 1)):
        escape = opcode_map == 1 and opcode in (0x38, 0x3A)
        if not escape and (opcode_map or opcode not in _NO_OPCODES):
            yield Encoding(prefixes, False, opcode_map, opcode, w)
    for opcode_map, opcode, w, pp, long in product((1, 2, 3), range(256), (0, 1), range(4), (0, 1)):
        yield Encoding(b"", True, opcode_map, opcode, w, pp, long)


def other_spaces():
    """Every opcode of the other VEX maps, XOP, EVEX and 3DNow!, where nothing may be allowed."""
    for opcode, modrm, w, pp in product(range(256), (0x00, 0xC1), (0, 0x80), range(4)):
        for opcode_map, long in product(range(32), (0, 4)):
            if opcode_map not in (1, 2, 3):
                yield bytes((0xC4, 0xE0 | opcode_map, w | 0x78 | long | pp, opcode, modrm))
            if opcode_map >= 8:
                yield bytes((0x8F, 0xE0 | opcode_map, w | 0x78 | long | pp, opcode, modrm))
        for opcode_map, long, mask in product(range(8), range(3), (0, 1)):
            evex = 0x62, 0xF0 | opcode_map, w | 0x7C | pp, long << 5 | 8 | mask
            yield bytes((*evex, opcode, modrm))
        yield bytes((0x0F, 0x0F, modrm, opcode))


def allowed(code):
    """What Zydis decodes, if the allow-list passes it in some profile."""
    instruction = _zydis.decode(code, 0)
    return instruction if instruction and screen.screen(instruction, MPX_1) is None else None


class Form(NamedTuple):
    """An allowed opcode with its selecting prefixes, operand size and kinds of operand."""

    mnemonic: str
    isa_set: str
    kinds: tuple[str, ...]
    examples: list[Encoding]

    def instance(self, rng, prefixes=b""):
        """With random registers and addressing, and the prefixes if this form takes them."""
        for attempt in range(12):
            encoding = rng.choice(self.examples)
            modrm = encoding.modrm
            if modrm < 0xC0:
                modrm |= rng.randrange(3) << 6 | rng.choice((4, rng.randrange(8), rng.randrange(8)))
            elif attempt < 8:
                modrm |= rng.randrange(8)
            extra = prefixes if attempt < 10 else b""
            encoding = encoding._replace(
                prefixes=rng.choice((extra + encoding.prefixes, encoding.prefixes + extra)),
                vvvv=rng.randrange(16) if attempt % 2 == 0 else 0,
                rxb=rng.choice((0, rng.randrange(8))),
                other_way=rng.random() < 0.5,
                modrm=modrm,
                sib=rng.randrange(256),
            )
            found = allowed(bytes(encoding) + bytes(TAIL))
            if found and found.mnemonic == self.mnemonic and _kinds(found) == self.kinds:
                return encoding
        return self.examples[0]


def _kinds(instruction):
    return tuple(operand.kind for operand in instruction.operands)


@cache
def forms():
    """Every allowed form, found by trying each stem."""
    found = {}
    for stem in stems():
        start = bytes(stem)[:-2]
        whole = not stem.vex and (stem.opcode_map, stem.opcode) in _WHOLE_MODRM
        for modrm in _MORE_MODRMS if whole else _SOME_MODRMS:
            instruction = allowed(start + bytes((modrm,)) + bytes(TAIL))
            # The address-size prefix selects only jecxz; elsewhere it is one more prefix.
            if instruction and (stem.prefixes != b"\x67" or instruction.mnemonic == "jecxz"):
                key = instruction.mnemonic, instruction.isa_set, _kinds(instruction)
                form = found.setdefault((stem, key), Form(*key, []))
                form.examples.append(stem._replace(modrm=modrm))
    return list(found.values())


def edge_number(rng, bits):
    """An unsigned number, most often at or beside a power of two or its negative."""
    choice = rng.random()
    if choice < 0.25:
        return rng.getrandbits(bits) >> rng.choice((0, rng.randrange(bits)))
    if choice < 0.45:
        return rng.choice((0, 0, 0, 1, 2, (1 << bits) - 1))
    power = rng.choice((rng.randrange(bits), min(rng.choice((7, 8, 15, 16, 31, 32, 63)), bits - 1)))
    return (rng.choice((1, -1)) * (1 << power) + rng.randint(-1, 1)) % (1 << bits)


def filled(instruction, rng):
    """The instruction's head, with an edge-case displacement and immediate."""
    sizes = instruction.displacement_size, instruction.immediate_size
    fields = (edge_number(rng, 8 * size).to_bytes(size, "little") for size in sizes if size)
    return instruction.head + b"".join(fields)
