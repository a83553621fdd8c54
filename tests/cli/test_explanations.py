"""What a finding says beyond its rule: source, path, hint and cause."""

import re
import subprocess
from pathlib import Path

import pytest

from occlum_verify.explain import _dwarf as dwarf
from occlum_verify.explain import _findings as findings
from occlum_verify.explain._sections import Sections
from occlum_verify.verifier import verify
from tests.cli import programs, tools
from tests.support import elf

# Assembly, what is known, and each step of the path as (instruction, part of its note).
LOSSES = {
    "label": (
        "confine rcx,ecx; cfi_label; mov (%rcx),%rax",
        "%rcx may be any address",
        [("add", "%rcx is in the region"), ("cfi_label", "forgets %rcx"), ("mov", "the fault")],
    ),
    "call": (
        "confine rbx,ebx; call f; cfi_label; mov (%rbx),%rax; ud2; f: return",
        "%rbx may be any address",
        [("add", "in the region"), ("cfi_label", "the call returns"), ("mov", "the fault")],
    ),
    "load-and-copy": (
        "mov data(%rip),%rdx; nop; lea 8(%rdx),%rcx; nop; mov %eax,(%rcx)",
        "%rcx may be any address",
        [("mov", "loads %rdx from memory"), ("lea", "%rcx comes from %rdx"), ("mov", "the fault")],
    ),
    "unmodelled-write": (
        "confine rcx,ecx; xor %rdx,%rcx; mov (%rcx),%rax",
        "%rcx may be any address",
        [("xor", "cannot bound"), ("mov", "the fault")],
    ),
    "number": (
        "mov %edi,%ecx; mov (%rcx),%rax",
        "%rcx is a number in [0, 4294967295], not an address",
        [("mov", "a number"), ("mov", "the fault")],
    ),
    "skipped-check": (
        "pop %rcx; jz 1f; confine rcx,ecx; 1: mov (%rcx),%rax",
        "%rcx may be any address",
        [("pop", "loads %rcx"), ("jz", "another path proves %rcx"), ("mov", "the fault")],
    ),
    "stride": (
        "confine rdi,edi; 1: mov %rax,(%rdi); add $8200,%rdi; jnz 1b",
        "near(0, 16384)",
        [("add", "moves %rdi too far"), ("jnz", ""), ("mov", "the fault")],
    ),
    "unchecked-loop": (
        "confine rdi,edi; 1: add $8,%rdi; jnz 1b; mov (%rdi),%eax",
        "%rdi may be any address",
        [("add", "every round of a loop"), ("mov", "the fault")],
    ),
    "displacement": (
        "confine rcx,ecx; mov 8192(%rcx),%rdx",
        "%rcx is in the region, so %rcx + 8192 may lie 8,192 bytes above",
        [("add", "%rcx is in the region"), ("mov", "the fault")],
    ),
    "index": (
        "confine rbx,ebx; movzwl %di,%eax; mov (%rbx,%rax,4),%ecx",
        "%rbx is in the region, but the index %rax is a number in [0, 65535]",
        [("movzx", "a number in [0, 65535]"), ("mov", "the fault")],
    ),
    "widening": (
        "confine rcx,ecx; add $2100,%rcx; jmp 1f; 1: mov (%rcx),%rax",
        "near(2048, 4096)",
        [("mov", "rounded outward")],
    ),
    "stack": (
        "sub $2048,%rsp; nop; cfi_label",
        "%rsp may lie 3,072 bytes below the region",
        [("sub", "moves %rsp too far"), ("nop", "the fault")],
    ),
    "bit-offset": (
        "and $127,%ecx; bts %rcx,data(%rip)",
        "%rcx is a number in [0, 127]",
        [("and", "a number in [0, 127]"), ("bts", "the fault")],
    ),
}
POLICY_2_LOSSES = {
    "return-site": (
        "confine rbx,ebx; call f; mov (%rbx),%al; f: ret",
        "%rbx may be any address",
        [("add", "in the region"), ("mov", "this return site, which forgets %rbx")],
    ),
    "data-stack": (
        "add $8,%r15; ret",
        "%r15 may lie",
        [("add", "moves %r15 too far"), ("ret", "the fault")],
    ),
    "arithmetic-on-control": (
        "mov %rsp,%rax; add $8,%rax; mov %rax,%rsp; ret",
        "%rsp may be any address",
        [("add", "only the guard"), ("mov", "%rsp comes from %rax"), ("ret", "the fault")],
    ),
    "wrong-stack": (
        "mov %r15,%rsp; ret",
        "%rsp points to data",
        [("mov", "not into the control area"), ("ret", "the fault")],
    ),
    "push-on-control": ("push %rax", "%rsp points into the control area", []),
}


@pytest.mark.parametrize("case", LOSSES | POLICY_2_LOSSES)
def test_the_path_leads_back_to_where_the_proof_was_lost(case):
    snippet, known, path = (LOSSES | POLICY_2_LOSSES)[case]
    [finding] = verify(elf.build(snippet, "gs" if case in LOSSES else "gs2")).findings
    assert known in finding.known and finding.needed and finding.hint
    assert len(finding.trace) == len(path)
    assert not path or finding.trace[-1].address == finding.address
    for step, (mnemonic, note) in zip(finding.trace, path, strict=True):
        assert step.instruction.startswith(mnemonic) and note in step.note


@pytest.mark.parametrize(
    ("profile", "before", "operand", "after"),
    [
        ("gs", "mov %eax,", "-8(%rcx,%r9,4)", ""),
        ("gs", "mov %eax,", "(%r9,%r9,2)", ""),
        ("gs", "mov %eax,", "(%rsp,%rax)", ""),
        ("gs", "stosb", "", ""),
        ("mpx", "mov ", "8(%rcx,%rdx,8)", ",%eax"),
        ("mpx", "lodsb", "", ""),
    ],
)
def test_following_the_hint_gets_the_program_approved(profile, before, operand, after):
    [finding] = verify(elf.build(before + operand + after, profile)).findings
    fix = re.search("`(.*)`", finding.hint)[1]
    fixed = before + fix + after if fix.startswith("%gs:") else f"{fix}; {before}{operand}{after}"
    assert verify(elf.build(fixed, profile)).approved


def test_stage_1_shows_the_path_from_a_label():
    snippet = "ud2; cfi_label; nop; jz 1f; ud2; 2: .byte 0x06; 1: nop; jmp 2b"
    [finding] = verify(elf.build(snippet)).findings
    assert finding.rule == "undecodable"
    steps = [step.instruction.split()[0] for step in finding.trace]
    assert steps == ["cfi_label", "jz", "jmp", ".byte"]
    assert finding.trace[0].address == elf.CODE + 10


def test_a_long_path_is_abridged():
    [finding] = verify(elf.build("pop %rcx; .rept 99; jmp .+3; nop; .endr; incb (%rcx)")).findings
    assert len(finding.trace) == 12 and finding.trace[0].instruction == "pop %rcx"
    assert any("not shown" in step.note for step in finding.trace)


def test_indirect_and_relative_operands_are_shown_as_such():
    report = verify(elf.build("jz 1f; jmp *%rax; 1: jmp *data(%rip)"))
    assert [each.instruction for each in report.findings] == [
        "jmp *%rax",
        "jmp *0x1efee(%rip)  # 0x20000",
    ]


def test_accesses_that_lost_their_proof_in_one_place_are_one_problem(cli):
    snippet = "pop %rcx; jz 1f; incb (%rcx); ud2; 1: decb (%rcx); pop %rdx; incb (%rdx)"
    Path("a.elf").write_bytes(elf.build(snippet))
    out = cli("a.elf").out
    assert "2 instructions depend on %rcx" in out and "2 problems, 3 findings" in out
    assert out.count("error[") == 2 and cli("a.elf", "--all").out.count("error[") == 3


def test_a_flood_of_one_rule_is_one_problem(cli):
    Path("a.elf").write_bytes(elf.build(".rept 1500; syscall; .endr"))
    out = cli("a.elf").out
    assert "1 problem, 1,000 findings, and 500 more findings not listed" in out
    assert len(out.splitlines()) < 25


@pytest.mark.parametrize(
    ("cflags", "source", "name"),
    [
        (["-g"], programs.LEGACY_C, "legacy.c"),
        ([], programs.LEGACY_C, "legacy.c"),
        ([], programs.LEGACY_C.replace("static ", ""), "the object that holds twice and sum"),
    ],
    ids=["dwarf", "file-symbol", "functions"],
)
def test_an_uninstrumented_object_is_one_problem_by_name(here, cflags, source, name):
    path = programs.link(here, f"syscall; {programs.CALLS_LEGACY}", c=source, cflags=cflags)
    own, *foreign = verify(path.read_bytes()).findings
    assert own.cause is None and len(foreign) >= 4
    assert {each.cause for each in foreign} == {f"{name} was not compiled by occlum-cc"}


def test_occlum_cc_lets_an_object_without_dwarf_be_named(here):
    Path("legacy.c").write_text("int peek(int *p) { return *p; }\n")
    Path("main.c").write_text("int peek(int *);\nint main(int n, char **v) { return peek(&n); }\n")
    build = tools.run("sh", "-ec", "gcc -O1 -c legacy.c; occlum-cc main.c legacy.o -o app.elf")
    assert build.returncode == 0, build.stderr
    causes = {each.cause for each in verify(Path("app.elf").read_bytes()).findings}
    assert causes == {"legacy.o was not compiled by occlum-cc"}


def test_a_mistake_in_instrumented_code_is_not_blamed_on_the_compiler(here):
    body = "call f; cfi_label; ud2; .type f,@function; f: incb (%rdi); return; .size f, .-f"
    [finding] = verify(programs.link(here, body).read_bytes()).findings
    assert (finding.symbol, finding.symbol_offset, finding.cause) == ("f", 0, None)


def test_nor_is_one_in_an_object_that_was_sandboxed_by_hand(here):
    Path("a.s").write_text(
        elf.MACROS["gs"] + ".globl _start\n_start: cfi_label; incb (%rdi); ud2\n"
    )
    build = tools.run("sh", "-ec", "as a.s -o a.o; occlum-cc -nostdlib a.o")
    assert build.returncode == 0 and "a.o" in build.stderr
    [finding] = verify(Path("a.out").read_bytes()).findings
    assert finding.cause is None and "%gs:(%edi)" in finding.hint


def test_the_text_report_in_full(cli, here):
    programs.link(here, "\npop %rcx\nmov %edi, 8(%rcx)   # the store\nnop")
    assert cli("app.elf").out == (
        "error[unproven-access]: the address is not shown to be in the region or a guard page\n"
        " --> start.s:3, in app.elf: _start+0x9 (0x1009), stage 4\n"
        "  |\n"
        "3 | mov %edi, 8(%rcx)   # the store\n"
        "  |\n"
        "  | 0x1000  cfi_label\n"
        "  | 0x1008  pop %rcx\n"
        "  | 0x1009  mov %edi, 0x8(%rcx)\n"
        "  |         ^^^^^^^^^^^^^^^^^^^\n"
        "  | 0x100c  nop\n"
        "  |\n"
        "  = known: %rcx may be any address\n"
        "  = needed: all 4 bytes at %rcx + 8 within 4,096 bytes of the region: near(-4096, 4092)\n"
        "  = path: how the proof was lost\n"
        "  | 0x1008  pop %rcx             loads %rcx from memory, so it may be anything"
        "  (start.s:2)\n"
        "  | 0x1009  mov %edi, 0x8(%rcx)  the fault  (start.s:3)\n"
        "  = help: address it through the window: `%gs:8(%ecx)`\n"
        "\n"
        "app.elf: rejected (gs profile, policy 1): 1 problem\n"
        "For more about a rule, run `occlum-verify --explain unproven-access`.\n"
    )


@pytest.mark.parametrize(
    ("named", "quoted"),
    [("notes.c", True), ("release.key", False), ("../outside.c", False), ("link.c", False)],
)
def test_a_binary_cannot_have_other_files_quoted(cli, here, monkeypatch, named, quoted):
    inside = here / "inside"
    inside.mkdir()
    monkeypatch.chdir(inside)
    for name in ("notes.c", "release.key", "../outside.c"):
        Path(name).write_text("secret\n")
    Path("link.c").symlink_to("release.key")
    programs.link(inside, "call f; cfi_label", c=f'#line 1 "{named}"\nvoid f(void) {{}}\n')
    out = cli("app.elf").out
    assert f"{named}:1" in out and ("secret" in out) == quoted


@pytest.mark.parametrize(
    "cflags",
    [
        "-gdwarf-2",
        "-gdwarf-4 -O2",
        "-gdwarf-5 -O3 -ffunction-sections",
        "-g -gz",
        "-g -gdwarf64 -gno-as-loc-support",
    ],
)
def test_source_lines_agree_with_addr2line(here, cflags):
    Path("include").mkdir()
    Path("include/inline.h").write_text(
        "\n" * 300 + "static __attribute__((noinline)) int h(int *p) { return *p; }"
    )
    source = programs.LEGACY_C + '#include "include/inline.h"\nint g(int *p) { return h(p) + 1; }\n'
    path = programs.link(here, programs.CALLS_LEGACY, c=source, cflags=cflags.split())
    if "-gz" in cflags:
        subprocess.run(["objcopy", "--compress-debug-sections=zlib", path], check=True)
    listing = tools.run("objdump", "-d", "--no-show-raw-insn", path).stdout
    addresses = re.findall(r"^ +([0-9a-f]+):\t(?!nop|cs |xchg|data16)", listing, re.MULTILINE)
    expected = tools.run("addr2line", "-e", path, *addresses).stdout.splitlines()
    lines = dwarf.find_lines(Sections(path.read_bytes()), [int(each, 16) for each in addresses])
    sources = [lines[int(each, 16)].source for each in addresses]
    assert [each.line for each in sources] == [int(re.search(r":(\d+)", e)[1]) for e in expected]
    # Not compared: addr2line 2.40 names the wrong file where a DWARF 5 table starts in a header.
    files = {(Path(each.directory, each.file), each.line == 301) for each in sources}
    assert files == {
        (here / "start.s", False),
        (here / "legacy.c", False),
        (here / "include/inline.h", True),
    }


def test_the_lines_of_discarded_code_are_not_believed(here):
    unused = "volatile int v;\nvoid unused(void) {\n" + "v++;\n" * 500 + "}\n"
    Path("main.c").write_text(unused + "int peek(int *);\nint main(int n) { return peek(&n); }\n")
    Path("legacy.c").write_text("int peek(int *p) { return *p; }\n")
    script = (
        "gcc -O1 -c legacy.c; occlum-cc -g -ffunction-sections -Wl,--gc-sections main.c legacy.o"
    )
    build = tools.run("sh", "-ec", script)
    assert build.returncode == 0, build.stderr
    places = {(each.symbol, each.source) for each in verify(Path("a.out").read_bytes()).findings}
    assert places == {("peek", None)}


def test_running_out_of_work_costs_only_detail(monkeypatch):
    data = elf.build("pop %rcx; incb (%rcx)")
    monkeypatch.setattr(findings, "_WORK", 0)
    [finding] = verify(data).findings
    assert finding.instruction.endswith(" (%rcx)") and finding.hint and not finding.trace
