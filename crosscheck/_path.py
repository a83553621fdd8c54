"""The symbolic state of one path from a label or a return site."""

import copy
from typing import NamedTuple

from occlum_verify.crosscheck._decode import REGISTERS, Instruction
from occlum_verify.crosscheck._domain import (
    STACK_SLACK,
    WINDOW,
    Domain,
    is_control,
    number,
    symbol,
    word,
)
from occlum_verify.crosscheck._libraries import Expression, claripy

_DEEPEST, _WIDEST = 24, 8  # a larger expression is given a name, so that none grows without end


class Constraint(NamedTuple):
    condition: Expression
    branch: bool  # a branch's conditions are the costly ones, and safety seldom needs them


class Input(NamedTuple):
    """A value that the path does not determine: a load, or a result that is not modelled."""

    instruction: int
    value: Expression
    source: Expression | None  # the address, for a load


class Path:
    """Its collections are replaced and never changed, so a shallow copy forks it."""

    def __init__(self, domain: Domain, label: int) -> None:
        self.domain = domain
        self.label = self.at = label
        self.trail: tuple[Instruction, ...] = ()
        self.inputs: tuple[Input, ...] = ()
        self.constraints: tuple[Constraint, ...] = ()
        self.registers = _AT_LABEL | ({"gs": word(WINDOW)} if domain.gs else {})
        self.half_check: tuple[str, Expression] | None = None  # the last `bnd0` check
        # For each sum of terms, the latest offset from it that is in the region, give or take.
        self._anchors: dict[tuple[int, ...], tuple[int, int]] = {}
        self._symbols = 0
        self._controls: frozenset[int] = frozenset()  # the hashes of values known to be control
        self.assume_within(self.registers[domain.stack], 1, STACK_SLACK)
        if domain.split:
            self.assume_control(self.registers["rsp"])
        self.assume_within(self.registers["fs"], 1)

    def fork(self) -> "Path":
        return copy.copy(self)

    def assume(self, condition: Expression, branch: bool = False) -> None:
        self.constraints += (Constraint(condition, branch),)

    def assume_within(self, address: Expression, size: int, margin: int = 0) -> None:
        terms, offset = _split(address)
        if self._bounded(terms, offset, size, 0):
            return
        self.assume(self.domain.within(address, size, margin))
        self._anchors = self._anchors | {_key(terms): (offset, margin)}

    def assume_control(self, value: Expression) -> None:
        if not self.plainly_control(value):
            self.assume(is_control(value))
            self._controls |= {value.hash()}

    def plainly_control(self, value: Expression) -> bool:
        return value.hash() in self._controls

    def plainly_within(self, address: Expression, size: int, margin: int) -> bool:
        """Whether arithmetic alone shows it. This spares the solver nine checks in ten."""
        terms, offset = _split(address)
        if self._bounded(terms, offset, size, margin):
            return True
        anchor = self._anchors.get(_key(terms))
        if anchor is None:
            return False
        distance = (offset - anchor[0] + (1 << 63)) % (1 << 64) - (1 << 63)
        return distance - anchor[1] >= -margin and distance + anchor[1] + size - 1 <= margin

    def _bounded(self, terms: list[Expression], offset: int, size: int, margin: int) -> bool:
        if any(term.op != "ZeroExt" for term in terms):
            return False
        most = offset + sum((1 << term.args[1].size()) - 1 for term in terms) + size - 1
        return bool(
            offset >= self.domain.first - margin and most <= self.domain.least_last + margin
        )

    def set(self, register: str, value: Expression) -> None:
        if value.depth > _DEEPEST or len(value.args) > _WIDEST:
            name = self._symbol(value.size())
            self.assume(name == value)
            value = name
        self.registers = self.registers | {register: value}

    def take(self, bits: int, source: Expression | None = None) -> Expression:
        """A new unknown. Every load is one, since another thread may write memory at any time."""
        value = self._symbol(bits)
        self.inputs += (Input(self.trail[-1].address, value, source),)
        return value

    def lose_flags(self) -> None:
        self.registers = self.registers | {"cc_op": word(0), "cc_dep1": self.take(64)}

    def _symbol(self, bits: int) -> Expression:
        """Numbered along the path, so that like code asks like questions, which are cached."""
        self._symbols += 1
        return symbol(f"v{self._symbols}_{bits}", bits)


_AT_LABEL = (
    {name: symbol(name) for name in (*REGISTERS, "fs", "gs")}
    | {
        "cc_op": word(0),  # VEX's way to say that cc_dep1 holds the flags as they are
        "cc_dep1": symbol("rflags"),
        "cc_dep2": word(0),
        "cc_ndep": word(0),
        "dflag": claripy.If(symbol("rflags")[10:10] == 1, word(-1), word(1)),
    }
)


def _split(address: Expression) -> tuple[list[Expression], int]:
    """The address as a sum of terms and a constant, modulo 2**64."""
    terms, offset, pending = [], 0, [address]
    while pending:
        part = pending.pop()
        if part.op == "BVV":
            offset += part.args[0]
        elif part.op == "__add__":
            pending += part.args
        elif part.op == "__sub__" and all(number(a) is not None for a in part.args[1:]):
            pending.append(part.args[0])
            offset -= sum(argument.args[0] for argument in part.args[1:])
        else:
            terms.append(part)
    return terms, offset % (1 << 64)


def _key(terms: list[Expression]) -> tuple[int, ...]:
    return tuple(sorted(term.hash() for term in terms))
