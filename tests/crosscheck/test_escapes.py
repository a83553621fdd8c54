"""What the cross-check finds with no help from the verifier, and what it leaves alone."""

import ast
import json
import random
from itertools import islice
from pathlib import Path

import pytest

from occlum_verify import crosscheck
from occlum_verify.crosscheck import Budget, second_opinion
from occlum_verify.verifier import verify
from tests.assurance.closed_loop.candidates import candidates
from tests.corpus import cases
from tests.crosscheck.campaign import alone
from tests.support import elf
from tests.support.toolchain import PROFILES, compile_c

PATIENT = Budget(seconds=600, deep_steps=40, query_seconds=600)
BOTH, SPLIT = ("gs", "mpx"), ("gs2",)
GS_COMPARE = "mov $0xe47be0f1,%r11d; add %gs:(%eax),%r11d"

# The profiles, the kind of escape, a program with a gap, what escapes there and what does not.
PAIRS = [
    (BOTH, "access", "{}; here: mov (%rcx),%rax", "nop", "confine rcx,ecx"),
    (BOTH, "access", "confine rcx,ecx; here: mov {}(%rcx),%rax", "4090", "4088"),
    (BOTH, "access", "confine rcx,ecx; here: mov %al,{}(%rcx)", "-4097", "-4096"),
    (BOTH, "access", "confine rcx,ecx; here: {} 4088(%rcx),%xmm0", "movups", "comisd"),
    (BOTH, "access", "confine rcx,ecx; here: sha1msg1 {}(%rcx),%xmm0", "4082", "4080"),
    (BOTH, "access", "confine rcx,ecx; {}; here: mov (%rcx),%al", "cpuid", "rdtsc"),
    (BOTH, "access", "movzbl %al,%eax; {}; here: mov (%rsp,%rax),%al", "mov %bl,%ah", "nop"),
    (BOTH, "access", "{}; here: bt %rax,(%rsp)", "nop", "and $63,%eax"),
    (BOTH, "access", "{}; here: rep stosb", "nop", "confine rdi,edi"),
    (BOTH, "access", "{}; here: maskmovdqu %xmm0,%xmm1", "nop", "confine rdi,edi"),
    (BOTH, "access", "{}; here: leave", "nop", "confine rbp,ebp"),
    (BOTH, "access", "here: pop {}(%rsp)", "4088", "3056"),
    (BOTH, "access", "here: mov %fs:{},%rax", "4090", "4088"),
    (BOTH, "access", "confine rax,eax; 1: add $999,%rax; {}; loop 1b; here: incb (%rax)", "",
     "incb (%rax)"),
    (BOTH, "stack", "sub ${},%rsp; here: jmp _start", "1", "0"),
    (BOTH, "stack", "mov %rax,%rsp; {}; cfi_guard rcx,ecx; here: jmp *%rcx", "nop",
     "confine rsp,esp"),
    (BOTH, "jump", "{}; here: call *%rax", "nop", "cfi_guard rax,eax"),
    (BOTH, "jump", "here: {}", "ret", "return"),
    (BOTH, "jump", "here: jmp {}", "data", "trap"),
    (BOTH, "jump", "cfi_guard rax,eax; {} here: jmp *%rax", "inc %rax;", ""),
    (BOTH, "system-call", "here: {}", "syscall", "cpuid"),
    (["gs"], "access", "here: mov %gs:({}),%al", "%rax", "%eax"),
    (["gs"], "access", "mov %eax,%eax; add %gs:{},%rax; here: incb (%rax)", "0x10008", "0x10000"),
    (["gs"], "jump", GS_COMPARE + "; {} trap; confine rax,eax; here: jmp *%rax", "je", "jne"),
    (["gs"], "jump", GS_COMPARE + "; jne trap; {}; here: jmp *%rax", "nop", "confine rax,eax"),
    (["mpx"], "access", "bndcl (%rax),%bnd0; bndcu (%rax),{}; here: incb (%rax)", "%bnd2", "%bnd0"),
    (["mpx"], "access", "bndcl %rax,%bnd0; bndcu {},%bnd0; here: incb (%rax)", "%rcx", "%rax"),
    (["mpx"], "access", "confine rax,eax; here: incb {}(%rax)", "%gs:", ""),
    (SPLIT, "access", "{}; here: mov (%rcx),%rax", "nop", "control rcx,ecx"),
    (SPLIT, "access", "{}; here: mov (%rcx),%rax", "nop", "confine rcx,ecx"),
    (SPLIT, "access", "here: mov {}(%rsp),%rax", "4096", "0"),
    (SPLIT, "access", "mov (%rsp),%rax; here: mov %rax,({})", "%rsp", "%r15"),
    (SPLIT, "access", "call 1f; ud2; 1: {}; here: push %rax", "nop", "mov %r15,%rsp"),
    (SPLIT, "access", "confine rbx,ebx; {}; here: incb (%rbx)", "call trap", "nop"),
    (SPLIT, "access", "cfi_guard rax,eax; call *%rax; here: incb ({})", "%rax", "%r15"),
    (SPLIT, "stack", "{}; here: ret", "mov %r15,%rsp", "nop"),
    (SPLIT, "stack", "{}; here: ret", "add $8,%rsp", "lea 8(%r15),%r15; mov -8(%r15),%al"),
    (SPLIT, "stack", "{}; mov %rdi,%r15; here: ret", "nop", "confine rdi,edi"),
    (SPLIT, "stack", "here: ret {}", "$8", ""),
    (SPLIT, "stack", "and ${},%eax; add %gs:0x10008,%rax; mov %rax,%rsp; here: ret", "-4", "-8"),
    (SPLIT, "stack", "and $-8,%eax; add %gs:{},%rax; mov %rax,%rsp; here: call trap", "0x10000",
     "0x10008"),
    (SPLIT, "stack", "mov %rsp,%rbx; mov %r15,%rsp; {}; here: jmp _start", "nop", "mov %rbx,%rsp"),
    (SPLIT, "stack", "sub ${},%r15; here: jmp 1f; cfi_label; call trap; 1: nop", "1", "0"),
    (["vault"], "access", "{}; add %gs:0x10010,%rax; here: mov (%rax),%cl", "nop", "mov %eax,%eax"),
    (["vault"], "access", "vault rax,eax; mov %rcx,(%rax); here: {}", "incb (%rax)", "nop"),
    (["vault"], "access", "vault rax,eax; here: {} (%rax),%rcx", "add", "mov"),
    (SPLIT, "jump", "{}; here: call *%rax", "nop", "cfi_guard rax,eax"),
    (SPLIT, "system-call", "addr32 call trap; here: {}", "syscall", "ret"),
]  # fmt: skip


@pytest.mark.parametrize(
    ("profile", "kind", "template", "bad", "good"),
    [(profile, *rest) for profiles, *rest in PAIRS for profile in profiles],
)
def test_an_escape_is_found_and_its_twin_has_none(profile, kind, template, bad, good):
    [built] = elf.assemble_with_symbols([template.format(bad)], profile)
    opinion = alone(elf.wrap(built.code, profile), profile, PATIENT)
    here = built.symbols["here"]
    assert (kind, here) in [(each.kind, each.path[-1].address) for each in opinion.escapes]
    assert not opinion.report.approved
    assert {finding.rule for finding in opinion.report.findings} == {"cross-check"}

    twin = elf.build(template.format(good), profile)
    opinion = second_opinion(twin, verify(twin), PATIENT)
    assert opinion.report.approved, opinion.report.findings
    assert (opinion.coverage.undecided, opinion.coverage.unmodelled) == (0, 0)


@pytest.mark.parametrize("profile", BOTH)
def test_the_values_given_for_a_rejected_file_lead_to_the_escape(profile):
    source = "lea 7(%rbx,%rbx,2),%rdx; cmp $1000,%rdx; jne trap; mov 8(%rsp),%rcx"
    file = elf.build(source + "; movb $0,24(%rcx,%rsi,4)", profile)
    report = verify(file)
    opinion = second_opinion(file, report, PATIENT)
    [escape] = opinion.escapes
    [(_, verb, rcx)] = escape.inputs
    first, last = escape.region

    assert (escape.registers["rbx"], verb) == (331, "loads")
    assert "rdi" not in escape.registers
    assert escape.reached == (24 + rcx + 4 * escape.registers["rsi"]) % 2**64
    assert not first - 4096 <= escape.reached <= last + 4096
    assert opinion.report.findings[:-1] == report.findings
    assert "%rbx=0x14b" in opinion.report.findings[-1].message
    [plain] = json.loads(json.dumps(opinion.fields))["cross_check"]["escapes"]
    assert int(plain["reached"], 16) == escape.reached


def test_a_return_site_is_a_start_of_its_own():
    file = elf.build("call 1f; movb $0,(%rbx); ret; 1: confine rbx,ebx; ret; call 1b", "gs2")
    opinion = second_opinion(file, verify(file), PATIENT)
    [escape] = opinion.escapes
    assert escape.message.startswith("from the return site at 0x100d with %rbx=")
    assert (opinion.coverage.labels, opinion.coverage.labels_exhausted) == (2, 2)


def test_a_return_past_the_end_of_the_code_is_an_escape():
    code = elf.LABEL + elf.assemble("jmp 2f; 1: ret; 2: call 1b", "gs2", bare=True)
    [escape] = alone(elf.wrap(code, "gs2"), "gs2", PATIENT).escapes
    assert (escape.kind, escape.reached - escape.bias) == ("jump", elf.CODE + len(code))
    assert alone(elf.wrap(code + elf.UD2, "gs2"), "gs2", PATIENT).escapes == ()


def test_a_path_that_cannot_be_taken_is_no_escape_and_no_approval():
    file = elf.build("cmp $5,%rax; jne trap; cmp $6,%rax; jne trap; mov (%rcx),%al")
    report = verify(file)
    opinion = second_opinion(file, report, PATIENT)
    assert opinion.escapes == ()
    assert opinion.report == report
    assert not report.approved


def test_coverage_counts_what_was_run():
    loop = "confine rcx,ecx; 1: incb (%rcx); inc %rcx; dec %rax; jnz 1b; ud2"
    file = elf.build(f"{loop}; .fill 100,1,0xcc; cfi_label; nop")
    coverage = second_opinion(file, verify(file), PATIENT).coverage
    assert (coverage.labels, coverage.labels_started, coverage.labels_exhausted) == (2, 2, 1)
    assert coverage.code_bytes - coverage.bytes_executed == 100
    assert coverage.instructions == 11
    assert not coverage.out_of_time


def test_a_spent_budget_is_reported_and_vetoes_nothing():
    file = elf.build("nop")
    opinion = second_opinion(file, verify(file), Budget(seconds=-1))
    assert opinion.report.approved
    assert "started from 0 of 1 labels" in opinion.note
    assert "stopped at the budget" in opinion.note


def test_a_label_before_a_finding_goes_first():
    file = elf.build("nop; ud2; cfi_label; nop; ud2; cfi_label; incb (%rax); ud2; cfi_label")
    coverage = second_opinion(file, verify(file), Budget(seconds=600, escapes=1)).coverage
    assert (coverage.labels_started, coverage.labels) == (1, 4)


def test_a_file_that_cannot_be_loaded_is_not_run():
    report = verify(b"#!/bin/sh\n")
    opinion = second_opinion(b"#!/bin/sh\n", report)
    assert (opinion.report, opinion.coverage) == (report, None)
    assert "not run" in opinion.note


def test_approved_programs_of_the_corpus_are_not_vetoed():
    rng = random.Random(1)
    for family in rng.sample(cases.families(), 60):
        program = rng.choice([each for each in cases.programs(family) if each.rule is None])
        assert alone(program.file, program.profile).escapes == (), program.name


def test_generated_programs_are_not_vetoed():
    approved = (each for each in candidates(1) if each.starts)
    for candidate in islice(approved, 0, 300, 5):
        assert alone(candidate.file, candidate.profile).escapes == (), candidate.code.hex()


@pytest.mark.parametrize("profile", PROFILES)
def test_a_compiled_program_is_not_vetoed(profile, tmp_path):
    source = "int main(int n, char **v) { int s = 0; while (n--) s += v[n][0]; return s; }"
    file = compile_c(source, tmp_path, profile).read_bytes()
    opinion = second_opinion(file, verify(file), Budget(seconds=600, visits=1, deep_steps=0))
    coverage = opinion.coverage
    assert opinion.report.approved, opinion.report.findings
    assert coverage.labels_started == coverage.labels
    assert coverage.bytes_executed > coverage.code_bytes / 2


def test_it_imports_nothing_of_the_verifier_but_the_report():
    imported = set()
    for file in Path(crosscheck.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0
                imported.add(node.module)
            elif isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
    ours = {name for name in imported if name.startswith("occlum_verify")}
    assert {name for name in ours if not name.startswith(crosscheck.__name__)} == {
        "occlum_verify.verifier.report"
    }
