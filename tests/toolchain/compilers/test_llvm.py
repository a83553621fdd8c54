"""LLVM's assembly in forms that occlum-cc does not ask of clang, but that rustc may write."""

import subprocess

import pytest

from occlum_verify.toolchain._compilers.llvm import normalise
from occlum_verify.toolchain._ir.insn import NoRoom
from occlum_verify.toolchain._source import Source
from tests.support import loader
from tests.support.toolchain import PROFILES, compile_files, rewrite_object, target

# Returns 100 times the case, plus 10 if %rsi is below %rdx, plus 1 if it is less, plus %rcx.
FLAGS_CROSS_A_SWITCH = """\
\t.text
\t.file\t"a.c"
\t.globl\tchoose
\t.type\tchoose,@function
choose:
\t.cfi_startproc
{prologue}\tleaq\t.LJTI0_0(%rip), %r8
\tmovslq\t(%r8,%rdi,4), %r10
\taddq\t%r8, %r10
\tmovq\t%rcx, %r11
\tmovl\t$100, %eax
\tcmpq\t%rdx, %rsi
\tjmpq\t*%r10
.LBB0_1:
\tmovl\t$0, %eax
.LBB0_2:
\tjae\t.LBB0_3
\tleal\t10(%rax), %eax
.LBB0_3:
\tjge\t.LBB0_4
\tleal\t1(%rax), %eax
.LBB0_4:
\taddq\t{addend}, %rax
\tretq
.Lfunc_end0:
\t.size\tchoose, .Lfunc_end0-choose
\t.cfi_endproc
\t.section\t.rodata,"a",@progbits
.LJTI0_0:
\t.long\t.LBB0_1-.LJTI0_0
\t.long\t.LBB0_2-.LJTI0_0
"""


def output_of(assembly, c_text, profile, folder):
    source = Source(normalise(assembly), "a", "gs", compiled=True)
    source.policy = target(profile).policy
    rewrite_object(source, folder / "a.o", profile)
    (folder / "main.c").write_text(f"#include <limits.h>\n#include <stdio.h>\n{c_text}\n")
    program = compile_files([folder / "a.o", folder / "main.c"], folder / "elf", profile)
    result = loader.run(loader.approve(program))
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(
    ("prologue", "addend"), [("", "%r11"), ("\tmovq\t%rcx, -8(%rsp)\n", "-8(%rsp)")]
)
def test_flags_and_the_red_zone_survive_a_switch(prologue, addend, profile, tmp_path):
    main = """long choose(long, long, long, long);
        int main(void) {
            printf("%ld %ld %ld %ld", choose(0, 1, 2, 1000), choose(1, 2, 1, 2000),
                   choose(1, LONG_MIN, 1, 3000), choose(0, 1, LONG_MIN, 4000));
        }"""
    assembly = FLAGS_CROSS_A_SWITCH.format(prologue=prologue, addend=addend)
    assert output_of(assembly, main, profile, tmp_path) == b"1011 2100 3101 4010"


@pytest.mark.parametrize("profile", ["gs1", "mpx"])
def test_a_switch_with_no_spare_place_parks_past_the_red_zone(profile, tmp_path):
    main = """long choose(long, long, long, long);
        int main(void) { printf("%ld %ld", choose(0, 1, 2, 1000), choose(1, 2, 1, 2000)); }"""
    crowded = "".join(f"\tpxor\t%xmm{n}, %xmm{n}\n" for n in range(16))
    crowded += "\tmovq\t%rcx, -128(%rsp)\n"
    ending = "\taddq\t%r11, %rax\n"
    frameless = FLAGS_CROSS_A_SWITCH.format(prologue=crowded, addend="-128(%rsp)")
    framed = frameless.replace("startproc\n", "startproc\n\tpushq\t%rbx\n")
    framed = framed.replace("\tretq", f"{ending}\tpopq\t%rbx\n\tretq")
    assert output_of(framed, main, profile, tmp_path) == b"2011 4100"
    if profile == "gs1":  # with no frame, the jump may be a tail call
        with pytest.raises(NoRoom, match="flags are in use"):
            output_of(frameless, main, profile, tmp_path)


@pytest.mark.parametrize("flags", ["-fPIC", "-fPIC -fno-plt", "-fPIE -fno-plt"])
def test_threads_variables_and_calls_as_for_a_shared_library(flags, tmp_path):
    text = """extern __thread int outer; static __thread int one = 1, row[9]; int twice(int);
        int step(int) __attribute__((alias("own")));
        int own(int n) { row[n] += one++; return twice(twice(outer + row[n] + one)); }"""
    command = ["clang", "-O2", "-g", "-fno-verbose-asm", *flags.split(), "-S", "-xc", "-", "-o-"]
    assembly = subprocess.check_output(command, input=text, text=True)
    assert ("@TLSGD" in assembly and "@TLSLD" in assembly) == ("-fPIC" in flags)
    main = """__thread int outer = 10; int step(int); int twice(int n) { return 2 * n; }
        int main(void) { step(3); printf("%d", step(3)); }"""
    assert output_of(assembly, main, "gs1", tmp_path) == b"64"


def test_strings_are_left_alone():
    lines = ['\t.asciz\t"word"', '\t.ascii\t"a = b\\n\\t#APP"', '\t.section\t"a$b","a",@progbits']
    assert normalise("\n".join(['\t.file\t"a"', *lines, ""])).splitlines()[2:] == lines
