"""What occlum-cc says of assembly that it cannot take as it is, and the twin that it can."""

import subprocess
from pathlib import Path

import pytest

from occlum_verify.toolchain._objects import Elf
from tests.support.toolchain import approved, compile_files, occlum_cc


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assemble(line, *flags):
    Path("file.s").write_text(f".globl f\nf: nop\n{line}\nret\n")
    return occlum_cc("-c", "file.s", *flags)


# The line, what is said of it, and a twin.
REFUSED = [
    (".byte 0xeb,0", "must name a label", "jmp 1f; 1:"),
    (".byte 0x8b,5,0,0,0,0", "must name a label", ".byte 0x8b,7"),
    (".byte 0x0f,0x38; 1: jz 1b", "only part of an instruction", ".byte 0x0f,0x31; 1: jz 1b"),
    (".byte 0xe8; .long g-.-4", "only part of an instruction", "call g"),
    (".long g-.", "write instructions by name", "ret; .long g-.; .globl h; h:"),
    ('.ascii "text"', "keep data in .rodata", 'jmp 1f; .ascii "text"; 1:'),
    (".byte 0x0f,0x34", "forbids sysenter", ".byte 0x0f,0x05"),
    (".byte 0x67; mov (%rax),%ecx", "use a 64-bit register", ".byte 0x67; mov %eax,%ecx"),
    (
        "ret; .globl g; g: .byte 0x31,0xc0,0xc3; h:",
        ".type NAME,@function",
        "ret; .globl g; .type g,@function; g: .byte 0x31,0xc0,0xc3; h:",
    ),
    (
        "call 1f; .byte 0x90; 1: pop %rsi",
        "is followed by data",
        "call 1f; .byte 0x90; 1: mov %rdi,%rsi",
    ),
    ("call g; adc %eax,%eax", "keep them on the stack", "call g; adc %eax,%eax; ret; g:"),
    (
        "call 1f; mov %r10,%rax; ret; 1: jmp g",
        "keep them on the stack",
        "push %r10; call 1f; pop %rax; ret; 1: jmp g",
    ),
    (
        "call 1f; mov %r10,%rax; ret; 1: mov (%rsp),%rcx",
        "may use its return address",
        "call 1f; mov %r10,%rax; ret; 1: mov 8(%rsp),%rcx",
    ),
    (".macro m", ".macro is left open", ".macro m; .endm"),
    (".endr", ".endr ends nothing", ".rept 0; .endr"),
    (".rept 9999; .rept 9999; .endr; .endr", "more than", ".rept 9; .rept 9; .endr; .endr"),
    (".macro m; m; .endm; m", "nested too deeply", ".macro m; nop; .endm; m"),
    (".macro m a; .endm; m 1,2", "too many positional", ".macro m a; .endm; m 1"),
    (".macro m; int $3; .endm\nm", "forbids int", ".macro m; int $3; .endm"),
    ('.if 1; .error "stop"; .endif', "stop", '.if 0; .error "stop"; .endif'),
    (".if unknown; .endif", "non-constant", ".ifdef unknown; .endif"),
    ('.include "none.inc"', "cannot find none.inc", '.if 0; .include "none.inc"; .endif'),
    (".intel_syntax noprefix; mov rax,ecx", "mismatch", ".intel_syntax noprefix; mov eax,ecx"),
    (".code32", "only 64-bit code", ".code64"),
    ("lock; 1: incl (%rax)", "just before its instruction", "1: lock; incl (%rax)"),
    ("vpgatherdd (%rax),%ymm0", "a gather takes", "vpgatherdd %ymm1,(%rax,%ymm2),%ymm0"),
]


@pytest.mark.parametrize(("line", "message", "twin"), REFUSED, ids=[each[0] for each in REFUSED])
def test_an_error_names_the_line(line, message, twin, capfd):
    assert assemble(line) == 1
    said = capfd.readouterr().err
    assert said.startswith("occlum-cc: error: file.s:3: ") and message in said
    assert not Path("file.o").exists()
    assert (assemble(twin), capfd.readouterr().err) == (0, "")


def test_an_error_in_an_included_file_names_that(capfd):
    Path("inner.inc").write_text("\ufeffnop\r\nint $0x80\r\n")
    assert assemble('.include "inner.inc"') == 1
    assert "error: inner.inc:2: " in capfd.readouterr().err
    Path("inner.inc").write_text('.include "inner.inc"\n')
    assert assemble('.include "inner.inc"') == 1
    assert "inner.inc:1: this includes itself" in capfd.readouterr().err


SAVE, RESTORE = "push %r15; mov %rdi,%r15;", "; pop %r15"
NEEDS_POLICY_1 = [
    (f"{SAVE} add %rdi,%rsp {RESTORE}; ret", "switch stacks", f"{SAVE} add $0,%rsp {RESTORE}"),
    ("mov %r15,%rax", "as its caller left it", "mov %rax,%r15"),
    (f"{SAVE} syscall {RESTORE}", "system call", f"{SAVE} call g {RESTORE}"),
    (f"{SAVE} call *%r15 {RESTORE}", "unknown frame", f"{SAVE} call *%rdi {RESTORE}"),
    (f"{SAVE} jmp *%rdi", "inside its frame", f"{SAVE} nop {RESTORE}; jmp *%rdi"),
    (f"{SAVE} mov 8(%rsp),%rax {RESTORE}", "return address", f"{SAVE} mov 16(%rsp),%rax {RESTORE}"),
    (
        f"{SAVE} mov %rsp,(%rdi); mov (%rsi),%rsp {RESTORE}",
        "switch stacks",
        f"{SAVE} mov %rsp,-8(%rsp); mov -8(%rsp),%rsp {RESTORE}",
    ),
]


@pytest.mark.parametrize(("line", "message", "twin"), NEEDS_POLICY_1)
def test_what_cannot_keep_policy_2_says_why(line, message, twin, capfd):
    assert assemble(line, "--policy=2") == 1
    said = capfd.readouterr().err
    assert "file.s:3: " in said and message in said and "--policy=1" in said
    assert assemble(line) == 0
    assert assemble(twin, "--policy=2") == 0


# An instruction outside the policy, and its nearest twin inside.
OUTSIDE = {
    "vmovdqa64 %zmm0,%zmm1": "vmovdqa %ymm0,%ymm1",
    "vpaddd (%rax){1to4},%xmm0,%xmm1": "vpaddd (%rax),%xmm0,%xmm1",
    "{evex} vpaddd %xmm0,%xmm0,%xmm1": "{vex} vpaddd %xmm0,%xmm0,%xmm1",
    "vpbroadcastd %eax,%xmm0": "vpbroadcastd %xmm1,%xmm0",
    "vpsraq $1,%xmm0,%xmm1": "vpsrad $1,%xmm0,%xmm1",
    "vaesenc %ymm0,%ymm1,%ymm2": "vaesenc %xmm0,%xmm1,%xmm2",
    "vpclmullqlqdq %ymm0,%ymm1,%ymm2": "vpclmullqlqdq %xmm0,%xmm1,%xmm2",
    "gf2p8mulb %xmm0,%xmm1": "pclmulhqhqdq %xmm0,%xmm1",
    "vprotd $1,%xmm0,%xmm1": "vcmpnltps %xmm0,%xmm1,%xmm2",
    "xsave64 (%rdi)": "fxsave64 (%rdi)",
    "xbegin f": "fildll (%rdi)",
    "rdtscp": "rdtsc",
    ".byte 0xc7,0xf8,0,0,0,0": ".byte 0xc7,0xc0,0,0,0,0",
    ".byte 0x0f,0x04": ".byte 0x0f,0x31",
}


def test_each_instruction_outside_the_policy_becomes_a_trap(capfd):
    def build(lines):
        routines = (f".globl f{n}; f{n}: nop; {line}; ret" for n, line in enumerate(lines))
        Path("file.s").write_text("\n".join([".globl _start; _start: f: ud2", *routines]))
        approved(compile_files(["file.s"], "program", flags=["-nostdlib"]))
        listing = subprocess.run(["objdump", "-d", "program"], capture_output=True, text=True)
        return capfd.readouterr().err, listing.stdout.count("\tret")

    assert build(OUTSIDE.values()) == ("", len(OUTSIDE))
    said, returns = build(OUTSIDE)
    assert f"warning: file.s:2: `vmovdqa64 %zmm0,%zmm1` and {len(OUTSIDE) - 1} more are" in said
    assert returns == 0


def test_a_build_for_a_larger_cpu_is_an_error_but_a_file_with_its_flag_is_not(capfd):
    Path("file.c").write_text(
        "typedef int wide __attribute__((vector_size(64)));\nvoid f(wide *v) { *v += *v; }\n"
    )
    assert occlum_cc("-c", "-O2", "-march=skylake-avx512", "file.c") == 1
    said = capfd.readouterr().err
    assert "error: file.c:2: -march=skylake-avx512" in said and "-march=x86-64-v3" in said
    assert occlum_cc("-c", "-O2", "-march=haswell", "-mavx512f", "file.c") == 0
    assert "warning: file.c: " in capfd.readouterr().err
    assert occlum_cc("-c", "-O2", "-w", "-mavx512f", "file.c") == 0
    assert capfd.readouterr().err == ""
    assert b"\x0f\x0b" in Elf(Path("file.o").read_bytes()).section(".text")
