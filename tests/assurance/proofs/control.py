"""Why policy 2's rules keep the control area whole, from the policy's terms and VEX alone."""

from z3 import And, Not, Or

from tests.assurance.proofs import lifting, semantics
from tests.assurance.proofs.semantics import signed, unsigned
from tests.assurance.proofs.soundness import GS2, RSP, SLACK, Domain, Step, solve
from tests.assurance.proofs.theorems import GUARD, WINDOW, between
from tests.support import elf


def _run(domain, *lines):
    """The registers after these instructions, their accesses, and that none of those faults."""
    registers, touches, completes = domain.registers, [], []
    for place, code in enumerate(elf.assemble_many(lines, "gs2", bare=True)):
        numbers = lifting.Numbers(domain.code + len(code), *lifting.own_numbers(code), len(code))
        step = Step(domain, code, numbers, registers, f"{lines} {place}")
        domain.assume(*step.lemmas)
        registers = step.registers
        touches += step.touches
        completes.append(step.completes)
    return [signed(each) for each in registers], touches, And(completes)


def _claims(d):
    """Each is a premise and a conclusion."""
    after, _, completes = _run(d, "and $-8,%eax", "add %gs:0x10008,%rax")
    yield "the guard makes control", completes, d.is_control(after[0])

    before = d.is_control(d.registers[RSP])
    for name, line in (("call", "call ."), ("ret", "ret"), ("the load", "mov (%rsp),%rax")):
        after, [touch], completes = _run(d, line)
        inside = between(touch.address, d.control, d.control + WINDOW - 8)
        guarded = between(touch.address, d.control - GUARD, d.control + WINDOW + GUARD - 8)
        yield f"{name} stays in the area or its guards", before, And(guarded, touch.size == 8)
        yield f"{name} faults unless in the area", before, completes == inside
        yield f"{name} uses one aligned word", before, touch.address % 8 == 0
        yield f"{name} keeps control", And(before, completes), d.is_control(after[RSP])
        if name == "call":
            yield "call stores its return site", before, unsigned(touch.stored) == d.code + 5
        else:
            yield f"{name} stores nothing", before, touch.stored is None

    (near, value), size = d.member("a", "near"), d.value("size")
    passes = Or(d.ops.safe(near, size), d.ops.within(near, -SLACK, SLACK))
    yield "control is never near", And(d.is_control(value), between(size, 1, GUARD)), Not(passes)
    access = semantics.Touch(d.value("address"), size, True)
    apart = Or(access.address + size <= d.control, access.address >= d.control + WINDOW)
    yield "no other access reaches the area", And(size > 0, d.near_region(access)), apart


def prove(intervals):
    """For each claim, None if it is proved, else a counterexample."""
    domain, results = Domain(intervals, GS2), {}
    for name, premise, conclusion in _claims(domain):
        given = And(*domain.premises, premise)
        assert solve(given), f"the premises of {name!r} are contradictory"
        results[name] = solve(And(given, Not(conclusion)))
    return results
