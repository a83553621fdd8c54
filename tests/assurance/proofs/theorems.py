"""What must hold of intervals.py and state.py, for all 64-bit values and every region.

A theorem gets a `World`, whose `ops` run the shipped source. It states its premises with
`assume`, and returns its conclusions by name. The policy's numbers are written out here, so that
the code is held to the policy and not to itself.
"""

from functools import partial
from types import SimpleNamespace

import z3
from z3 import And, Implies, Not, Or

from occlum_verify.disasm.registers import NONE
from tests.assurance.proofs import source, symbolic

GUARD, WINDOW, WIDEST = 4096, 1 << 32, 1 << 40
ADDRESS_SPACE = 1 << 57  # with five levels of paging
FACTORS = (-1, *range(1, 10))
INTEGERS, VECTORS = z3.IntSort(), z3.BitVecSort(symbolic.WIDTH)

THEOREMS = {}


def theorem(sort, **choices):
    """Registers a theorem, once for each value of its parameter if it has one."""

    def register(function):
        if not choices:
            THEOREMS[function.__name__] = sort, function
        for name, values in choices.items():
            for value in values:
                THEOREMS[f"{function.__name__}-{value}"] = sort, partial(function, **{name: value})
        return function

    return register


class _Operations:
    def __init__(self, world):
        self._world = world

    def __getattr__(self, name):
        return partial(self._world.run, getattr(self._world.module, name))


class World:
    def __init__(self, module, sort):
        self.module, self.sort = module, sort
        self.ops = _Operations(self)
        self.cap = module._CAP
        self.premises, self.no_overflow = [], []
        self.first, self.last = self.value("first"), self.value("last")
        self.assume(self.first >= 0, self.first <= self.last, self.last < ADDRESS_SPACE)

    def run(self, function, *arguments):
        result, no_overflow = symbolic.run(function, arguments, self.sort)
        self.no_overflow.append(no_overflow)
        return result

    def assume(self, *premises):
        self.premises += premises

    def value(self, name):
        """Any 64-bit value, read as signed."""
        term = z3.Const(name, self.sort)
        self.assume(symbolic.fits_int64(term))
        return term

    def interval(self, name, kind):
        """Any interval that the analysis can hold."""
        a = self.value(f"{name}.lo"), self.value(f"{name}.hi")
        self.assume(self.well_formed(a, kind))
        return a

    def member(self, name, kind):
        """Any interval, and any value of which it is true."""
        a, v = self.interval(name, kind), self.value(f"{name}.value")
        self.assume(self.holds(a, v, kind))
        return a, v

    def nested(self, name, kind):
        """Any two intervals of which the first says at least as much as the second."""
        a, wider = self.interval(name, kind), self.interval(f"{name}.wider", kind)
        self.assume(inside(a, wider))
        return a, wider

    def is_top(self, a):
        return equal(a, self.module.top())

    def well_formed(self, a, kind):
        """The invariant: TOP, or both bounds within the cap. A number is never empty."""
        ordered = a[0] <= a[1] if kind == "number" else True
        return Or(self.is_top(a), And(ordered, *(between(b, -self.cap, self.cap) for b in a)))

    def holds(self, a, v, kind):
        """The meaning of an interval, as the policy defines it."""
        first, last = (self.first, self.last) if kind == "near" else (0, 0)
        return Or(self.is_top(a), between(v, first + a[0], last + a[1]))

    def result(self, a, v, kind):
        return {"sound": self.holds(a, v, kind), "well-formed": self.well_formed(a, kind)}


def between(v, lo, hi):
    return And(v >= lo, v <= hi)


def inside(a, b):
    return And(a[0] >= b[0], a[1] <= b[1])


def equal(a, b):
    return And(a[0] == b[0], a[1] == b[1])


def wrapped(v):
    """What a 64-bit register keeps of an integer."""
    return (v + (1 << 63)) % (1 << 64) - (1 << 63)


KINDS = ("number", "near")


@theorem(INTEGERS, kind=KINDS)
def make(w, kind):
    lo, hi, v = w.value("lo"), w.value("hi"), w.value("v")
    first, last = (w.first, w.last) if kind == "near" else (0, 0)
    w.assume(between(v, first + lo, last + hi))
    return w.result(w.ops.make(lo, hi), v, kind)


@theorem(INTEGERS, kind=KINDS)
def known(w, kind):
    a = w.interval("a", kind)
    return {"exact": w.ops.known(a) == Not(w.is_top(a)), "TOP is widest": inside(a, w.ops.top())}


@theorem(INTEGERS, kind=KINDS)
def add(w, kind):
    (a, u), (b, v) = w.member("a", kind), w.member("b", "number")
    total = w.ops.add(a, b)
    small = And(*(between(bound, -2 * WIDEST, 2 * WIDEST) for bound in (*a, *b)))
    exact = Implies(small, equal(total, (a[0] + b[0], a[1] + b[1])))
    return {**w.result(total, wrapped(u + v), kind), "exact": exact}


@theorem(INTEGERS, kind=KINDS)
def add_monotone(w, kind):
    (a, wider_a), (b, wider_b) = w.nested("a", kind), w.nested("b", "number")
    total = w.ops.add(a, b)
    return {
        "monotone": inside(total, w.ops.add(wider_a, wider_b)),
        "well-formed": w.well_formed(total, kind),
    }


@theorem(INTEGERS, factor=FACTORS)
def scale(w, factor):
    a, v = w.member("a", "number")
    wider = w.interval("wider", "number")
    scaled = w.ops.scale(a, factor)
    ends = (a[0] * factor, a[1] * factor)[:: 1 if factor > 0 else -1]
    return {
        **w.result(scaled, wrapped(v * factor), "number"),
        "exact": Implies(inside(a, (-WIDEST, WIDEST)), equal(scaled, ends)),
        "monotone": Implies(inside(a, wider), inside(scaled, w.ops.scale(wider, factor))),
    }


@theorem(VECTORS, bits=(8, 16, 32))
def truncate(w, bits):
    a, v = w.member("a", "number")
    wider = w.interval("wider", "number")
    low, ones = w.ops.truncate(a, bits), (1 << bits) - 1
    return {
        **w.result(low, v & ones, "number"),
        "bounded": inside(low, (0, ones)),
        "exact": Implies(inside(a, (0, ones)), equal(low, a)),
        "monotone": Implies(inside(a, wider), inside(low, w.ops.truncate(wider, bits))),
    }


@theorem(VECTORS)
def mask(w):
    (a, v), constant = w.member("a", "number"), w.value("constant")
    wider = w.interval("wider", "number")
    masked = w.ops.mask(a, constant)
    return {
        **w.result(masked, v & constant, "number"),
        "bounded": Implies(between(constant, 0, WINDOW), inside(masked, (0, constant))),
        "monotone": Implies(inside(a, wider), inside(masked, w.ops.mask(wider, constant))),
    }


@theorem(INTEGERS, kind=KINDS)
def meet(w, kind):
    (a, v), b = w.member("a", kind), w.interval("b", kind)
    w.assume(w.holds(b, v, kind))
    both = w.ops.meet(a, b)
    return {**w.result(both, v, kind), "keeps both": And(inside(both, a), inside(both, b))}


@theorem(INTEGERS, kind=KINDS)
def join(w, kind):
    a, b, c, v = w.interval("a", kind), w.interval("b", kind), w.interval("c", kind), w.value("v")
    w.assume(Or(w.holds(a, v, kind), w.holds(b, v, kind)))
    either = w.ops.join(a, b)
    least = Implies(And(inside(a, c), inside(b, c)), inside(either, c))
    return {**w.result(either, v, kind), "least": least}


@theorem(INTEGERS, name=("meet", "join"))
def lattice_monotone(w, name):
    (a, wider_a), (b, wider_b) = w.nested("a", "near"), w.nested("b", "near")
    operation = getattr(w.ops, name)
    return {
        "monotone": inside(operation(a, b), operation(wider_a, wider_b)),
        "well-formed": w.well_formed(operation(a, b), "near"),
    }


@theorem(INTEGERS, kind=KINDS)
def order(w, kind):
    """`within` is the order, and a wider interval is still true: so widening is sound."""
    (a, v), b = w.member("a", kind), w.interval("b", kind)
    return {
        "exact": w.ops.within(a, *b) == inside(a, b),
        "sound": Implies(inside(a, b), w.holds(b, v, kind)),
    }


_POWERS = [0, *(sign << k for k in range(41) for sign in (1, -1))]
_NUMBER_TOPS = [*(p for p in _POWERS if p < 0), *((1 << k) - 1 for k in range(41))]


def _rounded(a, kind, extra=()):
    """Whether both bounds are of those to which the policy rounds."""
    tops = [*(_NUMBER_TOPS if kind == "number" else _POWERS), *extra]
    return And(Or([a[0] == p for p in _POWERS]), Or([a[1] == p for p in tops]))


@theorem(VECTORS, kind=KINDS)
def widen(w, kind):
    a, floor = w.interval("a", kind), (w.value("floor.lo"), w.value("floor.hi"))
    wide = w.ops.widen(a, kind == "number")
    # A bound that a limit holds back stops at that limit.
    stops = (1 - WINDOW, -WIDEST)
    return {
        "sound": inside(a, wide),
        "well-formed": w.well_formed(wide, kind),
        "finitely many results": Or(w.is_top(wide), _rounded(wide, kind, stops)),
        "the policy's floor": Implies(
            And(_rounded(floor, kind), inside(a, floor)), inside(wide, floor)
        ),
        # So a join of widened intervals is widened, whatever the order of work.
        "keeps what is rounded": Implies(_rounded(a, kind, stops), equal(wide, a)),
    }


@theorem(VECTORS, kind=KINDS)
def widen_monotone(w, kind):
    a, wider = w.nested("a", kind)
    is_number = kind == "number"
    return {"monotone": inside(w.ops.widen(a, is_number), w.ops.widen(wider, is_number))}


@theorem(INTEGERS)
def safe(w):
    (a, address), size = w.member("a", "near"), w.value("size")
    wider = w.interval("wider", "near")
    w.assume(between(size, 1, GUARD))
    passes = w.ops.safe(a, size)
    touched = address, address + size - 1
    return {
        "sound": Implies(passes, inside(touched, (w.first - GUARD, w.last + GUARD))),
        "the policy's test": passes == And(a[0] >= -GUARD, a[1] + size <= GUARD),
        "monotone": Implies(And(inside(a, wider), w.ops.safe(wider, size)), passes),
    }


@theorem(INTEGERS)
def window_base(w):
    v, number = w.value("v"), w.interval("number", "number")
    w.assume(w.last == w.first + WINDOW - 1)
    base = w.ops.window_base()
    in_window = inside(w.ops.add(base, number), (0, 0))
    return {
        "exact": w.holds(base, v, "near") == (v == w.first),
        "well-formed": w.well_formed(base, "near"),
        "plus an offset": in_window == inside(number, (0, WINDOW - 1)),
    }


@theorem(INTEGERS, factor=(-1, 1, 2, 8, 9))
def sums(w, factor):
    """If each fact is true, so is all that a State says of `base + index*factor`."""
    state = source.load("state")
    state.intervals = w.ops
    values = {0: w.value("base"), 1: w.value("index"), NONE: 0}
    spellings = [(0, NONE, 1), (1, NONE, 1), (0, 1, factor), (NONE, 1, factor)]
    totals = {(b, i, s): wrapped(values[b] + values[i] * s) for b, i, s in spellings}
    about = {state.key_of(*terms): (total, "near") for terms, total in totals.items()}
    about |= {state.number_key(register): (values[register], "number") for register in (0, 1)}
    facts = {key: w.interval(f"fact {key}", kind) for key, (_, kind) in about.items()}
    w.assume(*(w.holds(facts[key], *about[key]) for key in facts))
    held = SimpleNamespace(get=lambda key: facts.get(key, w.module.top()))
    return {
        kind: And([w.holds(ask(held, *terms), total, kind) for terms, total in totals.items()])
        for kind, ask in (("number", state.State.number), ("near", state.State.near))
    }
