"""Zydis fences VEX: whatever the lifter gets wrong or cannot say, it earns no approval."""

import pytest

from occlum_verify.rangeanalysis import effects, vex
from occlum_verify.verifier import _stages, verify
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
    monkeypatch.setattr(_stages, "_tables", {})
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
