"""Hand-written assembly: what is rewritten, what is refused, and which checks remain."""

import re
import signal
from pathlib import Path

import pytest

from occlum_verify.toolchain._libc import libc_folder
from occlum_verify.toolchain._source import Source
from tests.support import loader
from tests.support.toolchain import (
    PROFILES,
    approved,
    compile_c,
    compile_files,
    occlum_cc,
    rewritten,
    target,
)

# Each is the body of a main that returns 42.
PROGRAMS = {
    "syntax": """
        /* a comment; with
           two lines */ xor %eax,%eax; mov $3,%ecx  # and another; "
        1: add $'\\n',%eax; loop 1b
        .rept 2
        jmp 1f; ud2; 1: add $6,%eax
        .endr
        .byte 0xf3,0x90
        rep
        ret""",
    "a computed jump": """
        lea 1f(%rip),%rax; mov $40,%ecx; jmp *%rax
        1: lea 2(%rcx),%eax; ret""",
    "through memory": """
        lea 1f(%rip),%rax; push %rax; call *(%rsp); pop %rcx; ret
        1: mov $42,%eax; ret""",
    "a call that keeps other registers": """
        mov $40,%ecx; call 1f; add %ecx,%eax; ret
        1: mov $2,%eax; ret""",
    "no free register for a new stack pointer, and flags in use": """
        mov $30,%r10d; mov $11,%r11d; mov %rsp,%rdx; and $-64,%rsp; cmp %r10d,%r11d
        push %rdx; pop %rsp; adc %r11d,%r10d; mov %r10d,%eax; ret""",
    "no free register for an indexed address, with data in the red zone": """
        movq $10,-8(%rsp); movq $0,-128(%rsp); mov $12,%r10d; mov $20,%r11d
        mov $-2,%rcx; lea 8(%rsp),%rdx; add %r10,(%rdx,%rcx,8); add %r11,-112(%rsp,%rcx,8)
        mov -8(%rsp),%rax; add -128(%rsp),%rax; lea -32(%rax,%r10),%rax; add %r11,%rax; ret""",
    "a loop whose base register is saved and restored for an indexed address": """
        push %rbx; push $0; push %rsp; mov (%rsp),%rbx; mov $14,%r10d; mov $3,%r11d
        xor %eax,%eax; xor %ecx,%ecx; mov %rbx,%rdx
        1: add %r10,(%rdx,%rcx); mov (%rbx),%rax; dec %r11d; jnz 1b
        pop %rcx; pop %rcx; pop %rbx; ret""",
    "a high byte beside an indexed address": """
        movq $0,-8(%rsp); mov $42<<8,%eax; mov $-1,%rcx; mov %ah,(%rsp,%rcx,8)
        mov -8(%rsp),%eax; ret""",
    "thread-local operands": """
        mov $n@tpoff,%rcx; incl %fs:(%rcx); mov %fs:n@tpoff,%eax; ret
        .section .tdata,"awT"; n: .long 41""",
    "a system call from an unknown stack, which keeps the red zone": """
        push %rbp; mov %rsp,%rbp; mov $42,%r10d; and $-32,%rsp; mov %r10,-8(%rsp)
        mov $39,%eax; syscall; mov -8(%rsp),%eax; leave; ret""",
    "a hoisted check of a loop that never runs": """
        xor %esi,%esi; xor %ecx,%ecx; mov $42,%eax; test %ecx,%ecx; jz 2f
        1: add (%rsi),%eax; add $4,%rsi; dec %ecx; jnz 1b
        2: ret""",
}


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_runs(name, profile, tmp_path):
    source = tmp_path / "main.s"
    source.write_text(f".globl main\nmain:{PROGRAMS[name]}\n")
    profile = "gs" if profile == "gs2" and "pop %rsp" in PROGRAMS[name] else profile  # falls back
    result = loader.run(loader.approve(compile_files([source], tmp_path / "elf", profile)))
    assert result.returncode == 42, result.stderr


@pytest.mark.parametrize("profile", PROFILES)
def test_a_symbol_can_be_made_global_from_any_section(profile, tmp_path):
    source = tmp_path / "main.s"
    source.write_text('.section .note.GNU-stack,""\n.globl main\n.text\nmain: mov $42,%eax; ret\n')
    result = loader.run(loader.approve(compile_files([source], tmp_path / "elf", profile)))
    assert result.returncode == 42, result.stderr


REFUSED = [
    ("int $0x80", "forbids int"),
    ("mov %ax,%ds", "operand %ds"),
    ("mov %gs:8,%rax", "%gs is not for programs"),
    ("mov (%eax),%ecx", "use a 64-bit register"),
    ("mov table(,%rax,4),%ecx", "not position-independent"),
    ("jmp .+5", "must name a label"),
    ("lea 5(%rip),%rax", "must name a label"),
    ("ret $8", "pops arguments"),
    ("mov %rdi,%r10; call *%r11", "%r10 or %r11"),
    (".weak", "needs a symbol's name"),
    ("imul $0x1b841f0f", "cannot end with a constant"),
    (".data; ret", "not executable"),
]


@pytest.mark.parametrize(("line", "message"), REFUSED)
def test_an_error_names_the_line(line, message, tmp_path, capfd):
    source = tmp_path / "bad.s"
    source.write_text(f".globl f\nf: nop\n{line}\nret\n")
    assert occlum_cc("-c", source, "-o", tmp_path / "bad.o") == 1
    errors = capfd.readouterr().err
    assert errors.startswith(f"occlum-cc: error: {source}:3: ") and message in errors
    assert not (tmp_path / "bad.o").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("inline.c", 'void f(void)\n{\n__asm__("nop\\n sysenter");\n}'),
        ("builtin.c", "void f(void)\n{\n__builtin_ia32_writeeflags_u64(0);\n}"),
        ("macro.S", "#define BAD cli\nnop\nBAD\n"),
        ("misspelled.s", "mov (%rdi),%eax\nmov (%rsi),%eax\nmovv %eax,%ecx\n"),
    ],
)
def test_other_sources_name_the_line_too(name, text, tmp_path, capfd):
    (tmp_path / name).write_text(text)
    assert occlum_cc("-c", "-O2", tmp_path / name, "-o", tmp_path / "bad.o") == 1
    assert f"{name}:3: " in capfd.readouterr().err


# gcc's form of a switch, whose cases read the flags and every register that a guard could use.
SWITCH = """\t.text
\t.globl\tmain
main:
{fill}
\tcmpl\t$2, %edi
\tleaq\t.L3(%rip), %rdx
\tmovslq\t(%rdx), %rax
\tleaq\t(%rdx,%rax), %rax
\tjmp\t*%rax
\t.section\t.rodata
\t.align 4
.L3:
\t.long\t.L4-.L3
\t.text
.L4:
{use_flags}
\taddq\t%rax, %rdx
\tmovl\t$0, %eax
{add}
\tret
\t.size\tmain, .-main
"""


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("use_flags", ["\tadcl\t$0, %edi", "\tincl\t%edi"])
def test_a_switch_keeps_flags_and_registers(profile, use_flags, tmp_path):
    registers = ["ecx", "esi", "edi", "r8d", "r9d", "r10d", "r11d"]
    fill = "\n".join(f"\tmovl\t$1, %{name}" for name in registers)
    add = "\n".join(f"\taddl\t%{name}, %eax" for name in registers)
    text = SWITCH.format(fill=fill, use_flags=use_flags, add=add)
    source = tmp_path / "switch.s"
    kept = Source(text, "switch.c", target(profile).profile, compiled=True)
    kept.policy = target(profile).policy
    source.write_text(rewritten(kept))
    assert (
        loader.run(loader.approve(compile_files([source], tmp_path / "elf", profile))).returncode
        == 8
    )


@pytest.mark.parametrize("profile", PROFILES)
def test_gcc_is_asked_for_room_when_a_guard_has_none(profile, tmp_path):
    """At the first try, gcc keeps one of these values in each register across the goto."""
    names = [f"v{n}" for n in range(14)]
    pin = " ".join(f'__asm__ volatile("" : "+r"({name}));' for name in names)
    program = f"""
        int main(int argc, char **argv) {{
            static void *const places[] = {{&&none, &&some}};
            long {", ".join(f"{name} = 3" for name in names)};
            void *place = places[argc];
            {pin} goto *place;
        some: {pin} return {" + ".join(names)};
        none: {pin} return {" * ".join(names)};
        }}"""
    assert loader.run(loader.approve(compile_c(program, tmp_path, profile))).returncode == 42


def checks(body, *, optimize=True):
    """The mpx code, with `check REGISTER` for each mem_guard."""
    source = Source(f".globl f\nf: {body}; ud2", "f.s", "mpx", compiled=False, optimize=optimize)
    return re.sub(r"bndcl (%\w+),%bnd0; bndcu \1,%bnd0", r"check \1", rewritten(source))


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("mov (%rdi),%eax; mov 4000(%rdi),%eax", 1),
        ("mov (%rdi),%eax; mov 5000(%rdi),%eax", 2),
        ("mov (%rdi),%eax; lea 16(%rdi),%rsi; mov (%rsi),%eax", 1),
        ("mov (%rdi),%rdi; mov (%rdi),%eax", 2),
        ("mov (%rdi),%eax; movzbl %al,%eax; mov (%rdi,%rax,8),%rax", 1),
        ("mov (%rdi),%eax; movzwl %ax,%eax; mov (%rdi,%rax,8),%rax", 2),
        ("mov (%rdi,%rsi,4),%eax; mov %eax,(%rdx,%rsi); mov %eax,4(%rdx,%rsi)", 2),
        ("movzbl %al,%eax; mov (%rdi,%rax,4),%ecx; movzbl %cl,%ecx; mov (%rcx,%rdi),%cl", 1),
        ("mov (%rbx),%eax; call g; mov (%rbx),%eax", 2),
        ("mov 8(%rsp),%rax; mov %rax,16(%rsp)", 0),
    ],
)
def test_redundant_checks_are_left_out(body, count, tmp_path):
    assert checks(body).count("check") == count
    assert checks(body, optimize=False).count("check") == body.count("(%") - body.count("lea")
    source = tmp_path / "f.s"
    source.write_text(f".globl _start\n_start: {body}\ng: ud2\n")
    approved(compile_files([source], tmp_path / "elf", "mpx", ["-nostdlib"]))


def test_a_check_moves_out_of_a_loop_only_if_its_access_always_runs():
    before, loop = checks("1: add (%rdi),%eax; add $4,%rdi; dec %esi; jnz 1b").split("_1:")
    assert "check %rdi" in before and "check" not in loop
    before, loop = checks("1: dec %esi; js 2f; add (%rdi),%eax; jmp 1b; 2: nop").split("1_1:")
    assert "check" not in before and "check %rdi" in loop


@pytest.mark.parametrize("profile", PROFILES)
def test_a_call_to_a_non_label_ends_the_program(profile, tmp_path):
    text = "int main(int n) { return n ? ((int (*)(int))((char *)main + 8))(0) : 0; }"
    status = loader.run(loader.approve(compile_c(text, tmp_path, profile, ["-w"]))).returncode
    assert status in (128 + signal.SIGILL, 128 + signal.SIGSEGV)


@pytest.mark.parametrize("profile", PROFILES)
def test_all_of_libc_is_approved(profile, tmp_path):
    library = Path(libc_folder(target(profile)), "libc.a")
    flags = ["-nodefaultlibs", "-Wl,--whole-archive", library]
    elf = approved(compile_c("int main(void) { return 0; }", tmp_path, profile, flags))
    assert elf.stat().st_size > 600_000
