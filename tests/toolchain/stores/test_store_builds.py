"""What occlum-cc makes of --store, and what it refuses."""

import re
import subprocess

import pytest

from occlum_verify.toolchain._parse.instruction import parse
from occlum_verify.toolchain._passes.stores import sizes
from tests.support import compilers, loader
from tests.support.toolchain import occlum_cc

MAIN = """
#include <occlum.h>
#include <stdlib.h>
long sum(long *numbers, long count);
int main(void) {
    long *numbers = malloc(80000);
    for (long i = 0; i < 10000; i++) numbers[i] = i;
    return !occlum_store_of(numbers) || sum(numbers, 10000) != 49995000;
}
"""
SUM = "long sum(long *n, long count) { long s = 0; while (count--) s += n[count]; return s; }"
ASSEMBLY = """
.text
.globl sum
sum:    push %{0}
        xor %eax,%eax
1:      mov -8(%rdi,%rsi,8),%{0}
        add %{0},%rax
        dec %rsi
        jnz 1b
        {1}
        pop %{0}
        ret
"""
TINY = ["--store=paging", "--store-cache=16K"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "main.c").write_text(MAIN)
    (tmp_path / "sum.c").write_text(SUM)
    return tmp_path


def works(*arguments):
    assert occlum_cc("-O2", *TINY, *arguments, "-o", "program") == 0
    done = loader.run(loader.approve("program"))
    assert done.returncode == 0, done.stderr


def is_refused(capfd, *arguments, saying):
    assert occlum_cc(*arguments, "-o", "refused") == 1
    assert saying in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        (["--store=paging", "--policy=1"], "need the gs profile and policy 2"),
        (["--store=paging", "--profile=mpx"], "need the gs profile and policy 2"),
        (["--store=paging", "--no-rewrite"], "need the rewriter"),
        (["--store=paging", "--check-calls"], "cannot go with --store"),
        (["--store=paging:oram"], "paging above ORAM leaks"),
        (["--store=paging", "--store=oram"], "cannot be in both"),
        (["--store=swap"], "unknown store 'swap'"),
        (["--store-cache=1M"], "--store-cache needs --store"),
        (["--store=paging", "--store-cache=lots"], "takes a size"),
        (["--store=paging", "--store-cache=1K"], "must be from 16K"),
        (["--stores"], "unknown option --stores"),
        ([], "link it with --store"),
    ],
)
def test_bad_options_are_named(capfd, options, saying):
    is_refused(capfd, *options, "main.c", "sum.c", saying=saying)


def test_the_link_instruments_what_was_compiled_without_the_option(capfd):
    assert occlum_cc("-O2", "-c", "sum.c") == 0
    subprocess.run(["ar", "rcs", "libsum.a", "sum.o"], check=True)
    works("main.c", "-L.", "-lsum", "-flto")
    subprocess.run(["objcopy", "-R", ".occlum.asm", "sum.o"], check=True)
    is_refused(capfd, *TINY, "main.c", "sum.o", saying="sum.o keeps no assembly")
    assert occlum_cc("--policy=1", "-c", "sum.c") == 0
    is_refused(capfd, *TINY, "main.c", "sum.o", saying="compiled for policy 1")


def test_assembly_works_or_is_refused_by_its_line(capfd, folder):
    (folder / "sum.s").write_text(ASSEMBLY.format("rbx", ""))
    works("main.c", "sum.s")
    (folder / "sum.s").write_text(ASSEMBLY.format("r15", ""))
    is_refused(capfd, *TINY, "-c", "sum.s", saying="assembly that uses %r15")
    (folder / "sum.s").write_text(ASSEMBLY.format("rbx", "std"))
    is_refused(capfd, *TINY, "-c", "sum.s", saying="sum.s:10: a memory store cannot serve string")


def test_a_program_with_its_own_malloc_is_refused(capfd, folder):
    (folder / "own.c").write_text("void *malloc(unsigned long size) { return 0; }")
    is_refused(capfd, *TINY, "main.c", "sum.c", "own.c", saying="has a malloc of its own")


def test_only_what_may_be_a_stores_pointer_is_checked(folder):
    (folder / "few.c").write_text(
        "int table[256]; int global(unsigned char i) { return table[i]; }\n"
        "int local(int i) { volatile int own[8]; own[i] = 1; return own[2]; }\n"
        "long fields(long *p) { return p[0] * p[1] + p[7]; }\n"
    )
    assert occlum_cc("-O2", "-S", *TINY, "few.c") == 0
    functions = re.findall(r"(?ms)^(\w+):$(.*?)\.cfi_endproc", (folder / "few.s").read_text())
    checks = {name: code.count("__occlum_store_limit") for name, code in functions}
    assert checks == {"global": 0, "local": 0, "fields": 1}
    assert occlum_cc("-O2", "-S", "few.c") == 0
    assert "store" not in (folder / "few.s").read_text().replace("restore", "")


_OPERANDS = [
    *("M", "$1,M", "%cl,M", "$1,M,%eax", "$1,%eax,M", "M,%rax,%rbx", "%rax,M,%rbx", "$1,M,%rax"),
    *(form.format(r) for r in ("%bl", "%bx", "%ebx", "%rbx") for form in ("M,{}", "{},M")),
    *(
        form.replace("R", register)
        for register in ("%mm1", "%xmm1", "%ymm1")
        for form in ("M,R", "R,M", "$1,M,R", "$1,R,M", "M,R,R", "R,R,M", "$1,M,R,R", "R,M,R,R")
    ),
]
_BYTES = {"BYTE": 1, "WORD": 2, "DWORD": 4, "QWORD": 8, "TBYTE": 10, "OWORD": 16}
_BYTES |= {"XMMWORD": 16, "YMMWORD": 32}


def test_the_size_of_each_allowed_access_is_as_binutils_has_it(folder):
    """Each form that `as` takes is written as objdump would, and sized by its Intel spelling."""
    allowed = re.sub(r"#.*|\[\w+\]", "", (loader.ROOT / "disasm/allowed.txt").read_text()).split()
    skipped = ("j", "call", "push", "pop ", "bnd", "lea", "nop", "prefetch", "loop")
    names = {each for each in allowed if not f"{each} ".startswith(skipped)}
    names |= {name + suffix for name in names if name[0] == "f" for suffix in ("s", "l", "t", "ll")}
    names |= {name + suffix for name in names if "cvt" in name for suffix in "lqxy"}
    names |= {"movsbl", "movswq", "movslq", "movzbw", "movzwl", "crc32b", "crc32q", "shlw", "incq"}
    lines = [
        f"{name} {form.replace('M', '(%rcx)')}" for name in sorted(names) for form in _OPERANDS
    ]
    (folder / "all.s").write_text("\n".join(lines) + "\n")
    errors = subprocess.run(["as", "all.s"], capture_output=True, text=True).stderr
    bad = {int(number) for number in re.findall(r"all\.s:(\d+):", errors)}
    lines = [line for number, line in enumerate(lines, 1) if number not in bad]
    (folder / "all.s").write_text("\n".join(lines) + "\n")
    subprocess.run(["as", "all.s", "-o", "all.o"], check=True)

    def listing(syntax):
        command = ["objdump", "-d", "-w", f"-M{syntax}", "all.o"]
        return re.findall(r"(?m)^ +\w+:\t(.*?)\t(.*)", subprocess.check_output(command, text=True))

    wrong, count = [], 0
    for (code, line), (_, intel) in zip(listing("att"), listing("intel"), strict=True):
        if (word := re.search(r"(\w+) PTR \[rcx", intel)) and not code.startswith("62"):
            count += 1
            insn = parse(line)
            is_first = word.start() < (intel + ",").index(",")
            if sizes.size_of(insn) != _BYTES[word[1]] or (sizes.writes(insn) and not is_first):
                wrong.append((line, intel))
    assert wrong == [] and count > 1000


@pytest.mark.slow
def test_clang_works_if_it_can_take_policy_2(capfd, folder):
    works(f"--compiler={compilers.compiler('clang-23')}", "main.c", "sum.c")
    (folder / "busy.c").write_text(
        "int g(void); int f(int a, int b, int c, int d, int e, int h)"
        "{ return g() * a * g() / b / c / d / e / h; }"
    )
    is_refused(capfd, "-O2", *TINY, "--compiler=clang-19", "-c", "busy.c", saying="need policy 2")


@pytest.mark.slow
def test_cxx_with_exceptions_and_threads(folder):
    (folder / "main.cpp").write_text("""
        #include <occlum.h>
        #include <map>
        #include <stdexcept>
        #include <string>
        #include <thread>
        #include <vector>
        int main() {
            std::map<std::string, std::vector<int>> map;
            std::thread([&] {
                for (int i = 0; i < 2000; i++)
                    map[std::string(40, 'k') + std::to_string(i % 500)].push_back(i);
            }).join();
            long sum = 0;
            for (auto &[key, numbers] : map)
                try {
                    for (size_t i = 0;; i++) sum += numbers.at(i);
                } catch (const std::out_of_range &error) {
                    sum += occlum_store_of(&error) && occlum_store_of(&numbers);
                }
            return sum != 1999000 + 500;
        }
    """)
    works("-std=c++17", "main.cpp", "-lstdc++")
