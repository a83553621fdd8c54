"""The six duties that policy 2 adds, each against approved but hostile programs.

cases/stacks.c has the same ground in C, and cases/sweep.c the gate's arguments.
"""

import os
import re
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import elf, loader

READ, WRITE, MMAP, MUNMAP, SIGACTION, SIGRETURN, YIELD, PAUSE = 0, 1, 9, 11, 13, 15, 24, 34
SETITIMER, GETPID, CLONE, KILL, UNAME, ARCH_PRCTL, EXIT = 38, 39, 56, 62, 63, 158, 231
PIPE, NANOSLEEP, WAIT4, SPAWN = 22, 35, 61, 1000
THREAD = 0x90F00  # CLONE_VM, _FS, _FILES, _SIGHAND, _THREAD and _SETTLS
FAULT = 128 + signal.SIGSEGV
AREA = 1 << 32
EFAULT, EAGAIN = 14, 11

# Leaves the gate's offset in %rbx.
FIND_GATE = """
    lea 16(%r15),%ebx
1:  add $16,%ebx; cmpq $48,%gs:(%ebx); jne 1b
    mov %gs:8(%ebx),%rbx
"""


def call(number, *arguments, how="call"):
    """An argument is a number, a register, or a symbol, whose offset is passed."""
    lines = [""]
    registers = ["rdi", "rsi", "rdx", "r10", "r8", "r9"]
    for register, value in zip(registers, arguments, strict=False):
        if isinstance(value, int):
            lines += [f"mov ${value},%{register}"]
        elif value.startswith("%"):
            lines += [f"mov {value},%{register}"]
        else:
            lines += [f"lea {value}(%rip),%eax; mov %rax,%{register}"]
    return "\n".join(
        [*lines, f"mov ${number},%eax; mov %rbx,%rcx; cfi_guard rcx,ecx; {how} *%rcx\n"]
    )


def aim(offset):
    return f"\nmov ${offset},%ecx; control rcx,ecx; mov %rcx,%rsp\n"


def handle(number, handler="handler", restorer="restorer", flags=0):
    fields = f"""
    lea {handler}(%rip),%eax; mov %rax,data+256(%rip); movq ${flags},data+264(%rip)
    lea {restorer}(%rip),%eax; mov %rax,data+272(%rip)"""
    return fields + call(SIGACTION, int(number), "data+256", 0, 8)


RESTORER = f"\nrestorer: cfi_label; cfi_guard rax,eax; call *%rax{call(SIGRETURN)}ud2\n"
EXIT_WITH_ERRNO = "\nneg %eax" + call(EXIT, "%rax")
WAIT = call(WRITE, 1, "data", 1) + call(READ, 0, "data", 8)
RAISE = call(GETPID) + call(KILL, "%rax", int(signal.SIGUSR1))


def program(snippet):
    return loader.approve(elf.build(FIND_GATE + snippet, "gs2"))


def run(snippet, memory="1M", options=()):
    return loader.run(program(snippet), options=["--memory", memory, *options])


def words(data):
    return struct.unpack(f"<{len(data) // 8}Q", data)


class Running:
    """A loader in `self.process`, which ends with the `with` block."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def hear(self):
        assert self.process.stdout.read(1)

    def read(self, address, size):
        with open(f"/proc/{self.process.pid}/mem", "rb", buffering=0) as memory:
            memory.seek(address)
            return memory.read(size)


class Running(Running):
    """A program that has told where it lies, and its memory as the kernel has it."""

    def __init__(self, snippet, command=loader.command):
        tell = """
        lea data(%rip),%rax; mov %rax,data(%rip); mov %gs:0x10008,%rax; mov %rax,data+8(%rip)"""
        (done,) = elf.assemble_with_symbols(
            [FIND_GATE + tell + call(WRITE, 1, "data", 16) + snippet], "gs2"
        )
        pipe = subprocess.PIPE
        signed = loader.approve(elf.wrap(done.code, "gs2"))
        self.process = subprocess.Popen(
            command(signed), stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0
        )
        self.data, self.control = words(self.process.stdout.read(16))
        self.base = self.data & -AREA
        calls = re.finditer(rb"\xff[\xd0\xd1]", done.code)  # through %rax and %rcx
        places = {elf.CODE + found.end() for found in calls}
        places |= {place for name, place in done.symbols.items() if name.startswith("site")}
        self.symbols = {name: self.data - elf.DATA + place for name, place in done.symbols.items()}
        self.sites = {self.data - elf.DATA + place for place in places}

    def finish(self):
        _, errors = self.process.communicate(bytes(8), timeout=600)
        return self.process.returncode, errors.decode()

    def mappings(self, start, end):
        lines = Path(f"/proc/{self.process.pid}/maps").read_text()
        found = re.findall(r"^(\w+)-(\w+) (....)", lines, re.MULTILINE)
        every = [(int(a, 16), int(b, 16), rights) for a, b, rights in found]
        return [(a, b, rights) for a, b, rights in every if b > start and a < end]

    def control_words(self):
        """All that the area holds but zeros, with every thread stopped."""
        self.process.send_signal(signal.SIGSTOP)
        assert os.WIFSTOPPED(os.waitpid(self.process.pid, os.WUNTRACED)[1])
        area = self.mappings(self.control, self.control + AREA)
        held = b"".join(self.read(a, b - a) for a, b, rights in area if rights != "---p")
        self.process.send_signal(signal.SIGCONT)
        return set(words(held)) - {0}


# ---- The control area


def test_the_area_is_aligned_guarded_apart_from_the_window_and_never_executable():
    with Running(WAIT) as running:
        running.hear()
        start, end = running.control - 4096, running.control + AREA + 4096
        area = running.mappings(start, end)
        assert running.control % AREA == 0
        assert abs(running.control - running.base) >= 2 * AREA
        assert area[0][0] <= start
        assert area[-1][1] >= end
        assert [m[1] for m in area[:-1]] == [m[0] for m in area[1:]]
        assert [m[2] for m in area] == ["---p", "rw-p", "---p"]
        assert running.mappings(running.base + 0x10008, running.base + 0x10010)[0][2] == "r--p"


@pytest.mark.parametrize("offset", [8, 0x1000, 0x7FFF_FFF8, 0xFFFF_FFF8])
@pytest.mark.parametrize("transfer", ["call f", "lea f(%rip),%eax; cfi_guard rax,eax; call *%rax"])
def test_a_call_works_anywhere_in_the_area(offset, transfer):
    assert run(f"{aim(offset)}{transfer}{call(EXIT, 7)}ud2; f: cfi_label; ret").returncode == 7


@pytest.mark.parametrize(("memory", "stack"), [("1M", "8M"), ("1G", "2G")])
def test_the_first_control_stack_is_as_large_as_the_stack_and_no_other_stacks(memory, stack):
    """It lies above the offsets of all data or, if there is no room there, at its stack's own."""
    snippet = dump() + call(MMAP, 0, 4096, 3, 0x22, -1, 0) + "mov %rax,data+64(%rip)\nDONE"
    registers, (last_page,), base, control = dumped(
        snippet, 72, [f"--memory={memory}", f"--stack={stack}"]
    )
    if stack == "8M":
        assert registers["rsp"] - control - (8 << 20) > last_page
    else:
        assert registers["rsp"] - control == registers["r15"] - base - 4096


def test_an_untouched_word_reads_as_zero():
    snippet = aim(0x1234_5678) + "mov (%rsp),%rax; add $7,%rax" + call(EXIT, "%rax")
    assert run(snippet).returncode == 7


@pytest.mark.parametrize("transfer", ["call f", "lea f(%rip),%eax; cfi_guard rax,eax; call *%rax"])
def test_a_call_below_the_area_ends_the_process_whatever_it_handles(transfer):
    snippet = handle(signal.SIGSEGV) + aim(0) + transfer + "; ud2; f: handler: cfi_label"
    result = run(snippet + aim(4096) + call(EXIT, 7) + "ud2" + RESTORER)
    assert result.returncode == FAULT
    assert result.stderr.endswith(b"its control stack ran off the end of the control area\n")


def touch(count, stride):
    """Calls at `count` places of the area, and exits with 7."""
    return f"""
    mov ${count},%r12d; mov $0x800,%r13d
1:  mov %r13d,%ecx; control rcx,ecx; mov %rcx,%rsp; call 2f
2:  add ${stride},%r13d; dec %r12d; jnz 1b""" + call(EXIT, 7)  # fmt: skip


CANNOT_GROW = b"its control stack cannot grow within the limits on memory and mappings\n"


@pytest.mark.parametrize(("memory", "options"), [("1M", []), ("1G", ["--total-memory=1M"])])
def test_control_pages_count_as_memory(memory, options):
    assert run(touch(200, 4096), memory, options).returncode == 7
    result = run(touch(257, 4096), memory, options)
    assert result.returncode == FAULT
    assert result.stderr.endswith(CANNOT_GROW)


@pytest.mark.parametrize("first", ["heap", "control"])
def test_the_heap_and_the_control_area_share_one_limit(first):
    heap = call(MMAP, 0, 600 << 10, 3, 0x22, -1, 0)
    if first == "heap":
        assert run(heap + touch(50, 4096)).returncode == 7
        assert run(heap + touch(150, 4096)).stderr.endswith(CANNOT_GROW)
    else:
        then = heap + "shr $63,%rax" + call(EXIT, "%rax")
        for pages, failed in [(50, 0), (150, 1)]:
            assert run(touch(pages, 4096).replace(call(EXIT, 7), then)).returncode == failed


def test_endless_recursion_with_no_data_stack_ends_with_a_message():
    result = run("1: call 1b; ud2")
    assert result.returncode == FAULT
    assert result.stderr.endswith(CANNOT_GROW)


def test_scattered_control_pages_cannot_use_up_the_hosts_mappings():
    """The share of mappings stops it, and not the host, whose refusal has another message."""
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    result = run(touch(min(limit, 100_000), 0x8000), "2G")
    if limit > 240_000:  # the area has too little room to reach that
        assert result.returncode == 7
    else:
        assert CANNOT_GROW in result.stderr
        assert b"the share of the host's mappings is used up" in result.stderr


# ---- Nothing else writes it


@pytest.mark.parametrize("address", ["%rsp", "%r15", "%r12"])
def test_the_gate_takes_no_real_address(address):
    """Of the control stack, of the data stack, and of the data, whose offset is accepted."""
    snippet = "lea data(%rip),%r12" + call(UNAME, address) + EXIT_WITH_ERRNO
    assert run(snippet).returncode == EFAULT
    assert run(call(UNAME, "data") + EXIT_WITH_ERRNO).returncode == 0


def racer(name):
    """Every way back leads to `again`, and counts if it is the other thread's way."""
    steps = ["call leaf", "call yielder", call(GETPID), call(YIELD)]
    return f"\n{name}:" + "".join(
        f"""
        {step}
        site_{name}{n}: cmp ${name == "second":d},%r12d; jne crossed; test %r13d,%r13d; jnz again
        {aim(0x5000)}"""
        for n, step in enumerate(steps)
    )


# %r12 says which thread it is, %r13 that it is in a handler, and %r14 where its data stack is.
RACE = f"""
    {handle(signal.SIGALRM, "leaf", "stub", flags=0x4000_0000)}
    movq $0,data+64(%rip); movq $0,data+72(%rip); movq $200,data+136(%rip); movq $200,data+152(%rip)
    xor %r12d,%r12d; mov %r15d,%r14d; lea -0x200000(%r15),%ebp
    {call(CLONE, THREAD, "%rbp", 0, 0, "data", 0)}
    test %eax,%eax; jnz 1f; inc %r12d; mov %ebp,%r14d; jmp again
1:  {call(SETITIMER, 0, "data+128", 0)}
    jmp again
crossed: lock incq data+64(%rip)
again: xor %r13d,%r13d; mov %r14d,%ecx; confine rcx,ecx; mov %rcx,%r15
    {aim(0x5000)}
    test %r12d,%r12d; jnz second
    {racer("first")}
    jmp again
    {racer("second")}
    jmp again
leaf: cfi_label; ret
yielder: {call(YIELD)} ret
stub: cfi_label; lock incq data+72(%rip); mov $1,%r13d; cfi_guard rax,eax; call *%rax
    test %r13d,%r13d; jz again
    {call(SIGRETURN)}
    jmp again
"""


def watch_the_race(running):
    """Looks at the area until the threads have taken each other's returns, and signals, a lot."""
    seen, looks = set(), 0
    while looks < 50 or min(words(running.read(running.data + 64, 16))) < 1000:
        time.sleep(0.002)
        assert running.process.poll() is None, running.finish()
        seen |= running.control_words()
        looks += 1
    assert seen <= running.sites
    assert len(seen) > 1


@pytest.mark.parametrize("sanitized", [False, True])
def test_threads_that_share_a_control_stack_leave_only_return_sites_in_it(sanitized):
    with Running(RACE, lambda signed: loader.command(signed, sanitized=sanitized)) as running:
        watch_the_race(running)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    loader.loader()
    path = tmp_path_factory.mktemp("host") / "careless_host"
    sources = [Path(__file__).with_name("careless_host.c"), loader.SOURCE / "libocclum-loader.a"]
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{loader.SOURCE}/include"]
    subprocess.run(["gcc", *flags, *sources, "-lsodium", "-pthread", "-o", path], check=True)
    return path


def test_a_hosts_handlers_put_no_frame_in_the_area(host):
    """Each byte of input makes the host send every signal to each of its threads."""
    spin = "1: call leaf; site: incq data+64(%rip); jmp 1b; leaf: ret"
    with Running(spin, lambda signed: [host, "signals", loader.trust(), signed]) as running:
        for _ in range(20):
            running.process.stdin.write(b"!")
            running.hear()
            calls = running.read(running.data + 64, 8)
            while running.read(running.data + 64, 8) == calls:
                time.sleep(0.001)
            assert running.control_words() == {running.symbols["site"]}


@pytest.mark.parametrize(
    ("mistake", "emulator", "message"),
    [
        ("replace", [], "lacks SA_ONSTACK"),
        # The emulator's address 0 is not the kernel's, and so can be mapped with no privilege.
        ("zero", [*loader.QEMU, "-B", "0x1000000000"], "needs address 0 to fault"),
    ],
)
def test_a_host_where_ret_is_unsafe_runs_only_policy_1(host, mistake, emulator, message):
    def outcome(mode, signed):
        words = [*(emulator if mode == mistake else []), host, mode, loader.trust(), signed]
        return subprocess.run(words, capture_output=True, text=True, input="").stdout

    trapped = f"status {signal.SIGILL:d}\n"
    assert outcome("none", program("")) == trapped
    assert outcome(mistake, loader.approve(elf.build("", "gs"))) == trapped
    assert re.match(f"refused: .*{message}", outcome(mistake, program("")))


# ---- Address 0, and the base page


@pytest.mark.parametrize(
    ("snippet", "message"),
    [
        ("ret", b"at a return: there is no return address on its control stack"),
        (aim(0x7000) + "ret", b"at a return: there is no return address on its control stack"),
        (call(GETPID, how="jmp"), b"entered the gate with no return address"),
        (aim(0x7000) + call(GETPID, how="jmp"), b"entered the gate with no return address"),
    ],
)
def test_a_return_to_nowhere_ends_the_process_whatever_it_handles(snippet, message):
    result = run(
        f"{handle(signal.SIGSEGV)}{snippet}\nhandler: cfi_label{call(EXIT, 7)}ud2{RESTORER}"
    )
    assert result.returncode == FAULT
    assert message in result.stderr


def test_a_domain_of_policy_1_has_no_control_area():
    snippet = "mov %gs:0x10008,%rax; rol %rax; cmp $1,%rax; jne trap; xor %ecx,%ecx; div %ecx"
    assert loader.run(loader.approve(elf.build(snippet, "gs"))).returncode == 128 + signal.SIGFPE


def test_a_window_is_reused_with_nothing_of_its_last_domain(tmp_path):
    """Children tell their base page, and what was in their control area before they wrote there.

    Child 1 is of policy 1. Child 2 keeps to its first control page, and child 3 does not.
    """
    bases = "mov %gs:0x10000,%rax; mov %rax,data(%rip); mov %gs:0x10008,%rax; mov %rax,data+8(%rip)"
    tell = bases + call(WRITE, 1, "data", 24) + call(EXIT, 0)
    look = "\nmov (%rsp),%rax; or %rax,data+16(%rip)"
    near = f"lea -8(%rsp),%ecx; control rcx,ecx; mov %rcx,%rsp{look}"
    near += "; lea 8(%rsp),%ecx; control rcx,ecx; mov %rcx,%rsp; call 1f; 1:"
    for name, looks in [("2", near), ("3", near + aim(0x7008) + look + aim(0x7010))]:
        loader.approve(elf.build(FIND_GATE + looks + tell, "gs2"), tmp_path / name)
    old = FIND_GATE.replace("%r15", "%rsp") + bases + "; lea data(%rip),%r12"
    old += call(WRITE, 1, "%r12", 24) + "cfi_label" + call(EXIT, 0) + "cfi_label"
    loader.approve(elf.build(old, "gs"), tmp_path / "1")

    order = "2233211312"
    parent = "movq $20000000,data+72(%rip)"  # time for each child's window to be wiped
    for name in order:
        parent += f"\nmovl ${int.from_bytes(b'/d/' + name.encode(), 'little')},data(%rip)"
        parent += "; lea data(%rip),%eax; mov %rax,data+16(%rip)"
        parent += call(SPAWN, "data", "data+16", 0, 0, 0, 0) + call(WAIT4, -1, 0, 0, 0)
        parent += call(NANOSLEEP, "data+64", 0)
    reuses = set()
    while len(reuses) < 9:
        output = run(parent + call(EXIT, 0), options=["--dir", f"{tmp_path}:/d:ro"]).stdout
        last = {}
        for name, (base, control, word) in zip(
            order, struct.iter_unpack("<3Q", output), strict=True
        ):
            assert (control == 1 << 63, control % AREA, word) == (name == "1", 0, 0)
            if base in last:
                reuses.add(last[base] + name)
            last[base] = name


# ---- Every entry

DUMPED = ["rax", "rcx", "rdx", "rsi", "rdi", "r11", "r15", "rsp"]


def dump(at=0):
    return "".join(f"\nmov %{name},data+{at + 8 * n}(%rip)" for n, name in enumerate(DUMPED)) + "\n"


def dumped(snippet, size=64, options=()):
    """The registers, the rest of the data, and the bases of the window and of the control area."""
    bases = call(WRITE, 1, "data", size) + "".join(
        f"mov %gs:{slot},%rax; mov %rax,data(%rip)" + call(WRITE, 1, "data", 8)
        for slot in (0x10000, 0x10008)
    )
    result = run(snippet.replace("DONE", bases + call(EXIT, 0) + "ud2\n"), options=options)
    assert result.returncode == 0, result.stderr
    *data, base, control = words(result.stdout)
    return dict(zip(DUMPED, data, strict=False)), data[8:], base, control


def copy(source, count, at=64):
    """Copies words from the offset in a 32-bit register to the data."""
    return "".join(
        f"\nmov %gs:{8 * n}(%{source}),%rax; mov %rax,data+{at + 8 * n}(%rip)" for n in range(count)
    )


def test_a_program_starts_with_two_stacks_and_only_offsets():
    registers, stack, base, control = dumped(dump() + copy("r15d", 36) + "\nDONE", 64 + 8 * 36)
    assert (registers["r15"] & -AREA, registers["r15"] % 16) == (base, 0)
    assert (registers["rsp"] & -AREA, registers["rsp"] % 8) == (control, 0)
    assert stack[0] == 1
    assert stack[1] > registers["r15"] - base
    assert max(stack) < AREA


def test_the_gate_keeps_both_stacks_and_leaves_no_address():
    snippet = "movq $-1,-8(%r15)" + dump(64) + call(GETPID) + dump()
    after, before, _, _ = dumped(snippet + "mov -8(%r15),%rax; mov %rax,data+64(%rip)\nDONE", 128)
    assert (after["rcx"], after["r11"], after["r15"], after["rsp"]) == (0, 0, *before[6:])
    assert before[0] == 2**64 - 1


def test_the_gate_can_be_a_tail_call():
    assert run(f"call f{call(EXIT, 7)}ud2; f:{call(GETPID, how='jmp')}").returncode == 7


def test_the_thread_pointer_is_set_and_read_as_an_offset():
    snippet = call(ARCH_PRCTL, 0x1002, "data+72") + call(ARCH_PRCTL, 0x1003, "data+64")
    snippet += "lea data+72(%rip),%eax; mov %rax,%fs:0\nDONE"
    _, (read, stored), _, _ = dumped(snippet, 80)
    assert 0 < read == stored < AREA


@pytest.mark.parametrize("owner", [0, "data+0x1800"])
def test_a_thread_starts_on_the_control_stack_that_its_owner_has(owner):
    snippet = call(CLONE, THREAD, "data+0x1000", 0, 0, "data", owner)
    snippet += f"test %eax,%eax; jz 1f{call(PAUSE)}ud2\n1:{dump()}"
    snippet += "lea data(%rip),%eax; mov %rax,data+64(%rip)\nDONE"
    registers, (data,), base, control = dumped(snippet, 72)
    assert registers["r15"] == base + data + 0x1000
    assert registers["rsp"] == control + data + (0x1800 if owner else 0x1000) - 4096
    assert registers["rcx"] == 0


@pytest.mark.parametrize(("stack", "owner"), [("%r15", 0), ("data", "%rsp"), ("data", 8), (0, 0)])
def test_a_thread_gets_no_stack_outside_the_data(stack, owner):
    snippet = call(CLONE, THREAD, stack, 0, 0, "data", owner) + EXIT_WITH_ERRNO
    assert run(snippet).returncode == EFAULT


def test_a_thread_is_refused_if_its_control_stack_cannot_be_had():
    fill = "1:" + call(MMAP, 0, 4096, 3, 0x22, -1, 0) + "test %rax,%rax; jns 1b"
    snippet = fill + call(CLONE, THREAD, "data+0x1000", 0, 0, "data", 0) + EXIT_WITH_ERRNO
    assert run(snippet).returncode == EAGAIN


def test_a_way_back_that_is_wiped_during_a_call_is_not_taken():
    """One thread waits in the gate, while the other unmaps its stack."""
    snippet = call(MMAP, 0, 0x10000, 3, 0x22, -1, 0) + "mov %rax,%r12; lea 0x10000(%rax),%rbp"
    snippet += call(CLONE, THREAD, "%rbp", 0, 0, "data", 0) + "test %eax,%eax; jnz 1f"
    snippet += call(PIPE, "data+32") + "movb $1,data+48(%rip); mov data+32(%rip),%ebp"
    snippet += call(READ, "%rbp", "data", 1) + "woken:" + call(EXIT, 7)
    snippet += "1: cmpb $1,data+48(%rip); jne 1b" + WAIT + call(MUNMAP, "%r12", 0x10000)
    snippet += "mov data+36(%rip),%ebp" + call(WRITE, "%rbp", "data", 1) + call(PAUSE)
    with Running(snippet) as running:
        running.hear()
        while running.symbols["woken"] not in running.control_words():
            time.sleep(0.002)
        status, errors = running.finish()
    assert status == FAULT
    assert "no return address" in errors


FRAME = 1072  # the bytes of a ucontext, a siginfo and the vector registers
REGISTERS = 5  # the index in a ucontext of its first; then as in <sys/ucontext.h>
R15, RSP, RIP = (REGISTERS + n for n in (7, 15, 16))


def frame_after(spoil):
    """What a handler finds after a trap, with the stack pointers as `spoil` leaves them."""
    snippet = handle(signal.SIGILL) + "mov %r15d,%eax; mov %rax,data+64(%rip)"
    snippet += f"; mov %rsp,data+72(%rip); lea here(%rip),%eax; mov %rax,data+80(%rip); {spoil}"
    snippet += "\nhere: ud2; handler: restorer: cfi_label" + dump() + copy("edx", 24, 96)
    snippet += "; mov %gs:16(%esi),%rax; mov %rax,data+88(%rip)\nDONE"
    registers, (stack, rsp, here, address, *context), base, control = dumped(snippet, 96 + 8 * 24)
    assert registers["r15"] == base + registers["rdx"]
    assert registers["rdx"] % 16 == 0
    assert registers["rdi"] == signal.SIGILL
    assert registers["rax"] == here + 2
    assert (registers["rsp"] & -AREA, registers["rsp"] % 8) == (control, 0)
    assert context[RIP] == address == here
    assert 256 + FRAME <= context[RSP] - registers["rdx"] < 256 + FRAME + 32
    return context[RSP] - stack, registers["rsp"] - rsp, context[R15] - (rsp - control)


@pytest.mark.parametrize(
    ("spoil", "moved"),
    [
        ("", (0, 0, 0)),
        ("lea -3(%rsp),%rsp", (0, -8, -3)),
        ("sub $64,%r15d; bts $63,%r15", (-64, 0, 0)),
        ("lea -64(%r15),%rsp; xor %r15d,%r15d", (-64, -64)),
        ("xor %esp,%esp", (0, 0)),
        ("mov %gs:0x10008,%rax; lea -8(%rax),%rsp", (0, 0)),
        ("movabs $1<<63,%rsp", (0, 0)),
    ],
)
def test_a_handler_starts_with_a_labels_state_whatever_it_interrupts(spoil, moved):
    assert frame_after(spoil)[: len(moved)] == moved


@pytest.mark.parametrize("spoil", ["xor %r15d,%r15d", "mov %gs:0x10000,%rsp"])
def test_no_handler_runs_with_no_data_stack(spoil):
    snippet = f"{handle(signal.SIGILL)}{spoil}; ud2; handler: cfi_label{call(EXIT, 7)}ud2{RESTORER}"
    assert run(snippet).returncode == 128 + signal.SIGILL


@pytest.mark.parametrize("restorer", ["restorer+8", "site", "data"])
def test_a_restorer_must_be_a_label(restorer):
    def status(name):
        snippet = handle(signal.SIGUSR1, restorer=name) + RAISE + "site:" + call(EXIT, 7)
        return run(snippet + "ud2; handler: cfi_label; ret" + RESTORER).returncode

    assert (status("restorer"), status(restorer)) == (7, FAULT)


def edit(index, value):
    return f"\n{value},%rax; mov %rax,%gs:{8 * index}(%edx)\n"


def offset(symbol):
    return f"lea {symbol}(%rip),%eax; mov %rax"


@pytest.mark.parametrize(
    ("cause", "edits", "status"),
    [
        (RAISE, "", 7),
        (RAISE, edit(REGISTERS, "mov $1"), 7),  # at the gate's return
        (RAISE, edit(RIP, offset("label")), 8),
        (RAISE, edit(RIP, offset("label")) + edit(R15, "mov $-3"), 8),
        (RAISE, edit(RIP, "lea label(%rip)"), FAULT),
        (RAISE, edit(RIP, offset("label+8")), FAULT),
        (RAISE, edit(RIP, offset("site")), FAULT),
        (RAISE, edit(RSP, "mov %r15"), FAULT),
        (RAISE, edit(RSP, "mov $0x10000"), FAULT),
        ("ud2", edit(RIP, offset("label")), 8),
        ("nop; ud2", edit(REGISTERS, "mov $1"), FAULT),
        ("jmp 1f; .byte 0xff,0xd1; 1: ud2", edit(REGISTERS, "mov $1"), FAULT),  # as after a call
    ],
)
def test_an_edited_context_resumes_at_a_label_or_at_the_gates_return(cause, edits, status):
    snippet = handle(signal.SIGUSR1) + "site:" + handle(signal.SIGILL) + cause + call(EXIT, 7)
    snippet += "ud2; label: cfi_label; movq $0,-8(%r15)" + call(EXIT, 8)
    assert run(f"{snippet}ud2; handler: cfi_label{edits}\nret{RESTORER}").returncode == status


def test_an_edited_context_gets_a_labels_state():
    edits = edit(RIP, offset("label")) + edit(RSP, offset("data+64")) + edit(R15, "mov $-0x1003")
    snippet = handle(signal.SIGILL) + f"ud2; handler: cfi_label{edits}ret{RESTORER}"
    snippet += f"label: cfi_label{dump()}lea data+64(%rip),%rax; mov %rax,data+64(%rip)\nDONE"
    registers, (stack,), _, control = dumped(snippet, 72)
    assert (registers["r15"], registers["rsp"]) == (stack, control + AREA - 0x1008)


def test_a_fault_is_reported_at_its_offset():
    assert run("movl $0,%gs:8").stderr.endswith(b"bad access to 0x8 (a null pointer)\n")
