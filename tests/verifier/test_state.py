"""`State` packs its facts into flat arrays. It must answer as a plain dictionary does."""

import random
from itertools import product

import pytest

from occlum_verify.disasm.registers import NONE, canonical
from occlum_verify.rangeanalysis import intervals, state

TOP = intervals.top()
TERMS = range(NONE + 1)  # the general registers, and the three that are none
# A fact is about ("number", register), ("control", register) or ("near", base, index, scale).
NUMBERS = [("number", register) for register in range(NONE)]
CONTROLS = [("control", register) for register in range(NONE)]
SUMS = sorted(
    ("near", *each)
    for each in {canonical(*terms) for terms in product(TERMS, TERMS, (-1, *range(1, 9)))}
    | {(base, index, 9) for base, index in product(TERMS, range(NONE))}
)
SUBJECTS = NUMBERS + CONTROLS + SUMS


def key(subject):
    makers = {"number": state.number_key, "control": state.control_key, "near": state.key_of}
    return makers[subject[0]](*subject[1:])


class Model(dict):
    """What docs/policy.md says of facts, with nothing packed."""

    def learn(self, subject, fact):
        if fact != TOP:
            lo, hi = self.get(subject, fact)
            self[subject] = max(lo, fact[0]), min(hi, fact[1])

    def forget(self, registers):
        for subject in [each for each in self if registers & set(each[1:3])]:
            del self[subject]

    def number(self, base, index, scale):
        first = (0, 0) if base == NONE else self.get(("number", base), TOP)
        return first if index == NONE else intervals.add(first, self._scaled(index, scale))

    def near(self, base, index, scale):
        ways = [self.get(("near", base, index, scale), TOP)]
        if index != NONE:
            ways.append(intervals.add(self.near(base, NONE, 1), self._scaled(index, scale)))
        if index != NONE and scale == 1:
            ways.append(intervals.add(self.near(index, NONE, 1), self._scaled(base, 1)))
        return max(lo for lo, _ in ways), min(hi for _, hi in ways)

    def _scaled(self, register, scale):
        return intervals.scale(self.get(("number", register), TOP), scale)


def assert_same(facts, model, subjects):
    assert sorted(facts.keys[place] for place in range(facts.count)) == sorted(map(key, model))
    for subject in subjects:
        assert facts.get(key(subject)) == model.get(subject, TOP), subject
        if subject[0] == "control":
            assert facts.is_control(subject[1]) == (subject in model), subject
        if subject[0] == "near":
            assert facts.near(*subject[1:]) == model.near(*subject[1:]), subject
            assert facts.number(*subject[1:]) == model.number(*subject[1:]), subject
    mentioned = {register for subject in model for register in subject[1:3]}
    assert [r for r in range(NONE) if facts.mentions(r)] == sorted(mentioned - {NONE})


def test_no_control_key_could_be_a_sums():
    every = {state.key_of(base, NONE, scale) for base in TERMS for scale in range(-1, 10)}
    assert every.isdisjoint(map(key, CONTROLS))


def test_each_subject_has_a_key_of_its_own():
    assert len({key(subject) for subject in SUBJECTS}) == len(SUBJECTS)
    assert [each for each in SUBJECTS if state.is_number(key(each))] == NUMBERS
    assert [state.near_key(r) for r in TERMS] == [key(("near", r, NONE, 1)) for r in TERMS]


@pytest.mark.parametrize("register", [0, 15, 16])
def test_a_state_holds_every_fact_at_once(register):
    facts, model = state.State(), Model()
    for place, subject in enumerate(SUBJECTS):
        facts.learn(key(subject), (place, place + 1))
        model.learn(subject, (place, place + 1))
    facts.forget(1 << register)
    model.forget({register})
    assert_same(facts, model, SUBJECTS)


@pytest.mark.parametrize("seed", range(40))
def test_any_run_of_operations_leaves_what_a_dictionary_holds(seed):
    rng, facts, model = random.Random(seed), state.State(), Model()
    # Few registers, so that facts meet, combine and are forgotten together.
    registers = {*rng.sample(range(NONE), rng.randint(2, 5)), NONE}
    alike = [each for each in SUBJECTS if registers >= set(each[1:3])]
    plain = [each for each in alike if each[0] != "near" or each[2] == NONE]
    subjects = plain + rng.sample(alike, 12)
    for _ in range(150):
        choice = rng.random()
        if choice < 0.75:
            ends = [rng.choice((1, -1)) * rng.getrandbits(rng.choice((3, 12, 56))) for _ in "lh"]
            subject, fact = rng.choice(subjects), TOP if choice < 0.05 else tuple(sorted(ends))
            facts.learn(key(subject), fact)
            model.learn(subject, fact)
        elif choice < 0.97:
            written = {*rng.choices(range(NONE), k=2), rng.choice(sorted(registers - {NONE}))}
            facts.forget(sum(1 << register for register in written))
            model.forget(written)
        else:
            facts.forget(-1)
            model.clear()
        assert_same(facts, model, subjects)
