"""occlum-c++ as a stand-in for g++, and what a link takes for C++ and for the unwinder."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from occlum_verify.toolchain._driver import main_cxx
from occlum_verify.toolchain._libcxx import UNWIND, llvm
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._parse.exceptions import landing_pads
from occlum_verify.toolchain._tools import BuildError, find_tool
from tests.support import loader
from tests.support.toolchain import PROFILES, choice, kept_source, occlum_cc, rewrite_object

SAMPLES = Path(__file__).resolve().parents[3] / "samples"
CATCH = "int main() { try { throw 3; } catch (int n) { return n; } }\n"
FORCED = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unwind.h>
static _Unwind_Reason_Code stop(int version, _Unwind_Action actions, _Unwind_Exception_Class kind,
                                struct _Unwind_Exception *it, struct _Unwind_Context *at, void *p)
{
    if (actions & _UA_END_OF_STACK)
        exit(0);
    return _URC_NO_REASON;
}
static void show(int *depth) { printf("%d", *depth); }
static void descend(int depth)
{
    static struct _Unwind_Exception exception;
    int guard __attribute__((cleanup(show))) = depth;
    depth ? descend(depth - 1) : (void)_Unwind_ForcedUnwind(&exception, stop, NULL);
}
int main(void) { return descend(3), 1; }
"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).write_text(text)
    return name


def run(program="a.out"):
    return loader.run(loader.approve(program))


def test_the_command_builds_the_sample():
    subprocess.run(
        [Path(sys.executable).with_name("occlum-c++"), SAMPLES / "hello.cpp"], check=True
    )
    assert run().stdout == b"Hello, sandbox!\n"


def test_a_c_file_is_cxx_to_one_command_only(capfd):
    assert main_cxx([write("main.c", CATCH)]) == 0
    assert run().returncode == 3
    assert occlum_cc("-c", "main.c") == main_cxx(["-c", "-x", "c", "main.c"]) == 1
    assert "try" in capfd.readouterr().err


@pytest.mark.parametrize("option", ["-lstdc++", "-lc++", "-lsupc++"])
def test_occlum_cc_links_the_library_when_it_is_named(option, capfd):
    assert occlum_cc("-c", write("main.cc", CATCH)) == 0
    assert occlum_cc("main.o") == main_cxx(["main.o", "-nostdlib++"]) == 1
    assert capfd.readouterr().err.count("undefined reference to `__cxa_throw'") == 2
    assert occlum_cc("main.o", option) == 0
    assert run().returncode == 3


def test_no_header_is_the_hosts(capfd):
    assert main_cxx(["-M", write("main.cc", "#include <cstdio>\n#include <cxxabi.h>\n")]) == 0
    headers = capfd.readouterr().out
    assert "libcxx/include/cstdio" in headers and " /usr/include" not in headers


def test_convertibility_is_as_the_standard_says():
    """g++ 12 has no builtin for it, and so gets the one in libcxx/include/__config."""
    yes = [
        "void, const void",
        "int[2], int *",
        "void(), void (*)()",
        "Abstract &, const Abstract &",
    ]
    no = ["int, void", "void, int", "int[2], int[2]", "void(), void()", "int, Explicit"]
    no += ["Abstract &, Abstract", "int, int &", "void() const, bool"]
    lines = ["#include <type_traits>", "struct Explicit { explicit Explicit(int); };"]
    lines.append("struct Abstract { virtual ~Abstract() = 0; };")
    for pair in yes + no:
        lines.append(f'static_assert(std::is_convertible<{pair}>::value == {pair in yes:d}, "");')
    flags = ["-fsyntax-only", "-std=c++11", "-Wall", "-pedantic", "-Werror"]
    assert main_cxx([*flags, write("main.cc", "\n".join(lines))]) == 0


@pytest.mark.parametrize(
    ("profile", "option"), [("gs2", "unwind"), ("gs1", "gcc_eh"), ("mpx", "gcc_s")]
)
def test_c_can_have_the_unwinder_alone(profile, option):
    source = write("main.c", FORCED)
    assert occlum_cc(*choice(profile), "-O2", "-fexceptions", source, f"-l{option}") == 0
    done = run()
    assert (done.returncode, done.stdout) == (0, b"0123")
    assert "__cxa_throw" not in Elf(Path("a.out").read_bytes()).global_symbols()


def test_c_that_only_names_the_unwinder_does_not_grow():
    assert occlum_cc(SAMPLES / "hello.c", "-o", "plain") == 0
    assert occlum_cc(SAMPLES / "hello.c", "-lgcc_eh", "-lgcc_s", "-o", "named") == 0
    plain = Path("plain").read_bytes()
    assert Path("named").read_bytes() == plain
    assert ".eh_frame_hdr" not in Elf(plain).sections


def test_an_unwinder_of_the_programs_own_is_used():
    assert occlum_cc("-c", write("own.c", "int _Unwind_Own(void) { return 5; }")) == 0
    subprocess.run(["ar", "rcs", "libunwind.a", "own.o"], check=True)
    main = write("main.c", "int _Unwind_Own(void); int main(void) { return _Unwind_Own(); }")
    assert occlum_cc(main, "-L.", "-lunwind") == 0
    assert run().returncode == 5


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(
    "body",
    [
        "[]() noexcept { fail(0); }();",
        "signal(SIGUSR1, fail); raise(SIGUSR1);",
        "static pthread_once_t once; pthread_once(&once, [] { fail(0); });",
    ],
    ids=["noexcept", "handler", "once"],
)
def test_an_exception_that_cannot_pass_ends_the_program(body, profile):
    text = "#include <pthread.h>\n#include <signal.h>\nvoid fail(int) { throw 3; }\n"
    text += f"int main() {{ try {{ {body} fail(0); }} catch (int) {{}} }}\n"
    assert main_cxx([*choice(profile), "-w", write("main.cc", text)]) == 0
    done = run()
    assert done.returncode == 128 + signal.SIGABRT
    assert b"terminating due to uncaught exception of type i" in done.stderr


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("register", ["%rbx", "%r15"])
def test_an_exception_passes_through_described_assembly(register, profile):
    routine = f"""
        .globl through
        through: .cfi_startproc
        push {register}; .cfi_def_cfa_offset 16; .cfi_offset {register},-16
        mov $-1,{register}
        call fail
        pop {register}; .cfi_def_cfa_offset 8
        ret; .cfi_endproc
    """
    main = """
        extern "C" void through();
        extern "C" void fail() { throw 3; }
        volatile int one = 1;
        int main() { int kept = one; try { through(); } catch (int n) { return kept + n; } }
    """
    assert main_cxx([*choice(profile), "-O2", write("a.s", routine), write("main.cc", main)]) == 0
    assert run().returncode == 4


@pytest.mark.parametrize("profile", PROFILES)
def test_one_copy_of_an_inline_function_is_kept(profile):
    """`second` must share no code with the `first` that is dropped, in a section of its name."""
    shared = """
        int next(int);
        [[gnu::noinline]] inline int first(int a) { static int n; return n += next(a) * next(a); }
        [[gnu::noinline]] inline int second(int a) { static int n; return n += next(a) + next(a); }
    """
    write("one.cc", shared + "int one() { return first(1); } int next(int n) { return n; }")
    write("two.cc", shared + "int one(); int main() { one(); return first(1) + second(5); }")
    assert main_cxx([*choice(profile), "-O2", "-fno-ipa-cp", "-c", "one.cc", "two.cc"]) == 0
    two = kept_source("two.o")
    two.text, count = re.subn(r"\.text\._Z(5first|6second)i", ".text.shared", two.text)
    rewrite_object(two, "two.o", profile)
    assert count >= 2 and main_cxx([*choice(profile), "one.o", "two.o"]) == 0
    assert run().returncode == 12


@pytest.mark.parametrize("profile", PROFILES)
def test_a_try_adds_no_instruction_to_the_path_that_does_not_throw(profile):
    def path(body):
        text = f"int f(), g(); int h() {{ int n; {body} return n + 1; }}"
        assert main_cxx([*choice(profile), "-O2", "-S", write("h.cc", text)]) == 0
        hot = Path("h.s").read_text().partition("_Z1hv:")[2]
        return sorted(re.findall(r"(?m)^\t[a-z].*", re.split(r"\tret|jmp \*%rcx", hot)[0]))

    plain = path("n = f();")
    assert any("call" in line for line in plain)
    assert path("try { n = f(); } catch (...) { __builtin_trap(); }") == plain


def test_a_constructors_second_name_is_called_directly():
    text = """
        template <class T> struct A { __attribute__((noinline)) A() { n = 1; } T n; };
        template struct A<int>;
        int f() { return A<int>().n; }
    """
    assert main_cxx(["-O0", "-S", write("a.cc", text)]) == 0
    assert re.search(r"call\s+_ZN1AIiEC1Ev", Path("a.s").read_text())


@pytest.mark.parametrize(
    ("start", "end", "word"),
    [(".LLSDACSB7", ".LLSDACSE7", ".uleb128"), (".Lcst_begin0", ".Lcst_end0", ".long")],
)
def test_only_the_third_field_of_a_call_site_is_a_landing_pad(start, end, word):
    fields = [".La-.Lf", ".Lb-.La", "0", "0", ".Lb-.Lf", ".Lc-.Lb", ".Lpad-.Lf  # jumps", "1"]
    table = "".join(f"\t{word} {each}\n" for each in fields)
    text = f"\t.section .gcc_except_table\n{start}:\n{table}{end}:\n" + "\t.long .Ltype-.\n" * 4
    assert landing_pads(text) == {".Lpad"}


def test_a_gcc_without_cxx_is_explained(tmp_path, monkeypatch):
    write("gcc", f'#!/bin/sh\ncase "$*" in *c++*) exit 1;; esac\nexec {find_tool("gcc")} "$@"\n')
    Path("gcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("OCCLUM_CC_CACHE", str(tmp_path / "cache"))
    with pytest.raises(BuildError, match=r"install g\+\+"):
        llvm.assembly(UNWIND)
