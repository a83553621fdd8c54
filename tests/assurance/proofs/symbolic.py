"""Runs ordinary Python functions on z3 terms, along every path, and merges the results.

Integers are either z3's own, which are Python's exactly and suit linear arithmetic, or bit vectors
of 72 bits, which suit the bitwise operators. Each value that the code computes adds the obligation
that it fits 64 bits. Once that is proved, no vector has wrapped, and C's `long` gives the same.
"""

import operator
from functools import partial

import z3

WIDTH = 72
INT64_MIN, INT64_MAX = -(1 << 63), (1 << 63) - 1
_DEEPEST = 64


def fits_int64(term):
    return z3.And(term >= INT64_MIN, term <= INT64_MAX)


class _Path:
    """One run: it takes the branches in `choices`, and the true branch of each one after those."""

    def __init__(self, choices):
        self.choices = list(choices)
        self.conditions = []
        self.obligations = []
        self._decided = {}

    def wrap(self, value):
        if isinstance(value, tuple):
            return tuple(map(self.wrap, value))
        if z3.is_expr(value):
            return (_Truth if z3.is_bool(value) else _Integer)(value, self)
        return value

    def decide(self, condition):
        if condition.get_id() in self._decided:
            return self._decided[condition.get_id()]
        depth = len(self.conditions)
        assert depth < _DEEPEST, "the code loops on a symbolic value"
        if depth == len(self.choices):
            self.choices.append(True)
        taken = self._decided[condition.get_id()] = self.choices[depth]
        self.conditions.append(condition if taken else z3.Not(condition))
        return taken


class _Truth:
    def __init__(self, term, path):
        self.term, self.path = term, path

    def __bool__(self):
        return self.path.decide(self.term)


def _plain(value):
    if isinstance(value, _Integer):
        return value.term
    assert isinstance(value, int) and INT64_MIN <= value <= INT64_MAX, value
    return value


def _arithmetic(function):
    return (
        lambda self, other: self.computed(function(self.term, _plain(other))),
        lambda self, other: self.computed(function(_plain(other), self.term)),
    )


def _and(a, b):
    """Of z3's own integers, only the low bits can be taken."""
    if z3.is_int(a):
        assert isinstance(b, int) and b >= 0 and b & b + 1 == 0
        return a % (b + 1)
    return a & b


def _comparison(function):
    return lambda self, other: _Truth(function(self.term, _plain(other)), self.path)


class _Integer:
    """Has only operators on which Python, C and z3 agree; any other raises TypeError."""

    def __init__(self, term, path):
        self.term, self.path = term, path

    def computed(self, term):
        self.path.obligations.append(fits_int64(term))
        return _Integer(term, self.path)

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __and__, __rand__ = _arithmetic(_and)
    __or__, __ror__ = _arithmetic(operator.or_)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)

    def __neg__(self):
        return self.computed(-self.term)

    def __mul__(self, factor):
        assert isinstance(factor, int) and abs(factor) < 1 << (WIDTH - 65)
        return self.computed(self.term * factor) if factor else 0

    __rmul__ = __mul__

    def __rshift__(self, count):
        assert isinstance(count, int) and 0 <= count < 64
        shifted = self.term / (1 << count) if z3.is_int(self.term) else self.term >> count
        return _Integer(shifted, self.path)

    def __bool__(self):
        return bool(self != 0)


def unwrap(value, sort):
    if isinstance(value, tuple):
        return tuple(unwrap(part, sort) for part in value)
    if isinstance(value, _Truth):
        return value.term
    return z3.BoolVal(value) if isinstance(value, bool) else sort.cast(_plain(value))


def paths(function):
    """Each path of `function`, which is given the path, with what it returns there."""
    pending = [[]]
    while pending:
        path = _Path(choices := pending.pop())
        yield path, function(path)
        pending += ([*path.choices[:n], False] for n in range(len(choices), len(path.choices)))


def run(function, arguments, sort):
    """The function's result as terms of `sort`, and the condition that nothing overflowed."""

    def merge(condition, one, other):
        if isinstance(one, tuple):
            return tuple(merge(condition, *pair) for pair in zip(one, other, strict=True))
        return one if one.eq(other) else z3.If(condition, one, other)

    def explore(choices):
        path = _Path(choices)
        result = unwrap(function(*path.wrap(tuple(arguments))), sort), z3.And(path.obligations)
        for depth in reversed(range(len(choices), len(path.choices))):
            otherwise = explore([*path.choices[:depth], False])
            result = merge(path.conditions[depth], result, otherwise)
        return result

    return explore([])


class Summaries:
    """A module's functions on integers, each run once, so that calls add no paths."""

    def __init__(self, module):
        self._module, self._summaries, self._calls = module, {}, {}

    def __getattr__(self, name):
        return partial(self._call, getattr(self._module, name))

    def _call(self, function, *arguments):
        unknowns = []

        def formal(value):
            if isinstance(value, tuple):
                return tuple(map(formal, value))
            if isinstance(value, _Integer):
                unknowns.append(value)
                return f"argument {len(unknowns)}"
            return value

        pattern = function, formal(arguments)
        if not unknowns:
            return function(*arguments)
        terms, path = [each.term for each in unknowns], unknowns[0].path
        call = pattern, *(term.get_id() for term in terms)
        if call not in self._calls:  # it keeps the terms, or z3 would reuse their numbers
            if pattern not in self._summaries:
                self._summaries[pattern] = run(function, _named(pattern[1]), z3.IntSort())
            pairs = [(z3.Int(f"argument {n}"), term) for n, term in enumerate(terms, 1)]
            self._calls[call] = terms, _substituted(self._summaries[pattern], pairs)
        result, no_overflow = self._calls[call][1]
        path.obligations.append(no_overflow)
        return path.wrap(result)


def _named(value):
    if isinstance(value, tuple):
        return tuple(map(_named, value))
    return z3.Int(value) if isinstance(value, str) else value


def _substituted(value, pairs):
    if isinstance(value, tuple):
        return tuple(_substituted(part, pairs) for part in value)
    return z3.substitute(value, *pairs)
