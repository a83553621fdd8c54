"""gdb and addr2line on a policy 2 program, which occlum-load runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import loader
from tests.support.toolchain import compile_c, compile_files

SOURCE = Path(__file__).with_name("debugged.c")
COMMAND = Path(sys.executable).with_name("occlum-cc")
UNSPLIT = """.globl unsplit
unsplit: .cfi_startproc
    push %r15; .cfi_adjust_cfa_offset 8
    mov (%rdi),%r15d
    pop %r15; .cfi_adjust_cfa_offset -8
    ret; .cfi_endproc
"""
CALLS = [
    (match[1], number)
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
    if (match := re.search(r"/\* in (\w+)", line))
]


def build(folder, flags):
    (folder / "unsplit.s").write_text(UNSPLIT)
    files = [SOURCE, folder / "unsplit.s"]
    return loader.approve(compile_files(files, folder / "elf", "gs2", ["-g", *flags.split()]))


def gdb(signed, *commands, options=()):
    script = subprocess.check_output([COMMAND, "-print-file-name=occlum.gdb"], text=True).strip()
    words = [word for each in (f"occlum-start {signed}", *commands) for word in ("-ex", each)]
    command = ["gdb", "-nx", "-batch", "-x", script, *words, "--args"]
    command += loader.command(signed, options=options)
    return subprocess.run(
        command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ).stdout


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -fno-asynchronous-unwind-tables"])
def test_a_backtrace_from_a_fault_has_every_line_and_local(flags, tmp_path):
    signed = build(tmp_path, flags)
    each_local = "frame apply all -s -q print local"
    kept = ["frame function in_register", "print kept", "print $at(text)"]
    said = gdb(signed, "continue", "backtrace", each_local, *kept)
    backtrace, values = said[said.index("#0 ") :].split("\n$1 = ")
    assert "unsplit.s:4" in backtrace.partition("\n")[0]
    frames = re.findall(r"(?m)^#\d+ +(0x\w+) in (\w+) \(.*\) at .*debugged\.c:(\d+)$", backtrace)
    assert [(name, int(line)) for _, name, line in frames] == CALLS, said
    assert "<signal handler called>" in backtrace and "qsort" in backtrace
    printed = re.findall(r"(?m)^\$\d+ = (?:0x\w+ )?(.*)$", "$1 = " + values)
    assert printed == [*"1234567", "1234", '"text"'], said

    start = int(re.search(r"with all sections offset by (0x\w+)", said)[1], 16)
    calls = [hex(int(address, 16) - start - 1) for address, _, _ in frames]
    lines = subprocess.check_output(["addr2line", "-e", signed, *calls], text=True)
    assert re.findall(r"debugged\.c:(\d+)", lines) == [str(line) for _, line in CALLS]


def test_the_backtrace_is_right_at_every_instruction_on_the_way_into_libc(tmp_path):
    step = ["stepi", "frame function main", "print local"]
    said = gdb(build(tmp_path, "-O2"), "break *in_register", "continue", *step * 60)
    assert re.findall(r"(?m)^\$\d+ = (.*)$", said) == ["7"] * 60, said
    assert " in qsort " in said


HOST = """#include <dlfcn.h>
int main(void) {
    int (*peek)(int *) = dlsym(dlopen("/m/module.so", RTLD_NOW), "peek");
    return peek(0);
}"""


@pytest.mark.slow
def test_a_backtrace_names_a_modules_function_once_its_symbols_are_loaded(tmp_path):
    source = "int peek(int *at) { return *at; }"
    module = compile_c(source, tmp_path, "gs2", ["-g", "-shared"], name="peek")
    module = loader.approve(module, tmp_path / "module.so")
    host = loader.approve(compile_c(HOST, tmp_path, "gs2", ["-g"]))
    load = f"occlum-module {module}"
    said = gdb(host, load, "continue", load, "backtrace", options=[f"--dir={tmp_path}:/m"])
    assert said.count("module.so is not loaded") == 1, said
    assert re.search(r"#0 .* peek \(at=0x0\) at .*peek\.c:1\n#1 .* main \(\)", said), said
