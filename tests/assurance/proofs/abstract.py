"""The shipped `Machine`, run along every path on a state in which any fact may be held.

Three things stand in for their shipped selves. The interval operations are their own source, merged
over its paths. `State` keeps its facts in a dictionary, to which tests/verifier/test_state.py holds
the packed arrays. And a shape's displacement and immediate are unknowns.
"""

from itertools import product
from types import SimpleNamespace

import z3

from occlum_verify.disasm import _zydis
from occlum_verify.disasm.registers import NONE
from tests.assurance.proofs import lifting, symbolic

_TERMS = (*range(16), NONE)


class Verifier:
    def __init__(self, sources):
        self.intervals = sources["rangeanalysis.intervals"]
        self._state, self._transfer = (sources[f"rangeanalysis.{n}"] for n in ("state", "transfer"))
        self._shapes, self._guards = (sources[f"disasm.{n}"] for n in ("shapes", "guards"))
        self._policies = sources["disasm.policy"].POLICIES
        self.operations = symbolic.Summaries(self.intervals)
        self._state.intervals = self._transfer.intervals = self.operations
        self._state.zeros = lambda *_: None  # the packed arrays
        keys = self._state
        self.subjects = {  # what each key is about: a kind, a base, an index and a scale
            **{keys.key_of(*s): ("near", *s) for s in product(_TERMS, _TERMS, range(-1, 10))},
            **{keys.number_key(r): ("number", r, NONE, 1) for r in range(16)},
            **{keys.control_key(r): ("control", r, NONE, 1) for r in range(16)},
        }
        self._facts = type("Facts", (_Facts, keys.State), {})

    def shape(self, code, policy, keep_immediate):
        """It reads its two numbers from where iced-x86 has them."""
        shape = self._shapes.Shape(_zydis.decode(code, 0), self._policies[policy])
        assert shape.length == len(code), code.hex()
        for sample, numbers in lifting.samples(code) if shape.breach is None else ():
            assert shape.displacement(sample, 0) == numbers.displacement, sample.hex()
            assert keep_immediate or shape.immediate(sample, 0) == numbers.immediate, sample.hex()
        return shape

    def machine(self, path, policy, shapes, numbers, place, fact_before):
        """For `shapes`, in a row from offset 0. `place` has their address and the data's."""
        starts, at = {}, 0
        for shape, own in zip(shapes, numbers, strict=True):
            shape.displacement = lambda *_, n=own.displacement: path.wrap(n)
            shape.immediate = lambda *_, n=own.immediate: path.wrap(n)
            starts[at] = shape
            at += shape.length
        table = SimpleNamespace(lookup=lambda _, at: starts.get(at))
        opens = shapes and shapes[0].may_open
        guard_end = self._guards.guard_end(table, b"", 0, shapes[0]) if opens else 0
        address, start, end = path.wrap(place)
        program = SimpleNamespace(code=b"", address=address, in_guard=lambda at: at < guard_end)
        layout = SimpleNamespace(policy=self._policies[policy], data_start=start, data_end=end)
        machine = self._transfer.Machine(program, layout)
        machine.state = self._facts(self, path, fact_before)
        return machine, guard_end


class _Facts:
    """A fact that was not learned here is the one from before, until its register is forgotten."""

    def __init__(self, verifier, path, fact_before):
        self.learned, self.forgotten = {}, 0
        self._verifier, self._path, self._before = verifier, path, fact_before

    def get(self, key):
        if key in self.learned:
            return self.learned[key]
        subject = self._verifier.subjects.get(key)
        if subject is None or _named(key) & self.forgotten:
            return self._verifier.intervals.top()
        return self._path.wrap(self._before(subject))

    @property
    def _held(self):
        """The shipped methods index it by key, as they do the array."""
        return self

    def __getitem__(self, key):
        return bool(self._verifier.operations.known(self.get(key)))

    def learn(self, key, fact):
        self.learned[key] = self._verifier.operations.meet(fact, self.get(key))

    def forget(self, written):
        self.forgotten |= written
        self.learned = {k: v for k, v in self.learned.items() if not _named(k) & written}

    def mentions(self, register):
        """Either answer, whatever is held."""
        return self._path.decide(z3.Bool(f"mentions {register}"))


def _named(key):
    return 1 << key % 32 | 1 << key // 32 % 32
