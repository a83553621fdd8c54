"""The z3 proofs, that they can fail, and that what they ran is what ships."""

import random

import pytest
import z3

from occlum_verify.rangeanalysis import intervals
from tests.assurance.proofs import prove, source, symbolic
from tests.assurance.proofs.theorems import FACTORS, THEOREMS, VECTORS, World

SOURCE = source.load("intervals")
OPERATIONS = sorted(
    name
    for name, value in vars(SOURCE).items()
    if getattr(value, "__module__", "") == SOURCE.__name__ and not name.startswith("_")
)


@pytest.mark.parametrize("name", THEOREMS)
def test_theorem_is_proved(name):
    results = prove.prove(SOURCE, name)
    assert results == dict.fromkeys(results)


@pytest.mark.parametrize(("name", "claim", "old", "new"), prove.PLANTED)
def test_planted_fault_is_refuted(name, claim, old, new):
    assert prove.refutes(name, claim, old, new)


def test_every_operation_is_in_a_theorem():
    used = set()

    class Recorder(World):
        def run(self, function, *arguments):
            used.add(function.__name__)
            return super().run(function, *arguments)

    for name, (sort, statement) in THEOREMS.items():
        if not name.endswith("-number"):
            statement(Recorder(SOURCE, sort))
    assert sorted(used) == OPERATIONS


def arguments_for(name, rng):
    def edge(bits):
        value = rng.choice((1 << rng.randrange(bits + 1), rng.getrandbits(rng.randint(1, bits)), 0))
        return max(-(1 << bits), min(rng.choice((1, -1)) * value + rng.randint(-2, 2), 1 << bits))

    def near():
        return SOURCE.top() if rng.random() < 0.1 else (edge(56), edge(56))

    def number():
        return tuple(sorted(near()))

    def int64():
        return min(edge(63), symbolic.INT64_MAX)

    return {
        "top": lambda: (),
        "window_base": lambda: (),
        "known": lambda: (near(),),
        "make": lambda: (int64(), int64()),
        "add": lambda: (near(), number()),
        "scale": lambda: (number(), rng.choice(FACTORS)),
        "truncate": lambda: (number(), rng.choice((8, 16, 32))),
        "mask": lambda: (number(), int64()),
        "meet": lambda: (near(), near()),
        "join": lambda: (near(), near()),
        "widen": lambda: rng.choice(((near(), False), (number(), True))),
        "within": lambda: (near(), edge(56), edge(56)),
        "safe": lambda: ((edge(13), edge(13)), 1 << rng.randrange(10)),
    }[name]()


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_compiled_module_equals_its_source(name):
    assert intervals.__file__.endswith(".so")
    rng = random.Random(name)
    for _ in range(3000):
        arguments = arguments_for(name, rng)
        assert getattr(intervals, name)(*arguments) == getattr(SOURCE, name)(*arguments), arguments


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_symbolic_run_equals_a_concrete_one(name):
    def concrete(term):
        if isinstance(term, tuple):
            return tuple(map(concrete, term))
        term = z3.simplify(term)
        return z3.is_true(term) if z3.is_bool(term) else term.as_signed_long()

    rng = random.Random(name)
    for _ in range(4):
        arguments = arguments_for(name, rng)
        terms = [tuple(map(VECTORS.cast, a)) if isinstance(a, tuple) else a for a in arguments]
        result, _ = symbolic.run(getattr(SOURCE, name), terms, VECTORS)
        assert concrete(result) == getattr(SOURCE, name)(*arguments), arguments
