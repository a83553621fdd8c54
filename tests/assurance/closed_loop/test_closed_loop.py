"""A short run of the closed loop, and proof that its harness sees each kind of escape."""

import iced_x86
import pytest

from tests.assurance.closed_loop import campaign, harness, planted
from tests.assurance.closed_loop.candidates import Candidate, judge
from tests.assurance.proofs import source
from tests.support import elf

BOTH, ALL, SPLIT = ("gs", "mpx"), harness.PROFILES, ("gs2",)
QUICK_FAULTS = ("guard-one-byte-longer", "stack-unchecked-at-labels", "syscall-allowed")
QUICK_FAULTS += ("control-load-teaches-near", "return-site-not-walked", "vault-move-teaches-near")
# Sets bit 0 of the control area, which neither an operand nor the MMU shows.
FAR_BIT = "mov %gs:0x10000,%rcx; mov %gs:0x10008,%rax; sub %rcx,%rax; shl $3,%rax"
VAULT, VAULT_BIT = ("vault",), FAR_BIT.replace("0x10008", "0x10010")

# The profiles, the kind of escape, a program with a gap, what escapes there and what does not.
PAIRS = [
    (ALL, "access", "{}; mov (%rcx),%al", "nop", "confine rcx,ecx"),
    (BOTH, "access", "confine rcx,ecx; mov %al,{}(%rcx)", "-4097", "-4096"),
    (BOTH, "access", "confine rcx,ecx; mov {}(%rcx),%rax", "4090", "4088"),
    (BOTH, "access", "{}; bt %rax,(%rsp)", "mov $1<<40,%rax", "and $63,%eax"),  # MMU only
    (BOTH, "access", "mov %fs:{},%al", "4097", "4095"),
    (BOTH, "stack", "sub ${},%rsp; cfi_label", "1", "0"),
    (ALL, "jump", "{}; jmp *%rax", "nop", "cfi_guard rax,eax"),
    (BOTH, "jump", "{}; jmp *%rax", "mov $1<<63,%rax", "cfi_guard rax,eax"),
    (BOTH, "jump", "cfi_guard rax,eax; {} jmp *%rax", "add $8,%rax;", ""),
    (BOTH, "unseen instruction", "jmp 1f+{}; 1: mov $0x90909090,%eax", "1", "0"),
    (ALL, "system call", "mov $39,%eax; {}", "syscall", "nop"),
    (BOTH, "system call", "mov $1,%eax; mov $1,%edi; mov $0,%edx; {}", "syscall", "nop"),
    (BOTH, "segment base", "mov $4096,%eax; {}; nop", "wrgsbase %rax", "nop"),
    (["mpx"], "access", "bndcl (%rax),%bnd0; bndcu ({}),%bnd0; incb (%rax)", "%rcx", "%rax"),
    (["mpx"], "access", "mov {}(%rip),%al", "_start", "data"),
    (SPLIT, "access", "mov {}", "%rax,(%rsp)", "(%rsp),%rax"),
    (SPLIT, "access", "{}; push %rax", "nop", "mov %r15,%rsp"),
    (SPLIT, "access", "mov {}(%rsp),%rax", "4096", "0"),
    (SPLIT, "control area", FAR_BIT + "; {}; btc %rax,(%rcx)", "nop", "and $63,%eax"),
    (SPLIT, "control area", "{}; call trap", "sub $4,%rsp", "nop"),
    (SPLIT, "return", "lea trap(%rip),%rax; mov %rax,(%r15); {}; ret", "mov %r15,%rsp", "nop"),
    (SPLIT, "return", "call 1f; ud2; 1: {}; ret", "inc %rsp", "nop"),
    (SPLIT, "stack", "sub ${},%r15; cfi_label", "1", "0"),
    (SPLIT, "stack", "{}; cfi_label", "mov %r15,%rsp", "control rax,eax; mov %rax,%rsp"),
    (SPLIT, "stack", "call 1f; ud2; 1: {}; ret", "xor %r15d,%r15d", "nop"),
    (SPLIT, "stack", "{}; jmp 1f; cfi_label; call trap; 1: nop", "inc %rsp", "nop"),
    (VAULT, "access", "vault rax,eax; {} (%rax),%rcx", "add", "mov"),
    (VAULT, "access", "vault rax,eax; {} mov %rcx,(%rax)", "nop;", ""),
    (VAULT, "access", "xor %eax,%eax; vault rax,eax; mov {}(%rax),%cl", "-1", ""),
    (VAULT, "access", "xor %eax,%eax; vault rax,eax; mov %rcx,(%rax); {}", "incb (%rax)", "nop"),
    (VAULT, "vault", VAULT_BIT + "; {}; btc %rax,(%rcx)", "nop", "and $63,%eax"),
]  # fmt: skip


@pytest.fixture(scope="module")
def executable(tmp_path_factory):
    return harness.build(tmp_path_factory.mktemp("harness"))


def waved_through(profile, text):
    """As a verifier that checks nothing would pass it on."""
    code = elf.assemble(text, profile)
    return Candidate(profile, code, "given", [each.ip for each in iced_x86.Decoder(64, code)])


def test_the_harness_sees_each_escape_and_not_its_twin(executable):
    with harness.Harness(executable, runs=64) as machine:
        for profiles, kind, template, bad, good in PAIRS:
            for profile in profiles:
                twin, _ = judge(profile, elf.assemble(template.format(good), profile))
                assert twin.starts, f"must be approved: {template}"
                programs = [waved_through(profile, template.format(bad)), twin]
                escapes = [verdict.escape for _, verdict in machine.run(programs)]
                assert escapes == [kind, None], (profile, template)


def test_a_return_reaches_the_site_of_a_call_that_never_ran(executable):
    code = elf.assemble("call 1f; ud2; 1: ret; call 1b", "gs2")
    starts = [each.ip for each in iced_x86.Decoder(64, code)]
    programs = [Candidate("gs2", code, "given", some) for some in (starts, starts[:-1])]
    with harness.Harness(executable, runs=64) as machine:
        (_, whole), (_, cut) = machine.run(programs)
    assert whole.escape is None and whole.returns > whole.swaps > 0
    assert (cut.escape, cut.reached % 4096) == ("unseen instruction", starts[-1])


def test_nothing_that_is_approved_escapes(executable):
    tally = campaign.run(executable, 5000, seed=1)
    assert [f"{each.profile} {each.code.hex()}: {how}" for each, how in tally.escapes] == []
    assert len(tally.distinct) == 5000
    assert len(tally.approved) == 16, "some of each origin must be approved, in each profile"
    assert 0.3 < tally.approved.total() / 5000 < 0.7
    assert tally.steps > 5 * tally.runs, "runs must get past their first few instructions"
    assert tally.returns > tally.swaps > 100
    assert tally.quick > 100 and tally.doubted == []


def test_every_planted_fault_fits_the_source():
    for name, (module, old, new) in planted.FAULTS.items():
        assert source.Sources((module, old, new))[module], name


@pytest.mark.parametrize(
    "name",
    [
        name if name in QUICK_FAULTS else pytest.param(name, marks=pytest.mark.slow)
        for name in planted.EXPECTED
    ],
)
def test_a_fault_planted_in_the_verifier_is_caught(name, executable):
    _, escape = planted.hunt(name, executable, 5_000 if name in QUICK_FAULTS else 100_000)
    assert escape is not None
