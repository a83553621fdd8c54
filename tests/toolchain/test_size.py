"""What is shared or left out to keep the code small, and that such code still runs."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support import loader
from tests.support.toolchain import PROFILES, choice, compile_c, compile_files, occlum_cc

LABEL = "nopl 0x4d4c434f(%rbx,%rbx,1)"

# The large frames leave %rsp as far from the last access as a return can find it.
SLOW = """
    #define KEEP __attribute__((noipa))
    KEEP int leaf(int n) { return n + 1; }
    KEEP int one(int n) { return leaf(leaf(n)) * 2; }
    KEEP int two(int n) { volatile char room[3000]; room[0] = n; return leaf(leaf(room[0])) + 3; }
    KEEP int three(int n) { volatile char room[9000]; room[0] = n; return one(two(room[0])) + 4; }
"""


def assembly(text, folder, *flags, profile="gs1"):
    (folder / "file.c").write_text(text)
    assert (
        occlum_cc("-S", "-O2", *choice(profile), *flags, folder / "file.c", "-o", folder / "file.s")
        == 0
    )
    return (folder / "file.s").read_text()


def test_only_functions_that_always_make_calls_share_a_return(tmp_path):
    assert assembly(SLOW, tmp_path).count("jmp *%rcx") == 2
    shortcut = "int four(int n) { return n ? leaf(leaf(n)) + 1 : 0; }"
    assert assembly(SLOW + shortcut, tmp_path).count("jmp *%rcx") == 3
    assert assembly(SLOW, tmp_path, "-ffunction-sections").count("jmp *%rcx") == 4


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -flto", "-O2 -Wl,--gc-sections"])
def test_shared_returns_reach_their_callers(profile, flags, tmp_path):
    main = "int main(int n) { return one(n) + two(n) + three(n) + 10; }"
    elf = compile_c(SLOW + main, tmp_path, profile, ["-w", *flags.split()])
    assert loader.run(loader.approve(elf)).returncode == 42


def test_only_a_call_that_ends_its_function_has_no_label(tmp_path):
    declared = "_Noreturn void stop(void); void go(void);"
    assert assembly(declared + "void f(void) { stop(); }", tmp_path).count(LABEL) == 1
    assert assembly(declared + "void f(void) { go(); stop(); }", tmp_path).count(LABEL) == 2
    resumed = 'void f(void) { go(); __asm__("nop"); __builtin_unreachable(); }'
    assert assembly(declared + resumed, tmp_path).count(LABEL) == 2


def test_a_system_call_outside_libc_needs_only_the_gates_address(tmp_path):
    text = assembly('void f(void) { __asm__("syscall" ::: "rax", "rcx", "r11"); }', tmp_path)
    assert "__occlum_gate" in text
    assert "__occlum_syscall" not in text and "__occlum_return" not in text


@pytest.mark.parametrize("profile", ["gs1", "mpx"])
@pytest.mark.parametrize("name", ["control", "trampolines"])
def test_the_sequences_that_libc_shares_use_only_two_registers(name, profile, tmp_path):
    source = Path(__file__).with_name("features") / f"{name}.c"
    elf = compile_files([source], tmp_path / "elf", profile)
    for symbol in ("__occlum_syscall", "__occlum_return"):
        code = subprocess.check_output(["objdump", f"--disassemble={symbol}", elf], text=True)
        used = set(re.findall(r"%(\w+)", code)) - {"rbx", "rip", "gs", "bnd1"}  # %rbx: the label
        assert {"rcx"} < used <= {"rcx", "ecx", "r11", "r11d"}


def test_padding_stays_before_a_tight_loop_and_where_it_was_asked_for(tmp_path):
    loop = "void f(volatile int *p, int n) { *p = 0; while (n--) *p = n; }"
    choice = "void g(int); void f(int n) { if (n) g(1); else g(2); g(3); g(4); }"
    assert ".p2align 4,,10" in assembly(loop, tmp_path)
    assert ".p2align 4,,10" not in assembly(choice, tmp_path)
    assert ".p2align 4\n" in assembly(choice, tmp_path, "-falign-functions=16")


def test_policy_2_pads_to_cache_lines_where_functions_share_a_section(tmp_path):
    text = """
        void g(int);
        void loop(volatile int *p, int n) { *p = 0; while (n--) *p = n; }
        void choice(int n) { if (n) g(1); else g(2); g(3); g(4); }
    """

    def lines(*flags, profile="gs2"):
        return re.findall(r"p2align 6,,(\d+)", assembly(text, tmp_path, *flags, profile=profile))

    assert lines()[:2] == ["15", "31"]
    assert set(lines()[2:]) == {"15", "11"}
    assert "15" not in lines("-falign-functions=16")
    assert lines("-ffunction-sections") == lines("-Os") == lines(profile="gs1") == []


def test_a_small_switch_has_a_table_only_if_asked(tmp_path):
    cases = "".join(f"case {n}: g{n}(); break;" for n in range(8))
    text = f"void f(int n) {{ switch (n) {{ {cases} }} }}"
    assert ".long\t.L" not in assembly(text, tmp_path, "-w")
    assert ".long\t.L" in assembly(text, tmp_path, "-w", "--param=case-values-threshold=5")
