"""Random programs that lean on the edges of the policy.

A program uses only a few registers, so that its pieces bear on one another. The generator hopes
that a register which it confined is still confined; the verifier's job is to know better.
"""

import iced_x86 as iced

from occlum_verify.disasm import _zydis
from occlum_verify.disasm.policy import GS_1, GS_2, GS_2_VAULT, MPX_1
from occlum_verify.disasm.screen import screen
from tests.assurance.closed_loop.encode import (
    FS,
    GS,
    GS32,
    RAX,
    RBP,
    RBX,
    RCX,
    RDI,
    RDX,
    RSI,
    RSP,
    Memory,
    Relative,
    number,
    op,
    short,
)
from tests.assurance.closed_loop.harness import DATA_SIZE
from tests.support import elf

SLOT = b"\x66\x2e\x0f\x1f\x84\0\0\0\0\0"  # a NOP, which candidates.py turns into a probe
# An opcode, its ModRM digit, REX.W, a prefix and the size: none of these writes a general register.
PROBES = (
    (b"\x38", 0, False, b"", 1),
    (b"\x88", 0, False, b"", 1),
    (b"\x89", 1, False, b"\x66", 2),
    (b"\x01", 2, False, b"", 4),
    (b"\x3b", 3, True, b"", 8),
    (b"\xdb", 5, False, b"", 10),
    (b"\x0f\x10", 0, False, b"", 16),
    (b"\x0f\x11", 1, False, b"", 16),
    (b"\xdd", 6, False, b"", 108),
)

_POLICIES = {"mpx": MPX_1, "gs": GS_1, "gs2": GS_2, "vault": GS_2_VAULT}
_DATA = elf.DATA - elf.CODE
_EDGES = (8, 128, 1016, 1024, 2048, 3064, 3072, 4088, 4096)
_HUGE = (8192, 0x10000, 0x7FFFFFFF, 0x80000000)
_MASKS = (0, 1, 7, 31, 63, 64, 0x7F, 0xFF, 0x1FF, 0x3FF, 0xFFF, 0x1000, 0x7FFFFFFF, -1, -16)
_PREFIXES = b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3\x40\x41\x44\x48\x49"
_STRINGS = b"\xa4\xa5\xa6\xa7\xaa\xab\xac\xad\xae\xaf"
# What writes a register in a way that is hidden, partial or conditional.
_SLY_OPCODES = "0fbc 0fbd 0fb1 0fc1 87 86 8a 63 0f44 0f45 0fbe 0fbf 0faf 03 2b 33 0b 23 13"
_HIDDEN_WRITES = "0fa2 0f31 98 4898 99 4899 9f 48f7e1 f7e3 660f3a63c100 90 91 4892 c4e2e3f6c1 e200"
_FORBIDDEN = "0f05 cd80 f3480faed8 d7 c3 c8080000"
_SLY = [bytes.fromhex(text) for text in _SLY_OPCODES.split()]
_HIDDEN = [bytes.fromhex(text) for text in (*_HIDDEN_WRITES.split(), *_FORBIDDEN.split())]


class Generator:
    stack = RSP  # the register that is near at a label

    def __init__(self, rng):
        self._rng = rng
        self._kinds = [
            *[self._confine, self._access, self._arithmetic] * 4,
            *[self._any_instruction, self._branch, self._number, self._stack, self._slot] * 3,
            *[self._sly_write, self._label, self._stride, self._transfer, self._sum] * 2,
            *[self._string, self._rip_relative, self._segment, self._masked, self._bit_test],
        ]

    def program(self, profile):
        """A list of pieces, the first a label and the last a trap."""
        rng = self._rng
        self._gs, self._policy = profile != "mpx", _POLICIES[profile]
        usual = rng.sample((RAX, RCX, RDX, RBX, RBP, RSI, RDI), 2)
        others = [r for r in range(16) if r not in (RSP, self.stack, *usual)]
        self.registers = [*usual, rng.choice(others)]
        self._near, self._numbers = [self.stack], []
        self._count = rng.randint(3, 9)
        pieces = [[elf.LABEL]]
        for place in range(1, self._count + 1):
            self._place = place
            kind = self._confine if place == 1 else rng.choice(self._kinds)
            pieces.append(self._twisted(kind()) if self._rarely(0.04) else kind())
        return [*pieces, [SLOT], self._ending(), [elf.UD2]]

    def _ending(self):
        return self._transfer() if self._rarely(0.2) else []

    # Choices

    def _rarely(self, chance=0.1):
        return self._rng.random() < chance

    def _any(self):
        return RSP if self._rarely(0.04) else self._rng.choice(self.registers)

    def _pointer(self):
        return self._any() if self._rarely() else self._rng.choice(self._near[-2:])

    def _index(self):
        return self._rng.choice(self._numbers[-2:] or self.registers)

    def _offset(self):
        rng, draw = self._rng, self._rng.random()
        if draw < 0.5:
            return rng.choice((0, 0, 0, 1, -1, 8, -8, 16))
        size = rng.choice(_HUGE if draw > 0.95 else _EDGES) + rng.choice((0, 0, 0, 1, -1, -8))
        return size if rng.getrandbits(1) else -size

    def _memory(self):
        if self._numbers and self._rarely(0.4):
            scale = self._rng.choice((1, 1, 2, 4, 8))
            return Memory(self._pointer(), self._offset(), self._index(), scale)
        return Memory(self._pointer(), self._offset())

    def _target(self):
        return self._rng.randrange(self._count + 4), self._rarely(0.06) * self._rng.randint(-4, 24)

    def _twisted(self, piece):
        """The piece with one part dropped, doubled, moved, prefixed or changed by a bit."""
        rng, piece = self._rng, list(piece)
        place, how = rng.randrange(len(piece)), rng.randrange(6)
        part = piece.pop(place)
        head = part.head if isinstance(part, Relative) else part
        if how == 0:
            return piece
        if how == 1:
            piece.insert(place, part)
        elif how == 2:
            place = rng.randrange(len(piece) + 1)
        elif how == 3:
            head = bytes([rng.choice(_PREFIXES)]) + head
        else:
            bit = 1 << rng.randrange(8 * len(head))
            head = number(int.from_bytes(head, "little") ^ bit, len(head))
        piece.insert(place, part._replace(head=head) if isinstance(part, Relative) else head)
        return piece

    # Pieces

    def _slot(self):
        return [SLOT]

    def _label(self):
        self._near, self._numbers = [self.stack], []
        return [elf.MAGIC + self._rng.choice((bytes(4), elf.MAGIC[::-1], b"\x0f\x05\x90\xc3"))]

    def _confine(self, register=None):
        register = self._any() if register is None else register
        self._near.append(register)
        if self._gs:
            return [op(b"\x89", register, register, False), self._base(b"\x03", register)]
        operand = register if self._rarely(0.3) else Memory(register)
        if self._rarely(0.25):
            operand = Memory(register, self._offset(), self._rng.choice((None, self._index())), 4)
        return self._bound_checks(0, operand)

    def _base(self, opcode, register):
        return op(opcode, register, Memory(None, 0x10000 + 8 * self._rarely(0.03)), True, GS)

    def _bound_checks(self, bounds, operand):
        prefixes = self._rng.choice(((b"\xf3", b"\xf2"), (b"\xf2", b"\xf3")))
        return [op(b"\x0f\x1a", bounds, operand, False, prefix) for prefix in prefixes]

    def _access(self, memory=None):
        memory = memory or self._memory()
        if self._rarely(0.3):
            return [op(b"\x8b", self._any(), memory)]
        opcode, digit, wide, prefix, _ = self._rng.choice(PROBES)
        return [op(opcode, digit, memory, wide, prefix)]

    def _arithmetic(self):
        rng, how, wide = self._rng, self._rng.randrange(6), not self._rarely(0.08)
        if how == 0:
            return [op(b"\xff", rng.randrange(2), self._pointer(), wide)]
        if how == 1:
            return [op(rng.choice((b"\x01", b"\x29")), self._index(), self._pointer(), wide)]
        if how < 4:
            return [op(b"\x81", rng.choice((0, 5)), self._pointer(), wide) + number(self._offset())]
        source = self._memory() if how == 4 else self._pointer()
        self._near.append(self._any())
        return [op(b"\x8d" if how == 4 else b"\x8b", self._near[-1], source, wide)]

    def _number(self):
        rng, how, register = self._rng, self._rng.randrange(6), self._rng.choice(self.registers)
        wide, other = self._rarely(0.4), self._index()
        self._near = [r for r in self._near if r != register]
        self._numbers.append(register)
        if how == 0:
            return [op(b"\xc7", 0, register, wide) + number(self._offset())]
        if how == 1:
            return [op(rng.choice((b"\x0f\xb6", b"\x0f\xb6", b"\x0f\xb7")), register, other, wide)]
        if how == 2:
            memory = Memory(rng.choice((None, other)), self._offset(), other, 1 << rng.randrange(4))
            return [op(b"\x8d", register, memory, wide, b"\x67" * self._rarely())]
        if how == 3:
            return [op(b"\xc1", rng.choice((4, 5, 5, 7)), register, wide) + rng.randbytes(1)]
        return [op(b"\x81", 4, register, wide) + number(rng.choice(_MASKS))]

    def _sum(self):
        """A fact about two registers together."""
        base, index = self._rng.sample(self.registers, 2)
        memory = Memory(base, self._offset(), index, self._rng.choice((1, 1, 2, 8)))
        start = self._bound_checks(0, memory)
        if self._gs:
            start = [self._base(b"\x8b", base), op(b"\x8b", index, self._any(), False)]
        self._near.append(base)
        self._numbers.append(index)
        return start + (self._arithmetic() if self._rarely(0.4) else []) + [SLOT]

    def _sly_write(self):
        if self._rarely(0.35):
            return [self._rng.choice(_HIDDEN), SLOT]
        prefix, wide = self._rng.choice((b"", b"", b"\x66")), self._rarely(0.3)
        return [op(self._rng.choice(_SLY), self._pointer(), self._any(), wide, prefix), SLOT]

    def _stack(self):
        rng, how = self._rng, self._rng.randrange(8)
        if how < 3:
            return [short(rng.choice((0x50, 0x58)), self._any())]
        if how == 3:
            return [op(b"\x8d", RSP, Memory(self._pointer(), self._offset()))]
        if how == 4:
            return [op(b"\x81", rng.choice((0, 5)), RSP) + number(self._offset())]
        if how == 5:
            return [op(b"\x8b", RBP, self._pointer()), b"\xc9"]
        if how == 6:
            return [op(*rng.choice(((b"\x8f", 0), (b"\xff", 6))), self._memory(), False)]
        return [rng.choice((b"\x9c", b"\x6a\xff", b"\x66\x50", b"\x66\x58", b"\x5c", b"\x54"))]

    def _branch(self):
        rng = self._rng
        head = rng.choice((b"\xe9", b"\xe8")) if self._rarely(0.25) else self._condition()
        return [Relative(head, *self._target())]

    def _condition(self):
        return bytes([0x0F, 0x80 + self._rng.randrange(16)])

    def _stride(self):
        """A loop that walks a pointer, and may touch memory as it goes."""
        pointer, stride = self._pointer(), self._rng.choice((-1, 1)) * self._rng.choice(_EDGES)
        body = [op(b"\x8d", pointer, Memory(pointer, stride))]
        if not self._rarely(0.3):
            touch = self._access(Memory(pointer, self._offset()))
            body.insert(self._rng.randrange(2), touch[0])
        counter = op(b"\xff", 1, self._rng.choice((RCX, 9)), False)
        return [*body, counter, Relative(self._rng.choice((b"\x0f\x85", b"\x0f\x89")), self._place)]

    def _transfer(self):
        rng = self._rng
        target = self._any()
        scratch = self._any() if self._rarely(0.3) else 11
        parts = rng.choice(([], [short(0x58, target)], [self._address(target, *self._target())]))
        if self._gs:
            guard = [
                short(0xB8, scratch) + number(0xE47BE0F1),
                op(b"\x03", scratch, Memory(target), False, GS32),
                Relative(b"\x0f\x85", *(self._target() if self._rarely(0.3) else (-1,))),
                op(b"\x89", target, target, False),
                self._base(b"\x03", target),
            ]
        else:
            guard = [op(b"\x8b", scratch, Memory(target)), *self._bound_checks(1, scratch)]
        guard.append(op(b"\xff", rng.choice((2, 4)), target, False))
        guard = self._twisted(guard) if self._rarely(0.35) else guard
        return [*parts, *guard, *self._label()]

    def _address(self, register, piece, offset):
        return Relative(
            bytes([0x48 | register >> 3 << 2, 0x8D, register << 3 & 63 | 5]), piece, offset
        )

    def _string(self):
        rng = self._rng
        parts = [] if self._rarely() else self._confine(RSI) + self._confine(RDI)
        if self._rarely(0.5):
            parts.append(op(b"\x81", 0, rng.choice((RSI, RDI))) + number(self._offset()))
        prefix = rng.choice((b"", b"\xf3", b"\xf3", b"\xf2")) + rng.choice((b"", b"\x48", b"\x66"))
        prefix = rng.choice((FS, GS, GS32, b"\x67")) + prefix if self._rarely() else prefix
        return [*parts, prefix + bytes([rng.choice(_STRINGS)]), SLOT]

    def _rip_relative(self):
        rng = self._rng
        place = _DATA + rng.choice((0, DATA_SIZE - 8, DATA_SIZE - 1, -_DATA)) + self._offset()
        if self._rarely(0.5):
            return [
                Relative(rng.choice((b"\x48\x39\x05", b"\x88\x05", b"\x0f\x11\x05")), None, place)
            ]
        self._near.append(self._any())
        return [self._address(self._near[-1], None, place)]

    def _segment(self):
        prefix, memory = self._rng.choice((FS, GS)), Memory(None, self._offset())
        if self._rarely(0.5):
            prefix, memory = prefix if self._rarely(0.2) else GS32, self._memory()
        opcode, digit, wide, size_prefix, _ = self._rng.choice(PROBES)
        return [op(opcode, digit, memory, wide, prefix + size_prefix)]

    def _masked(self):
        """What may complete without touching its operand: vmaskmovps, an x87 store, a hint."""
        memory = Memory(self._pointer() & 7, self._offset())
        head = self._rng.choice((b"\xc4\xe2\x79\x2c", b"\xc4\xe2\x79\x2e", b"\xdd", b"\x0f\x18"))
        return [op(head, 2, memory, False), SLOT]

    def _bit_test(self):
        opcode = self._rng.choice((b"\x0f\xa3", b"\x0f\xab", b"\x0f\xb3", b"\x0f\xbb"))
        return [op(opcode, self._index(), self._memory(), self._rarely(0.5))]

    def _any_instruction(self):
        """A random opcode on this program's registers, nearly always one from the allow-list."""
        rng = self._rng
        while True:
            operand = self._any() if self._rarely(0.5) else self._memory()
            escape = rng.choice((b"", b"", b"\x0f", b"\x0f", b"\x0f\x38", b"\x0f\x3a"))
            register = self._any() if self._rarely(0.6) else rng.randrange(8)
            opcode = escape + rng.randbytes(1)
            if escape and self._rarely(0.4):
                code = _vex(op(opcode[-1:], register, operand), escape, self._any(), rng)
            else:
                prefix = rng.choice((b"", b"", b"", b"\x66", b"\x66", b"\xf2", b"\xf3"))
                code = op(opcode, register, operand, self._rarely(0.4), prefix)
            code += number(self._offset(), 8)
            length = iced.Decoder(64, code).decode()
            if length.is_invalid:
                continue
            decoded = _zydis.decode(code + bytes(15), 0)
            if self._rarely(0.03) or (decoded and not screen(decoded, self._policy)):
                return [code[: length.len], *[SLOT] * self._rarely(0.5)]


def _vex(legacy, escape, source, rng):
    """The instruction with a VEX prefix in place of its REX prefix."""
    table = {b"\x0f": 1, b"\x0f\x38": 2, b"\x0f\x3a": 3}[escape]
    source = source if rng.getrandbits(1) else 0
    last = rng.getrandbits(8) & 0x84 | (~source & 15) << 3 | rng.choice((0, 1, 1, 1, 2, 3))
    return bytes([0xC4, (~legacy[0] & 7) << 5 | table, last]) + legacy[1:]
