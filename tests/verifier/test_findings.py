"""What `verify` takes and what it reports, beyond the verdict."""

import sys
from types import SimpleNamespace

import pytest

from occlum_verify.verifier import Report, verify
from tests.support import elf

GOOD = elf.wrap(elf.LABEL + elf.UD2, "gs")


def found(report):
    return [(finding.rule, finding.address) for finding in report.findings]


def check(snippet, profile="gs", **header):
    """The findings, each with the name of the label at its address."""
    (built,) = elf.assemble_with_symbols([snippet], profile)
    names = {address: name for name, address in built.symbols.items() if name != "trap"}
    report = verify(elf.wrap(built.code, profile, **header))
    return [(rule, names.get(address, address)) for rule, address in found(report)]


@pytest.mark.parametrize("profile", elf.PROFILES)
def test_independent_findings_all_appear_by_stage_and_then_address(profile):
    snippet = """
        a: mov (%rax),%cl; b: mov (%rbx),%cl; c: jmp *%rax
        cfi_label; d: syscall; e: mov 0,%cl; f: ret
        cfi_label; g: wrpkru; h: jz data; i: .byte 6
        cfi_label; j: inc %rsp; cfi_label
    """
    assert check(snippet, profile, e_entry=1) == [
        ("entry-not-label", 1),
        ("leaves-code", "h"),
        ("undecodable", "i"),
        ("forbidden-instruction", "d"),
        ("forbidden-instruction", "g"),
        ("unguarded-transfer", "c"),
        ("return-instruction", "f"),
        ("unproven-access", "a"),
        ("unproven-access", "b"),
        ("absolute-address", "e"),
        ("stack-pointer", "j"),
    ]


@pytest.mark.parametrize(
    ("snippet", "rule"),
    [
        ("here: mov (%rax),%cl; mov 8(%rax),%cl", "unproven-access"),
        (
            "mov $0,%ecx; here: mov (%rax,%rcx),%dl; mov (%rsp),%rax; inc %rcx; jnz here",
            "unproven-access",
        ),
        ("here: popf; cfi_label", "forbidden-instruction"),
        ("confine rbx,ebx; here: mov 0,%ecx; mov (%rbx),%cl", "absolute-address"),
        ("here: ret; .byte 6", "return-instruction"),
        ("here: hlt; .byte 6", "forbidden-instruction"),
        ("here: jmp *(%rax); .byte 6", "memory-indirect-transfer"),
        ("here: .byte 6; syscall", "undecodable"),
        ("here: jz 1f+1; 1: mov $0x050f050f,%eax", "overlap"),
        ("here: mov $0x1b841f0f,%eax; .long 0", "overlap"),
        ("inc %rsp; here: jmp data", "leaves-code"),
    ],
)
def test_one_mistake_is_one_finding(snippet, rule):
    assert check(snippet) == [(rule, "here")]


def test_running_off_the_end_is_blamed_on_the_last_instruction():
    assert found(verify(elf.wrap(elf.LABEL + b"\x90\x90"))) == [("leaves-code", elf.CODE + 9)]
    assert found(verify(elf.wrap(elf.LABEL))) == [("leaves-code", elf.CODE)]


@pytest.mark.parametrize(
    ("snippet", "words"),
    [
        ("mov $0x1b841f0f,%eax; .long 0", "label at 0x1009"),
        ("jmp 2f; 1: .byte 0xb0; 2: nop; jz 1b", "instruction at 0x100b"),
        ("jz 1f+1; 1: mov $0,%eax", "0x100b is reached"),
    ],
)
def test_an_overlap_names_the_other_address(snippet, words):
    assert words in verify(elf.build(snippet)).findings[0].message


@pytest.mark.parametrize(("count", "omitted"), [(1000, 0), (1001, 1), (1003, 3)])
def test_findings_past_1000_of_a_rule_are_counted_and_hide_no_other_rule(count, omitted):
    report = verify(elf.wrap(elf.LABEL + b"\x0f\x05" * count + b"\xc3"))
    rules = [finding.rule for finding in report.findings]
    assert rules == ["forbidden-instruction"] * 1000 + ["return-instruction"]
    assert report.omitted == omitted


def test_a_file_refused_at_stage_0_has_no_profile_and_omits_nothing():
    report = verify(b"")
    assert (found(report), report.profile, report.omitted) == ([("not-elf", None)], None, 0)


@pytest.mark.parametrize("profile", elf.PROFILES)
@pytest.mark.parametrize("required", elf.PROFILES)
def test_a_required_profile(profile, required):
    report = verify(elf.wrap(elf.LABEL + elf.UD2, profile), require_profile=required)
    assert found(report) == ([] if profile == required else [("profile-mismatch", None)])
    assert report.profile == profile


def test_an_unknown_required_profile_is_the_callers_error():
    with pytest.raises(ValueError, match="unknown profile"):
        verify(GOOD, require_profile="GS")


@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_any_buffer_will_do(kind):
    assert verify(kind(GOOD)).approved


@pytest.mark.parametrize("wrong", ["a.elf", 64, None])
def test_what_is_not_a_buffer_is_the_callers_error(wrong):
    with pytest.raises(TypeError):
        verify(wrong)


def test_only_a_report_with_a_profile_and_nothing_against_it_approves():
    (finding,) = verify(b"").findings
    good = Report(profile="gs", findings=())
    assert (good.approved, bool(good), good.verdict) == (True, True, "approved")
    for bad in (
        Report(profile=None, findings=()),
        Report(profile="gs", findings=(finding,)),
        Report(profile="gs", findings=(), omitted=1),
    ):
        assert (bad.approved, bool(bad), bad.verdict) == (False, False, "rejected")


def explain_with(monkeypatch, describe):
    module = SimpleNamespace(describe=describe)
    monkeypatch.setitem(sys.modules, "occlum_verify.explain", module)


@pytest.mark.parametrize("describe", [lambda *_: (), lambda *_: 1 / 0, lambda *_: None])
def test_a_broken_explanation_cannot_drop_a_finding(monkeypatch, describe):
    explain_with(monkeypatch, describe)
    report = verify(elf.wrap(elf.LABEL + b"\xc3"))
    assert found(report) == [("return-instruction", elf.CODE + 8)]


def test_an_explanation_that_keeps_every_finding_is_used(monkeypatch):
    described = (SimpleNamespace(rule="return-instruction", address=elf.CODE + 8),)
    explain_with(monkeypatch, lambda *_: described)
    assert verify(elf.wrap(elf.LABEL + b"\xc3")).findings == described
