"""Runs ordinary Python functions on z3 terms, along every path, and merges the results.

Integers are either z3's own, which are Python's exactly and suit linear arithmetic, or bit vectors
of 72 bits, which suit the bitwise operators. Each value that the code computes adds the obligation
that it fits 64 bits. Once that is proved, no vector has wrapped, and C's `long` gives the same.
"""

import operator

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

    def decide(self, condition):
        depth = len(self.conditions)
        assert depth < _DEEPEST, "the code loops on a symbolic value"
        if depth == len(self.choices):
            self.choices.append(True)
        taken = self.choices[depth]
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
    __and__, __rand__ = _arithmetic(operator.and_)
    __or__, __ror__ = _arithmetic(operator.or_)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)

    def __neg__(self):
        return self.computed(-self.term)

    def __mul__(self, factor):
        assert isinstance(factor, int) and abs(factor) < 1 << (WIDTH - 65)
        return self.computed(self.term * factor)

    def __rshift__(self, count):
        assert isinstance(count, int) and 0 <= count < 64
        return _Integer(self.term >> count, self.path)

    def __bool__(self):
        return bool(self != 0)


def run(function, arguments, sort):
    """The function's result as terms of `sort`, and the condition that nothing overflowed."""

    def wrap(value, path):
        if isinstance(value, tuple):
            return tuple(wrap(part, path) for part in value)
        return _Integer(value, path) if z3.is_expr(value) else value

    def unwrap(value):
        if isinstance(value, tuple):
            return tuple(map(unwrap, value))
        if isinstance(value, _Truth):
            return value.term
        return z3.BoolVal(value) if isinstance(value, bool) else sort.cast(_plain(value))

    def merge(condition, one, other):
        if isinstance(one, tuple):
            return tuple(merge(condition, *pair) for pair in zip(one, other, strict=True))
        return one if one.eq(other) else z3.If(condition, one, other)

    def explore(choices):
        path = _Path(choices)
        result = unwrap(function(*wrap(tuple(arguments), path))), z3.And(path.obligations)
        for depth in reversed(range(len(choices), len(path.choices))):
            otherwise = explore([*path.choices[:depth], False])
            result = merge(path.conditions[depth], result, otherwise)
        return result

    return explore([])
