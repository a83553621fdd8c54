"""Zydis fences VEX: whatever the lifter gets wrong or cannot say, it earns no approval."""

import os
import tempfile

import pytest

from occlum_verify.disasm import _zydis
from occlum_verify.disasm.registers import NONE, UNKNOWN
from occlum_verify.rangeanalysis import effects, vex
from occlum_verify.verifier import stages, verify
from tests.support import elf

ADD = "add $0x1000,%rbx"  # 48 81 c3 and four bytes
PROGRAM = f"lea data(%rip),%rbx; {ADD}; mov -0x1000(%rbx),%cl"


def rules_when_vex_sees(monkeypatch, instead):
    """`instead` turns the bytes of ADD, with any immediate, into those that VEX lifts."""
    lift = vex.pyvex.lift

    def misled(code, *args, **options):
        return lift(instead(code) if code.startswith(b"\x48\x81\xc3") else code, *args, **options)

    monkeypatch.setattr(vex.pyvex, "lift", misled)
    monkeypatch.setattr(effects, "FORMS", {})
    monkeypatch.setattr(stages, "_tables", {})
    return {finding.rule for finding in verify(elf.build(PROGRAM)).findings}


def test_an_honest_lifter_approves(monkeypatch):
    assert rules_when_vex_sees(monkeypatch, lambda code: code) == set()


@pytest.mark.parametrize(
    "instead",
    [
        pytest.param(lambda code: b"\x3e" + code, id="another-length"),
        pytest.param(lambda code: b"\x48\x81\xc0" + code[3:], id="another-register"),
        pytest.param(lambda code: b"\x49\x81\xc7" + code[3:], id="the-last-register"),
        pytest.param(lambda code: b"\x3e" * 5 + b"\xb4\x00" + code[7:], id="part-of-another"),
    ],
)
def test_a_disagreement_rejects(monkeypatch, instead):
    assert "lifter-disagrees" in rules_when_vex_sees(monkeypatch, instead)


@pytest.mark.parametrize(
    "instead",
    [
        pytest.param(lambda code: b"\x06" + code, id="cannot-lift"),
        pytest.param(lambda code: b"\x0f\x1f\x80" + code[3:], id="lifts-a-nop"),
        pytest.param(lambda code: b"\x48\x81\xf3" + code[3:], id="an-operation-with-no-model"),
        pytest.param(lambda code: b"\x48\x69\xdb" + code[3:], id="a-product"),
        pytest.param(
            lambda code: code[:3] + bytes([code[3] ^ 1]) + code[4:], id="no-one-formula-fits"
        ),
        pytest.param(
            lambda code: b"\x0f\x1f\x80" + code[3:] if code[3] & 0x80 else code,
            id="writes-for-some-immediates-only",
        ),
    ],
)
def test_a_write_that_vex_does_not_explain_is_unknown(monkeypatch, instead):
    assert rules_when_vex_sees(monkeypatch, instead) == {"unproven-access"}


NAMES = ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16))]
NAMES += ["operand", "unknown", ""]

# With d for the displacement and i for the immediate; None if the policy gives no value.
EFFECTS = {
    "mov %rax,%r15": "r15 = 64(rax)",
    "mov %r15d,%eax": "rax = 32(r15)",
    "mov $5,%rbx": "rbx = 64(i)",
    "mov $5,%ebx": "rbx = 32(i)",
    "movabs $5,%rbx": "rbx = 64(i)",
    "movzbl %cl,%ebx": "rbx = 8(rcx)",
    "movzbl %ch,%ebx": "rbx = 8(unknown)",
    "movzwq %cx,%rbx": "rbx = 16(rcx)",
    "movzbl (%rsp),%ebx": "rbx = 8(unknown)",
    "mov (%rsp),%ebx": "rbx = 32(unknown)",
    "mov (%rsp),%rbx": None,
    "mov %gs:8,%rbx": "rbx = 64(operand)",
    "addr32 mov %gs:8,%rax": "rax = 64(operand)",
    "mov %gs:8,%ebx": "rbx = 32(unknown)",
    "mov %fs:8,%rbx": None,
    "mov %gs:8(%eax),%rbx": None,
    "mov %gs:8(,%eax,2),%rbx": None,
    "add %gs:8,%rbx": "rbx = 64(rbx + operand*1)",
    "add $8,%rbx": "rbx = 64(rbx + i)",
    "sub $1000,%rbx": "rbx = 64(rbx + i*-1)",
    "add %rbx,%rbx": "rbx = 64(rbx*2)",
    "sub %rcx,%rbx": "rbx = 64(rbx + rcx*-1)",
    "sub %rbx,%rbx": "rbx = 64()",
    "inc %rbx": "rbx = 64(rbx + 1)",
    "dec %rbx": "rbx = 64(rbx + -1)",
    "inc %ebx": None,
    "and $15,%ebx": "rbx = 32(rbx) & i",
    "and $1000,%rbx": "rbx = 64(rbx) & i",
    "and %rcx,%rbx": None,
    "and %ecx,%ebx": None,
    "lea 1000(%rax),%rbx": "rbx = 64(rax + d)",
    "lea 8(%rax,%rcx,8),%rbx": "rbx = 64(rax + rcx*8 + d)",
    "lea (%rcx,%rax,2),%ebx": "rbx = 32(rcx + rax*2)",
    "lea (%rax,%rax,8),%rbx": "rbx = 64(rax*9)",
    "lea 8(%eax),%rbx": "rbx = 32(rax + d)",
    "lea 8,%rbx": "rbx = 64(d)",
    "lea 8(%rip),%rbx": "rbx = 64(operand)",
    "lea 8(%rip),%ebx": "rbx = 32(unknown)",
    "lea 8(%eip),%rbx": "rbx = 32(unknown)",
    "push %rax": "rsp = 64(rsp + -8)",
    "pushw $1": "rsp = 64(rsp + -2)",
    ".byte 0x66,0x48,0x6a,1": "rsp = 64(rsp + -8)",
    ".byte 0x66,0x40,0x6a,1": "rsp = 64(rsp + -2)",
    ".byte 0x66,0x49,0x6a,1": "rsp = 64(rsp + -8)",
    "pop %rax": "rsp = 64(rsp + 8)",
    "pop %rsp": None,
    "call .": "rsp = 64(rsp + -8)",
    "leave": "rsp = 64(rbp + 8)",
    "bsf %ecx,%ebx": None,
}


def formula(effect):
    if not NAMES[effect.register]:
        return None
    terms = [NAMES[effect.base], NAMES[effect.index] and f"{NAMES[effect.index]}*{effect.scale}"]
    terms += ["d" * effect.displacement_factor, ["", "i", "i*-1"][effect.immediate_factor]]
    total = " + ".join(str(term) for term in [*terms, effect.constant] if term)
    return f"{NAMES[effect.register]} = {effect.bits}({total}){' & i' * effect.masked}"


@pytest.mark.parametrize("stored", [False, True])
def test_what_vex_says_of_each_kind_of_instruction(monkeypatch, stored):
    if not stored:
        monkeypatch.setattr(effects, "FORMS", {})
    for text, code in zip(EFFECTS, elf.assemble_many([*EFFECTS], "gs", bare=True), strict=True):
        assert formula(effects.effect_of(_zydis.decode(code, 0))) == EFFECTS[text], text


def test_importing_the_lifter_leaves_the_temporary_directory_as_it_was():
    assert os.path.isdir(tempfile.gettempdir())


# No listed instruction leads VEX to these today; a later release of it may.
ALL = 2**64 - 1
RAX, RCX, LOW_RAX = (vex._Value({r: 1}, 0, mask) for r, mask in ((0, ALL), (1, ALL), (0, 255)))


@pytest.mark.parametrize(
    ("operation", "a", "b"),
    [
        ("Iop_And64", RAX, RCX),
        ("Iop_Shl64", RAX, RCX),
        ("Iop_Add64", LOW_RAX, RCX),
        ("Iop_Add64", RCX, LOW_RAX),
        ("Iop_Or64", RAX, RCX),
        ("Iop_Sub64", *[vex._Value({UNKNOWN: 1}, 0, ALL)] * 2),
    ],
)
def test_what_is_not_a_sum_is_not_taken_for_one(operation, a, b):
    assert vex._combine(operation, a, b) is None


def test_a_shift_scales_the_constant_too():
    shifted = vex._combine("Iop_Shl64", RAX._replace(constant=3), vex._Value({}, 2, ALL))
    assert shifted == ({0: 4}, 12, ALL)


@pytest.mark.parametrize("terms", [{0: 10}, {0: -2}, {0: 2, 1: 2}, {0: 1, 1: 1, 2: 1}, {5: 1}])
def test_a_sum_that_no_address_could_spell_is_unknown(terms):
    assert vex._sum(terms, [0, 1, 2])[:2] == (UNKNOWN, NONE)


def test_a_formula_must_name_the_same_registers_for_every_probe():
    assert vex._fit([(probe, RAX) for probe in vex._PROBES]) is not None
    assert vex._fit(list(zip(vex._PROBES, (RAX, RAX, RAX, RCX), strict=True))) is None


def test_an_operation_on_one_value_is_not_taken_for_a_move():
    instruction = _zydis.decode(elf.assemble("not %rbx", "gs", bare=True), 0)
    assert vex.lift(instruction, [3]) is None
