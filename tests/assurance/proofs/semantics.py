"""What the IR of lifting.py does to registers and memory, in z3's integers.

A value of n bits is any integer that equals it modulo 2**n. An operation that is not in
OPERATIONS, a load, and a register that is not a general one yield a new unknown, so the real run is
always among those described. This shares nothing with rangeanalysis/vex.py.
"""

from itertools import count, product
from typing import NamedTuple

import z3

from tests.assurance.proofs.lifting import FORMULAS, pyvex

_RAX, _RIP = map(pyvex.ARCH_AMD64.get_register_offset, ("rax", "rip"))
FS, GS = 208, 1032  # where VEX keeps the segment bases
_WIDTHS = (8, 16, 32, 64)


def unsigned(value, bits=64):
    return value % (1 << bits)


def signed(value, bits=64):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def and_lemmas(a, b, result, bits):
    """All that the proofs use of `result = a & b`, for values from 0 to 2**bits - 1."""
    aligned = [z3.Implies(b == (1 << bits) - n, result == a - a % n) for n in (1, 2, 4, 8, 16)]
    return z3.And(result >= 0, result <= a, result <= b, *aligned)


OPERATIONS = {
    **{f"Add{n}": lambda a, b: a + b for n in _WIDTHS},
    **{f"Sub{n}": lambda a, b: a - b for n in _WIDTHS},
    **{f"Shl{n}": lambda a, b: a * (1 << b) if isinstance(b, int) else None for n in _WIDTHS},
    "And64": lambda a, b: a & b if isinstance(a, int) and isinstance(b, int) else None,
    "CmpEQ64": lambda a, b: z3.If(unsigned(a - b) == 0, 1, 0),
    "CmpNE64": lambda a, b: z3.If(unsigned(a - b) != 0, 1, 0),
    "Sar64": lambda a, b: signed(z3.IntSort().cast(a)) / (1 << b) if isinstance(b, int) else None,
    **{f"{m}to{n}": lambda a: a for m, n in product(_WIDTHS[2:], _WIDTHS) if m > n},
    **{f"{m}Uto{n}": lambda a, m=m: unsigned(a, m) for m, n in product(_WIDTHS, _WIDTHS) if m < n},
    **{f"{m}Sto{n}": lambda a, m=m: signed(a, m) for m, n in product(_WIDTHS, _WIDTHS) if m < n},
}


class Touch(NamedTuple):
    address: z3.ArithRef  # read as signed
    size: int
    happens: z3.BoolRef
    loaded: z3.ArithRef | None = None  # both are None where VEX does not say which it is
    stored: z3.ArithRef | None = None


class Run:
    """One instruction, from the given registers, if nothing faults."""

    def __init__(self, statements, numbers, registers, segments, name):
        self.registers = list(registers)
        self.touches, self.lemmas = [], []
        self._numbers, self._others = numbers, dict(segments)
        self._names = (f"{name}.{n}" for n in count())
        self._temporaries, self._exits, self._reached = {}, [], z3.BoolVal(True)
        for kind, *parts in statements:
            getattr(self, f"_{kind}")(*parts)

    def _unknown(self):
        return z3.Int(next(self._names))

    def _value(self, kind, bits, *parts):
        if kind == "constant":
            return parts[0]
        if kind == "number":
            return FORMULAS[parts[0]](self._numbers)
        if kind == "temporary" and parts[0] in self._temporaries:
            return self._temporaries[parts[0]]
        if kind == "get":
            return self._get(parts[0], bits)
        if kind == "load":
            loaded = self._unknown()
            self._access(parts[0], bits // 8, None, loaded=loaded)
            return loaded
        if kind == "operation":
            return self._operate(bits, *parts)
        return self._unknown()

    def _operate(self, bits, name, *operands):
        values = [self._value(*each) for each in operands]
        result = OPERATIONS[name](*values) if name in OPERATIONS else None
        if result is None:
            result = self._unknown()
            if name == f"And{bits}":
                a, b = (unsigned(z3.IntSort().cast(value), bits) for value in values)
                self.lemmas.append(and_lemmas(a, b, result, bits))
        return result

    def _get(self, offset, bits):
        register, byte = divmod(offset - _RAX, 8)
        if 0 <= register < 16:
            assert 8 * byte + bits <= 64
            whole = z3.IntSort().cast(self.registers[register])
            return whole / (1 << 8 * byte) if byte else whole
        return self._others[offset] if offset in self._others else self._unknown()

    def _set(self, temporary, expression):
        self._temporaries[temporary] = self._value(*expression)

    def _put(self, offset, expression):
        value, bits = self._value(*expression), expression[1]
        register, byte = divmod(offset - _RAX, 8)
        assert offset not in (FS, GS), "it changes a segment base"
        if offset == _RIP:
            self._others[offset] = value
        elif 0 <= register < 16:
            if bits < 64:
                change = unsigned(value, bits) - unsigned(self._get(offset, bits), bits)
                value = self.registers[register] + change * (1 << 8 * byte)
            self.registers[register] = z3.IntSort().cast(value)

    def _holds(self, guard):
        return unsigned(z3.IntSort().cast(self._value(*guard)), 1) == 1

    def _access(self, address, size, guard, **contents):
        happens = self._reached if guard is None else z3.And(self._reached, self._holds(guard))
        address = signed(z3.IntSort().cast(self._value(*address)))
        self.touches.append(Touch(address, size, happens, **contents))

    def _store(self, address, expression):
        self._access(address, expression[1] // 8, None, stored=self._value(*expression))

    def _touch(self, address, size, guard):
        self._access(address, size, guard)

    def _exit(self, guard, _):
        taken = self._holds(guard)
        self._exits.append((taken, list(self.registers)))
        self._reached = z3.And(self._reached, z3.Not(taken))

    def _next(self, target, kind):
        self.target, self.kind = self._value(*target), kind
        for taken, earlier in reversed(self._exits):
            pairs = zip(earlier, self.registers, strict=True)
            self.registers = [a if a.eq(b) else z3.If(taken, a, b) for a, b in pairs]
