"""What the verifier answers, in enough detail to tell a compiled module from its source."""

import random
from itertools import islice

from occlum_verify.rangeanalysis import intervals
from occlum_verify.verifier.stages import check
from tests.assurance.closed_loop.candidates import candidates

# Where C's integers and Python's could part: every power of two that an interval may hold.
_EDGES = [sign * ((1 << bits) + step) for sign in (1, -1) for bits in range(57) for step in (-1, 0)]


def on_intervals(seed, count):
    """Each operation's result on seeded operands."""
    rng = random.Random(seed)

    def bound():
        return rng.choice(_EDGES) if rng.random() < 0.7 else rng.randint(-5000, 5000)

    def interval():
        special = rng.choice((intervals.top(), intervals.window_base()))
        return special if rng.random() < 0.1 else intervals.make(bound(), bound())

    for _ in range(count):
        a, b = interval(), interval()
        for name, *operands in (
            ("make", 2 * bound(), 2 * bound()),
            ("known", a),
            ("add", a, b),
            ("meet", a, b),
            ("join", a, b),
            ("scale", a, rng.choice((-1, *range(1, 10)))),
            ("truncate", a, rng.choice((8, 16, 32))),
            ("mask", a, bound()),
            ("within", a, bound(), bound()),
            ("safe", a, rng.randint(1, 512)),
            ("widen", a, rng.random() < 0.5),
        ):
            yield name, operands, getattr(intervals, name)(*operands)


def on_file(data):
    """The faults, the work done, and every fact before every instruction."""
    outcome = check(data)
    yield outcome.faults, outcome.omitted
    if outcome.analysis is None:
        return
    program, state, facts = outcome.program, outcome.analysis.machine.state, []
    yield outcome.analysis.steps

    def visit(at):
        keys = [state.keys[place] for place in range(state.count)]
        facts.append((at, [(key, state.get(key)) for key in keys]))

    for start in filter(program.starts_block, range(program.size)):
        outcome.analysis.replay(start, visit)
    yield from facts


def on_generated(seed, count):
    for candidate in islice(candidates(seed), count):
        yield candidate.profile, candidate.code.hex()
        yield from on_file(candidate.file)


def on_files(files):
    for data in files:
        yield from on_file(data)
