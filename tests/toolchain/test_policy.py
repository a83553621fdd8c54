"""Which policy a build gets: 2 where its code allows, and otherwise 1, with the reason."""

import subprocess
from pathlib import Path

import pytest

from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._source import SECTION
from occlum_verify.verifier import verify
from tests.support import loader
from tests.support.toolchain import occlum_cc

MAIN = "int twice(int), half(void);\nint main(void) { return twice(half()); }\n"
TWICE = "int twice(int n) { return 2 * n; }\n"
HALF = ".globl half; half: mov %r15,%rcx; mov $21,%r15d; mov %r15d,%eax; mov %rcx,%r15; ret"
PLAIN_HALF = "int half(void) { return 21; }\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"main.c": MAIN, "twice.c": TWICE, "half.s": HALF, "plain.c": PLAIN_HALF}
    for name, text in files.items():
        Path(name).write_text(text)


def cc(words):
    assert occlum_cc(*words.split()) == 0


def shell(command):
    subprocess.run(command, shell=True, check=True)


def policy_of(program="a.out"):
    """Having checked that it is approved and returns 42."""
    result = loader.run(loader.approve(Path(program).resolve()))
    assert result.returncode == 42, result.stderr
    return verify(Path(program).read_bytes()).policy_version


def write(text):
    """C if it has braces, and otherwise the body of main."""
    name = "file.c" if "{" in text else "file.s"
    Path(name).write_text(text if "{" in text else f".globl main; main: {text}\n")
    return name


FIFTEEN = ", ".join(f'"+r"(v[{n}])' for n in range(15))
COROUTINE = """#include <setjmp.h>
static jmp_buf there, back; static void start(int n) { if (setjmp(there)) longjmp(back, 42); }
    #include <signal.h>
    int main(void) {
        static char stack[65536];
        sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0);
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = start, .sa_flags = SA_ONSTACK}, 0);
        raise(SIGUSR1);
        int result = setjmp(back);
        if (!result) longjmp(there, 1);
        return result;
    }"""

# The second line of each is the one to blame.
NEEDS_POLICY_1 = {
    "a global register variable": (
        'register long n __asm__("r15");\n__attribute__((noipa)) int get(void) { return n; }\n'
        "int main(void) { long old = n; n = 40; int r = get() + 2; n = old; return r; }",
        "uses %r15",
    ),
    "inline assembly": (
        'int main(void) { int n;\n__asm__("mov $42,%%r15d; mov %%r15d,%0" : "=a"(n) :: "r15");\n'
        "return n; }",
        "uses %r15",
    ),
    "too few registers": (
        "int main(void) { long v[15] = {42};\n"
        f'__asm__ volatile("" : {FIFTEEN});\nreturn v[0]; }}',
        "",
    ),
    "setjmp through a pointer": (
        "#include <setjmp.h>\nint main(void) { int (*volatile save)(jmp_buf) = setjmp;\n"
        "static jmp_buf place; int n = save(place); if (!n) longjmp(place, 42); return n; }",
        "setjmp is reached",
    ),
    "C that changes its return address": (
        "__attribute__((noipa)) void f(void *to) { void *volatile *frame = "
        "__builtin_frame_address(0);\nif (to) frame[1] = to; }\n"
        "int main(void) { f(0); return 42; }",
        "changes a return address",
    ),
    "C that sets the stack pointer": (
        'register char *sp __asm__("rsp"); int getpid(void);\n'
        "__attribute__((noipa)) void f(char *to) { sp = to; getpid(); getpid(); }\n"
        "int main(int n, char **v) { if (n > 1) f(*v); return 42; }",
        "switch stacks",
    ),
    "a coroutine made by a handler": (COROUTINE, "coroutine"),
    "a pop of the return address": ("call 1f; ret\n1: pop %rcx; mov $42,%eax; ret", "return add"),
    "a read of it": (
        "push %rbp; mov %rsp,%rbp\nmov 8(%rbp),%rcx; mov $42,%eax; leave; ret",
        "read",
    ),
    "a pointer to it": ("mov %rsp,%rdi\njmp g\n.globl g; g: mov $42,%eax; ret", "reads or changes"),
    "a return to a pushed address": (
        "lea 1f(%rip),%rax; push %rax\nret\n1: mov $42,%eax; ret",
        "return to an address of its own",
    ),
    "another stack": (
        "mov %rsp,%rdx\nlea top(%rip),%rsp\npush $42; pop %rax; mov %rdx,%rsp; ret\n"
        ".bss; .skip 9000; top: .skip 8",
        "switch stacks",
    ),
    "an exchange of stacks": ("mov %rsp,%rdx\nxchg %rdx,%rsp; mov $42,%eax; ret", "switch stacks"),
    "%r15 across a call": (
        "push %rbx\nmov %r15,%rbx; call getpid; mov $42,%eax; pop %rbx; ret",
        "%r15",
    ),
    "pushf": ('int main(void) {\n__asm__("pushfq; pop %%rcx" ::: "rcx"); return 42; }', "pushf"),
}


@pytest.mark.parametrize("name", NEEDS_POLICY_1)
def test_code_that_needs_policy_1_gets_it_unless_2_is_asked_for(name, capfd):
    text, reason = NEEDS_POLICY_1[name]
    file = write(text)
    cc(f"-O2 -c {file}")
    cc("file.o")
    assert capfd.readouterr().err == ""
    assert policy_of() == 1
    cc("-v file.o")
    said = capfd.readouterr().err
    assert said.startswith(f"occlum-cc: note: linking for policy 1: {file}") and reason in said

    assert occlum_cc("--policy=2", "-O2", "-c", file, "-o", "no.o") == 1
    said = capfd.readouterr().err
    assert f"{file}:2:" in said and reason in said
    assert occlum_cc("--policy=2", "file.o", "-o", "no") == 1
    assert f"error: {file}" in capfd.readouterr().err
    assert not list(Path().glob("no*"))


TAKES_POLICY_2 = {
    "an aligned stack": "mov %rsp,%rdx; and $-64,%rsp; push $42; pop %rax; mov %rdx,%rsp; ret",
    "a stack argument": "push $42; call 1f; pop %rcx; ret; 1: mov 8(%rsp),%rax; ret",
    "%r15 in a leaf": "push %r15; sub $2000,%rsp; mov $6,%r15d; movq $0,-128(%rsp)\n"
    "1: addq $7,-128(%rsp); dec %r15d; jnz 1b; lea -128(%rsp),%r15; mov (%r15),%eax\n"
    "add $2000,%rsp; pop %r15; ret",
    "a fence": "lock orq $0,(%rsp); mov $42,%eax; ret",
    "a conditional tail call": "test %edi,%edi; jnz g; push $1; pop %rax; ret\n"
    ".globl g; g: mov $42,%eax; ret",
    "pushes in a loop": "push %rbp; mov %rsp,%rbp; mov $300,%ecx; 1: push %rcx; loop 1b\n"
    "mov 41*8(%rsp),%rax; leave; ret",
    "memory pushed and popped with no free register": "mov $20,%r10d; mov $20,%r11d; push $2\n"
    "push (%rsp); pop n(%rip); push %rsp; pop %rcx; sub %rsp,%rcx; pop %rax\n"
    "mov n(%rip),%eax; add %r10d,%eax; add %r11d,%eax; add %rcx,%rax; ret; .bss; n: .skip 8",
    "flags across a frame and a string": "mov $41,%eax; stc; lea -9000(%rsp),%rsp; mov %rsp,%rdi\n"
    "mov $0,%r10d; mov $0,%r11d; stosb; lea 9000(%rsp),%rsp; adc %r10d,%eax; add %r11d,%eax; ret",
    "a clobber of %r15 that is not used": 'int main(void) { __asm__("" ::: "r15"); return 42; }',
    "inline pushes": 'int main(void) { long n; __asm__("sub $128,%%rsp; push $42; pop %0; '
    'add $128,%%rsp" : "=r"(n)); return n; }',
    "a jmp_buf moved to another stack": """#include <setjmp.h>
        static jmp_buf there, back;
        __attribute__((noipa)) static int yield(void) {
            if (!setjmp(there)) longjmp(back, 1);
            return 40;
        }
        static void start(void) { longjmp(back, yield() + 2); }
        static int busy(int n) { volatile int k = n; return n && busy(n - 1) + k; }
        int main(void) {
            static long stack[8192] __attribute__((aligned(16)));
            setjmp(there);
            there->__jb[6] = (long)&stack[8191], there->__jb[7] = (long)start;
            int result = setjmp(back);
            if (result < 2) busy(9), longjmp(there, 1);
            return result;
        }""",
}


@pytest.mark.parametrize("name", TAKES_POLICY_2)
def test_their_near_twins_get_policy_2(name):
    cc(f"-O2 {write(TAKES_POLICY_2[name])}")
    assert policy_of() == 2


def test_a_files_own_start_finds_its_arguments():
    Path("start.s").write_text(
        ".globl _start; _start: pop %rdi; mov %rsp,%rsi; add $41,%edi\n"
        "1: lodsq; test %rax,%rax; jnz 1b; 1: lodsq; test %rax,%rax; jnz 1b\n"
        "1: add $16,%rsi; cmpq $48,-16(%rsi); jne 1b\n"
        "mov -8(%rsi),%rcx; mov $231,%eax; call *%rcx; ud2\n"
    )
    cc("-nostdlib start.s")
    assert policy_of() == 2
    shell("sed s/_start/begin/g start.s >begin.s")
    cc("-nostdlib -e begin begin.s")
    assert policy_of() == 1


def test_another_entry_point_has_no_hole(capfd):
    Path("begin.s").write_text(".globl begin; begin: jmp _start")
    cc("-v -Wl,--entry=begin begin.s main.c twice.c plain.c")
    assert "only _start is entered" in capfd.readouterr().err
    assert policy_of() == 1
    cc("-Wl,-export-dynamic -Wl,--entry=_start main.c twice.c plain.c")
    assert policy_of() == 2


MIXES = {
    "objects": ("true", "main.o twice.o"),
    "an archive": ("ar rcs libt.a twice.o plain.o", "main.o -L. -lt"),
    "main in an archive": ("ar rcs libt.a main.o twice.o", "-Wl,--start-group libt.a"),
    "an archive that only ld seeks": ("ar rcs libt.a twice.o", "main.o -Wl,-L.,--library=t"),
    "a thin archive": ("mkdir d; ar rcsT d/libt.a twice.o", "main.o -Ld -lt"),
    "members of one name": (
        "mkdir a b; cp main.o a/x.o; cp twice.o b/x.o; ar qcs libt.a a/x.o b/x.o",
        "-Wl,--start-group libt.a",
    ),
    "objects that ld joined": ("ld -r main.o twice.o -o both.o", "both.o"),
    "stripped objects": ("strip -g main.o twice.o", "main.o twice.o"),
    "-flto": ("true", "-flto main.o twice.o"),
}


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize(("half", "policy"), [("half.o", 1), ("plain.o", 2)])
def test_one_file_that_needs_policy_1_takes_the_rest_with_it(mix, half, policy):
    command, files = MIXES[mix]
    cc("-c -O2 main.c twice.c half.s plain.c")
    shell(command)
    cc(f"{half} {files}" + " -Wl,--end-group" * ("start-group" in files))
    assert policy_of() == policy


def test_only_a_member_that_is_used_counts():
    cc("-c -O2 main.c twice.c half.s plain.c")
    shell("ar rcs libt.a twice.o half.o")
    cc("main.o plain.o libt.a")
    assert policy_of() == 2
    cc("main.o libt.a")
    assert policy_of() == 1


def test_policy_1_can_be_asked_for_at_either_step(capfd):
    cc("-c main.c plain.c")
    cc("--policy=1 main.o plain.o twice.c")
    assert policy_of() == 1
    cc("--policy=1 -c twice.c")
    assert Elf(Path("twice.o").read_bytes()).section(SECTION).startswith(b"occlum-asm-1\n")
    cc("main.o plain.o twice.o")
    assert policy_of() == 1
    assert occlum_cc("--policy=2", "main.o", "plain.o", "twice.o") == 1
    assert "twice.o: this was compiled for policy 1" in capfd.readouterr().err


@pytest.mark.parametrize("step", ["-S twice.c -o made.s", "-r twice.c main.c -o made.o"])
def test_what_occlum_cc_made_on_the_way_falls_back_too(step):
    cc(step)
    files = step.split()[-1] + " main.c" * ("-S" in step)
    cc(f"{files} plain.c")
    assert policy_of() == 2
    cc(f"{files} half.s")
    assert policy_of() == 1


def test_a_partial_link_is_of_one_policy():
    cc("-r main.c half.s -o mixed.o")
    cc("mixed.o twice.c")
    assert policy_of() == 1


@pytest.mark.parametrize(
    ("step", "change"),
    [
        ("-S -o made.s", "sed -i 's/^half:/.globl more; more: half:/' made.s"),
        ("-c -o made.o", "objcopy --add-symbol more=.text:0,global made.o"),
    ],
)
def test_an_edit_is_never_lost_in_silence(step, change, capfd):
    cc(f"plain.c {step}")
    shell(change)
    assert occlum_cc("--policy=1", "main.c", "twice.c", step.split()[-1]) == 1
    assert "was changed after it was compiled" in capfd.readouterr().err


def test_falling_back_keeps_the_assemblers_flags_and_folder(monkeypatch):
    Path("twenty").write_bytes(b"\x14")
    Path("sum.s").write_text(
        '.globl half; half: movzbl n(%rip),%eax; add $ONE,%eax; ret; .data; n: .incbin "twenty"'
    )
    cc("-c sum.s -Wa,--defsym,ONE=1")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    cc("--policy=1 ../main.c ../twice.c ../sum.o")
    assert policy_of() == 1


def test_a_non_local_jump_keeps_r15_after_falling_back():
    Path("leap.c").write_text(
        "static void *place[5]; void spoil(void);\n"
        "void leap(void) { __builtin_longjmp(place, 1); }\n"
        "void catch(void) { if (!__builtin_setjmp(place)) spoil(); }\n"
    )
    body = (
        "push %r15; mov $42,%r15d; call catch; mov %r15d,%eax; pop %r15; ret\n"
        ".globl spoil; spoil: push %r15; mov $1,%r15d; call leap; ud2"
    )
    cc(f"-O2 -c leap.c {write(body)}")
    for policy in (1, 2):
        cc(f"--policy={policy} leap.o file.o")
        assert policy_of() == policy


def test_code_that_is_not_rewritten_is_for_policy_1_unless_asked():
    Path("start.s").write_text(".globl _start; _start: nopl 0x4d4c434f(%rbx,%rbx,1); ud2\n")
    cc("--no-rewrite -c start.s")
    for flags, policy in [("--no-rewrite", 1), ("", 1), ("--no-rewrite --policy=2", 2)]:
        cc(f"-nostdlib {flags} start.o")
        report = verify(Path("a.out").read_bytes())
        assert (report.approved, report.policy_version) == (True, policy)


@pytest.mark.parametrize("more", ["", 'void f(void) { __asm__("inc %r15"); }'])
def test_gcc_is_heard_once_however_often_it_runs(more, capfd):
    Path("file.c").write_text(f"#warning careful\n{more}\n")
    cc("-c file.c")
    assert capfd.readouterr().err.count("warning: #warning careful") == 1
    Path("file.c").write_text(f"#error stop\n{more}\n")
    assert occlum_cc("-c", "file.c") == 1
    assert capfd.readouterr().err.count("error: #error stop") == 1


def test_a_supplied_stacks_reservation_is_given_back():
    """Together, these would not fit in the window."""
    Path("file.c").write_text("""#include <pthread.h>
        static char stack[32 << 20];
        static __thread char local[ROOM];
        static void *run(void *unused) { return local; }
        int main(void) {
            pthread_attr_t attributes;
            pthread_attr_init(&attributes);
            pthread_attr_setstack(&attributes, stack, sizeof stack);
            pthread_t thread;
            for (int i = 0; i < 200; i++)
                if (pthread_create(&thread, &attributes, run, 0) || pthread_join(thread, 0))
                    return 1;
            return 42;
        }""")
    for room in (8, 8000):  # musl maps the larger apart from the stack
        cc(f"-DROOM={room} file.c")
        assert policy_of() == 2
