"""An mpx guard loads from any address, so a neighbour's data can pass it and then become code."""

import os
import signal
import subprocess
from pathlib import Path

from tests.loader import test_duties as one_stack
from tests.loader.test_split_stack import (
    EXIT,
    MMAP,
    MUNMAP,
    PIPE,
    READ,
    SPAWN,
    WAIT4,
    WRITE,
    call,
    program,
)
from tests.support import elf, loader

OPEN, BRK, LOAD_MODULE = 2, 12, 1040
MEMORY = 256 << 10
# No path reaches these bytes, so they are approved. Each page of them would end the loader with 42.
UNVERIFIED = "ud2; .rept 40; .balign 4096,0xcc; mov $231,%eax; mov $42,%edi; syscall; .endr"


def named(path):
    return f"\nmovl ${int.from_bytes(path, 'little')},data(%rip)"


# The child writes to descriptor 4, which is read at 3, and reads at 5 what is written to 6.
START_CHILD = call(PIPE, "data+32") * 2 + named(b"/c")
START_CHILD += "; lea data(%rip),%eax; mov %rax,data+16(%rip)"
START_CHILD += call(SPAWN, "data", "data+16", 0, 0, 0, 0)
LOAD = named(b"/m") + call(OPEN, "data", 0) + call(LOAD_MODULE, "%rax", "data+0x1000")
LOAD += "test %rax,%rax; jnz trap"


def host():
    """Forges its child's label at a page that the module must cover, and later loads the module."""
    snippet = START_CHILD + call(BRK, 0) + f"lea {MEMORY * 3 // 2}(%rax),%r12"
    snippet += call(MMAP, "%r12", 4096, 3, 0x32, -1, 0) + call(READ, 3, "%r12", 8)
    snippet += "mov %gs:0x10000,%rax; add %r12,%rax; mov %rax,data+64(%rip)"
    snippet += call(WRITE, 6, "data+64", 8) + call(READ, 0, "data+64", 1)
    snippet += call(MUNMAP, "%r12", 4096) + LOAD
    return program(
        snippet + call(WAIT4, -1, "data", 0, 0) + "mov data(%rip),%ebp" + call(EXIT, "%rbp")
    )


def neighbour():
    """Tells its label, which a guard leaves in its scratch, and jumps where it is told to."""
    snippet = "lea 2f(%rip),%rax; cfi_guard rax,eax; jmp *%rax; 2: cfi_label; mov %r11,data(%rip)"
    snippet += one_stack.on_data(WRITE, 4, 8) + one_stack.on_data(READ, 5, 8)
    snippet += "mov data(%rip),%rax; cfi_guard rax,eax; jmp *%rax"
    return one_stack.program(one_stack.FIND_GATE + snippet, "mpx")


def test_no_code_appears_where_an_mpx_guard_has_seen_its_label(tmp_path):
    slow = tmp_path / "slow_fetch.so"
    source = Path(__file__).with_name("slow_fetch.c")
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-fno-stack-protector", source, "-o", slow], check=True
    )
    (code,) = elf.assemble_many([UNVERIFIED], "gs2")
    module = loader.approve(elf.wrap(code, "gs2", data_address=elf.CODE + 42 * elf.PAGE))
    options = [f"--memory={MEMORY}", f"--dir={neighbour()}:/c:ro", f"--dir={module}:/m:ro"]
    command = [*loader.QEMU, "-E", f"LD_PRELOAD={slow}", *loader.command(host(), options=options)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0) as process:
        try:
            held = process.stdout.read(1)
            _, errors = process.communicate(b"x", timeout=120)
        finally:
            process.kill()
    assert (held, process.returncode) == (b"!", signal.SIGSEGV), errors
    assert b"a label forged outside the code" in errors


def test_an_mpx_thread_that_runs_only_guards_neither_holds_up_a_load_nor_is_harmed():
    spin = one_stack.on_data(WRITE, 4, 1) + "lea 2f(%rip),%rax; 2: cfi_label"
    child = one_stack.program(one_stack.FIND_GATE + spin + "; cfi_guard rax,eax; jmp *%rax", "mpx")
    module = loader.approve(elf.build("ud2", "gs2"))
    snippet = START_CHILD + call(READ, 3, "data", 1) + f"mov $10,%r14d\n3:{LOAD}; dec %r14d; jnz 3b"
    file = program(snippet + call(WAIT4, -1, 0, os.WNOHANG, 0) + "add $7,%eax" + call(EXIT, "%rax"))
    options = ["--memory=16M", f"--dir={child}:/c:ro", f"--dir={module}:/m:ro"]
    command = [*loader.QEMU, *loader.command(file, options=options)]
    result = subprocess.run(command, capture_output=True, timeout=120)
    assert (result.returncode, result.stderr) == (7, b"")
