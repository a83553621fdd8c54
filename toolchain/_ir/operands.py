"""Operands. None changes once it is made, and equal ones compare equal."""

from occlum_verify.toolchain._ir.isa import NAMES, RIP


class Register:
    """There is one for each name. `number` is -1 unless it is part of a general register."""

    __slots__ = ("is_high_byte", "name", "number", "width")

    def __init__(self, name: str, number: int = -1, width: int = 0) -> None:
        self.name = name
        self.number = number
        self.width = width
        self.is_high_byte = width == 8 and name[-1] == "h"


def _family(width: int, first: list[str], suffix: str) -> list[Register]:
    names = first + [name + suffix for name in NAMES[8:]]
    return [Register(name, number, width) for number, name in enumerate(names)]


BY_WIDTH = {
    64: _family(64, NAMES[:8], ""),
    32: _family(32, [f"e{name[1:]}" for name in NAMES[:8]], "d"),
    16: _family(16, [name[1:] for name in NAMES[:8]], "w"),
    8: _family(8, ["al", "cl", "dl", "bl", "spl", "bpl", "sil", "dil"], "b"),
}
R64, R32, R8 = BY_WIDTH[64], BY_WIDTH[32], BY_WIDTH[8]
_HIGH_BYTES = [Register(name, number, 8) for number, name in enumerate(["ah", "ch", "dh", "bh"])]
GENERAL = {each.name: each for family in (*BY_WIDTH.values(), _HIGH_BYTES) for each in family}
_REGISTERS = dict(GENERAL)


def register(name: str) -> Register:
    return _REGISTERS.get(name) or _REGISTERS.setdefault(name, Register(name))


class _Value:
    __slots__ = ("_key",)
    _key: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Value) and type(other) is type(self) and other._key == self._key

    def __hash__(self) -> int:
        return hash(self._key)


class Expression(_Value):
    """`term + addend`, where the term is a symbol, nothing, or a formula that only `as` reads.

    `symbols` are those in the term, and `symbol` is set if the whole is one plain symbol.
    `relocation` is what follows an @, as in `x@tpoff`. `source` is how the input spelled it all.
    """

    __slots__ = ("addend", "relocation", "source", "symbol", "symbols", "term", "value")

    def __init__(
        self,
        term: str,
        addend: int = 0,
        symbols: tuple[str, ...] = (),
        relocation: str = "",
        source: str = "",
    ) -> None:
        self.term = term
        self.addend = addend
        self.symbols = symbols
        self.relocation = relocation
        self.source = source
        self.value = None if term else addend
        is_plain = term in symbols and not (addend or relocation) and source in ("", term)
        self.symbol = term if is_plain else ""
        self._key = (term, addend, relocation, source)

    def plus(self, amount: int) -> "Expression":
        if self.term and self.source:
            return Expression(self.source, amount, self.symbols, self.relocation)
        return Expression(self.term, self.addend + amount, self.symbols, self.relocation)


def constant(value: int) -> Expression:
    return Expression("", value)


def symbol(name: str, relocation: str = "") -> Expression:
    return Expression(f"{name}@{relocation}" if relocation else name, 0, (name,), relocation)


ZERO = constant(0)


class Immediate(_Value):
    __slots__ = ("expression",)

    def __init__(self, value: Expression | int) -> None:
        self.expression = constant(value) if isinstance(value, int) else value
        self._key = self.expression._key


class Destination(_Value):
    """The label that a direct jump or call names. `8f` is the next label `8`."""

    __slots__ = ("name", "through_plt")

    def __init__(self, name: str, *, through_plt: bool = False) -> None:
        self.name = name
        self.through_plt = through_plt
        self._key = (name, through_plt)


class Memory(_Value):
    """`%segment:displacement(base,index,scale)`, with registers by number, of `width` bits.

    `offset` is the displacement if that is a number, and `registers` is a mask of those used.
    """

    __slots__ = (
        *("base", "displacement", "index", "scale", "segment", "width"),
        *("offset", "registers"),
    )

    def __init__(
        self,
        base: int | None,
        displacement: Expression | int = ZERO,
        index: int | None = None,
        scale: int = 1,
        segment: str | None = None,
        width: int = 64,
    ) -> None:
        self.displacement = (
            constant(displacement) if isinstance(displacement, int) else displacement
        )
        self.base = base
        self.index = index
        self.scale = scale
        self.segment = segment
        self.width = width
        self.offset = self.displacement.value
        self.registers = 0 if base is None or base == RIP else 1 << base
        self.registers |= 0 if index is None else 1 << index
        self._key = (base, self.displacement._key, index, scale, segment, width)


def relative(name: str, relocation: str = "") -> Memory:
    """`name(%rip)`."""
    return Memory(RIP, symbol(name, relocation))


Operand = Register | Immediate | Memory | Destination
