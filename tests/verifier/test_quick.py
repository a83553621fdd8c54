"""The quick analysis of policy 2: when it is enough, and what it may skip."""

import pytest

from occlum_verify.disasm import _zydis
from occlum_verify.rangeanalysis import effects, fixpoint
from occlum_verify.verifier import stages
from tests.support import elf


def outcome_of(snippet, profile="gs2"):
    return stages.check(elf.build(snippet, profile))


@pytest.mark.parametrize(
    "snippet",
    [
        "lea -24(%r15),%r15; jz 1f; nop; 1: mov %rbx,(%r15); call f; ret; f: ret",
        "mov %eax,%ecx; nop; confine rdi,edi; nop; rep stosb; ret",
        "jz 1f; 1: nop; confine rbx,ebx; jz trap; nop; mov (%rbx),%al",
        "mov $8,%ecx; confine rbx,ebx; nop; mov (%rbx,%rcx,8),%al",
        "mov $8,%ecx; nop; mov (%r15,%rcx,8),%al",
        "and $31,%eax; nop; bt %eax,%gs:(%ecx)",
        "control rax,eax; nop; mov %rax,%rsp; ret",
        "confine rbp,ebp; nop; lea 8(%rbp),%r15; ret",
        "mov (%r15),%al; mov $8,%ecx; nop; lea (%r15,%rcx,2),%r15; ret",
        "mov $8,%r14d; nop; mov (%r15,%r14,8),%al",
        "and $31,%ebx; nop; bt %ebx,%gs:(%ecx)",
        "control rbx,ebx; nop; mov %rbx,%rsp; ret",
        "confine r14,r14d; nop; lea 8(%r14),%r15; ret",
        "mov (%r15),%al; mov $8,%ebx; nop; lea (%r15,%rbx,2),%r15; ret",
        "cfi_guard rax,eax; call *%rax; mov data(%rip),%eax; ret",
    ],
)
def test_it_proves_what_needs_only_the_stack_pointers_or_one_block(snippet):
    outcome = outcome_of(snippet)
    assert (outcome.faults, outcome.analysis.quick) == ((), True)


def test_the_full_analysis_proves_what_it_cannot():
    outcome = outcome_of("confine rbx,ebx; jz 1f; 1: mov (%rbx),%al")
    assert (outcome.faults, outcome.analysis.quick) == ((), False)


@pytest.mark.parametrize(("snippet", "profile"), [("nop", "gs"), ("syscall", "gs2")])
def test_it_is_not_tried_under_policy_1_or_on_a_rejected_file(snippet, profile):
    assert not outcome_of(snippet, profile).analysis.quick


def test_a_skipped_instruction_still_ends_what_was_known():
    snippet = "confine rbx,ebx; mov (%rbx),%al; jz 1f; 1: {}; nop; jz 2f; 2: mov (%rbx),%al"
    assert outcome_of(snippet.format("nop")).faults == ()
    faults = outcome_of(snippet.format("not %rbx")).faults
    assert [fault.rule for fault in faults] == ["unproven-access"]


def test_skipped_bytes_count_as_steps():
    def steps(count):
        return outcome_of(f"mov (%r15),%al; .fill {count},1,0x90").analysis.steps

    assert (
        steps(100) == 8 + 100 + 2 * 3
    )  # with the label, and two instructions that carry two facts


def test_a_function_runs_once_however_its_callers_differ():
    def steps(count):
        calls = "mov (%r15),%al; call f; mov 64(%r15),%al; call f; call f; ret"
        return outcome_of(f"jmp 1f; f: .fill {count},1,0x90; ret; 1: {calls}").analysis.steps

    assert steps(110) - steps(10) == 100


def test_the_lifter_is_asked_about_skipped_instructions_too(monkeypatch):
    monkeypatch.setattr(stages, "_tables", {})
    form, _ = effects.form_of(_zydis.decode(elf.assemble("mov %ecx,%eax", "gs2", bare=True), 0))
    monkeypatch.setitem(effects.FORMS, form, "disagrees")
    assert outcome_of("xor %ecx,%eax; nop").faults == ()
    assert [fault.rule for fault in outcome_of("mov %ecx,%eax; nop").faults] == ["lifter-disagrees"]
    assert outcome_of("xor %ecx,%eax; nop").analysis.quick  # whatever was verified before


def test_each_analysis_has_the_whole_budget(monkeypatch):
    snippet = "confine rbx,ebx; jz 1f; 1: .fill 500,1,0x90; mov (%rbx),%al"
    monkeypatch.setattr(fixpoint, "STEPS_PER_BYTE", 0)
    needed = outcome_of(snippet).analysis.steps
    monkeypatch.setattr(fixpoint, "FREE_STEPS", needed)
    assert outcome_of(snippet).faults == ()
    monkeypatch.setattr(fixpoint, "FREE_STEPS", needed - 1)
    assert [fault.rule for fault in outcome_of(snippet).faults] == ["analysis-budget"]
