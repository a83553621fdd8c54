"""A part of the transfer function's proof, that it can fail, and that it reads VEX rightly."""

import random

import pytest
import z3

from occlum_verify.crosscheck._libraries import angr, claripy
from occlum_verify.rangeanalysis import effects
from tests.assurance.decoders.encodings import edge_number
from tests.assurance.proofs import control, lifting, semantics, source, subjects, transfer
from tests.assurance.proofs.soundness import GS2, POLICIES, Prover
from tests.assurance.proofs.transfer import PROVED, UNLIFTED


@pytest.fixture(scope="module")
def prover():
    return Prover(source.Sources())


def test_each_kind_of_stored_form_is_sound(prover):
    """One form for each mnemonic and width of result, under policy 2."""
    kinds = {
        (each.name.split(" ")[2], effects.FORMS[each.name][7]): each._replace(policies=(GS2,))
        for each in subjects.stored_forms()
        if effects.FORMS[each.name]
    }
    names, false = transfer.prove(prover, kinds.values())
    assert false == []
    assert len(names[PROVED]) == len(kinds) > 15


def test_the_guard_sequences_are_sound(prover):
    chosen = subjects.guards()[::3]
    names, false = transfer.prove(prover, chosen)
    assert (false, len(names[PROVED])) == ([], len(chosen))


@pytest.mark.slow
def test_every_stored_form_that_yields_a_value_is_sound(prover):
    names, false = transfer.prove(prover, subjects.stored_forms())
    assert false == []
    assert [form for form in names[UNLIFTED] if effects.FORMS[form]] == []


@pytest.mark.parametrize("policy", POLICIES)
def test_a_root_assumes_only_a_labels_state(prover, policy):
    assert prover.prove_entry(policy) is None
    fault = "rangeanalysis.transfer", "(-STACK_SLACK, STACK_SLACK))", "(-STACK_SLACK, 1023))"
    assert Prover(source.Sources(fault)).prove_entry(policy) is not None


def test_the_control_claims_are_proved():
    results = control.prove(source.load("intervals"))
    assert results == dict.fromkeys(results)


@pytest.mark.parametrize("name", transfer.PLANTED)
def test_planted_fault_is_refuted_and_its_twin_proved(prover, name):
    policy, text, *_ = transfer.PLANTED[name]
    assert transfer.refutes(name)
    assert prover.prove(policy, subjects.assembled(text, policy)) == {}


@pytest.mark.parametrize("name", semantics.OPERATIONS)
def test_an_operation_means_what_angr_says(name):
    """On any integers that stand for its operands."""
    operation = angr.engines.vex.claripy.irop.vexop_to_simop(f"Iop_{name}")
    result, widths = lifting.pyvex.expr.op_arg_types(f"Iop_{name}")
    bits, *widths = map(lifting.pyvex.get_type_size, (result, *widths))
    rng = random.Random(name)
    for _ in range(50):
        values = [edge_number(rng, width) for width in widths]
        terms = [z3.IntVal(v + (rng.randint(-2, 2) << widths[0])) for v in values]
        if name.startswith(("Shl", "Sar")):
            terms[1] = values[1] = rng.randrange(bits)
        expected = operation.calculate(*map(claripy.BVV, values, widths)).concrete_value
        found = semantics.OPERATIONS[name](*(values if name == "And64" else terms))
        assert z3.simplify(z3.IntSort().cast(found)).as_long() % 2**bits == expected


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_the_lemmas_of_and_are_proved(bits):
    a, b = (z3.ZeroExt(8, z3.BitVec(name, bits)) for name in "ab")
    solver = z3.Solver()
    assert solver.check(z3.Not(semantics.and_lemmas(a, b, a & b, bits))) == z3.unsat
    assert solver.check(z3.Not(semantics.and_lemmas(a, b, a | b, bits))) == z3.sat


def test_the_numbers_of_an_instruction_become_names():
    """movq $imm,d(%rip)"""
    statements = str(lifting.lift(bytes.fromhex("48c705") + bytes(8)))
    for name in ("displacement", "immediate", "end"):
        assert f"('number', 64, '{name}')" in statements
    assert "'any'" not in statements
