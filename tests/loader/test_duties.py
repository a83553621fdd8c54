"""The eight duties that the policy gives the loader, each against approved but hostile programs.

cases/ has more: the gate's arguments in sweep.c, handlers in signals.c, injection in memory.c.
"""

import re
import signal
import struct
import subprocess
from pathlib import Path

import pytest

from occlum_verify import signing
from tests.support import elf, loader

READ, WRITE, UNAME, GETPID, EXIT = 0, 1, 63, 39, 231
FAULT = 128 + signal.SIGSEGV

# Leaves the gate's address in %rbx and that of `data` in %r15.
FIND_GATE = """
    lea 16(%rsp),%rbx
1:  add $16,%rbx; confine rbx,ebx; cmpq $48,(%rbx); jne 1b
    mov 8(%rbx),%rbx; lea data(%rip),%r15
"""


def call(number):
    return f"\nmov ${number},%eax; mov %rbx,%rcx; cfi_guard rcx,ecx; call *%rcx; cfi_label\n"


def on_data(number, fd, size):
    return f"\nmov ${fd},%edi; lea data(%rip),%rsi; mov ${size},%edx{call(number)}"


def exit_with(status):
    return f"\nmov ${status},%edi{call(EXIT)}"


def program(snippet, profile):
    return loader.approve(elf.build(snippet, profile))


def run(snippet, profile, **how):
    return loader.run(program(snippet, profile), options=["--memory", "1M"], **how)


class Paused:
    """A program that has told its addresses, waits for 8 bytes in `data`, and then goes on."""

    def __init__(self, profile, then=""):
        tell = "mov %rbx,data(%rip); mov %r15,data+8(%rip)" + on_data(WRITE, 1, 16)
        self.file = program(FIND_GATE + tell + on_data(READ, 0, 8) + then + exit_with(0), profile)
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            loader.command(self.file, options=["--memory", "1M"]),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
        )
        self.gate, self.data = struct.unpack("<QQ", self.process.stdout.read(16))
        self.code = self.data - elf.DATA + elf.CODE

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def resume(self, word=0):
        output, errors = self.process.communicate(struct.pack("<Q", word), timeout=600)
        return self.process.returncode, output, errors.decode()

    def mappings(self):
        lines = Path(f"/proc/{self.process.pid}/maps").read_text()
        found = re.findall(r"^(\w+)-(\w+) (...)", lines, re.MULTILINE)
        return [(int(start, 16), int(end, 16), rights) for start, end, rights in found]

    def rights(self, address):
        return next((r for start, end, r in self.mappings() if start <= address < end), None)

    def read(self, address, size):
        with open(f"/proc/{self.process.pid}/mem", "rb", buffering=0) as memory:
            memory.seek(address)
            return memory.read(size)


# ---- 1. Signature first


def test_only_a_file_signed_by_a_trusted_key_and_unchanged_runs(profile, tmp_path):
    plain = elf.build(FIND_GATE + exit_with(7), profile)
    signed = loader.approve(plain).read_bytes()
    other = loader.sign(plain, key=signing.generate_signer()).read_bytes()
    changed = signed.replace(b"\xbf\x07\0\0\0", b"\xbf\x08\0\0\0")
    messages = set()
    for content, status in [(signed, 7), (plain, 126), (other, 126), (changed, 126)]:
        (tmp_path / "file").write_bytes(content)
        result = loader.run(tmp_path / "file")
        assert result.returncode == status
        messages.add(result.stderr)
    assert len(messages) == 4


def test_a_change_to_the_file_does_not_reach_the_running_program(profile):
    with Paused(profile, exit_with(7)) as paused:
        with open(paused.file, "r+b") as file:
            file.write(b"\xcc" * paused.file.stat().st_size)
        assert paused.resume()[0] == 7


# ---- 2. Fail closed


def test_mpx_is_refused_where_the_checks_do_not_trap():
    words = loader.command(program(FIND_GATE + exit_with(7), "mpx"))
    assert subprocess.run(words).returncode == 7
    words[2] = "Skylake-Client"
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == 126
    assert "does not enforce MPX" in result.stderr


def test_the_bounds_survive_branches_and_the_gate():
    check = "lea {}(%rip),%rax; confine rax,eax" + exit_with(7)
    assert run(FIND_GATE + call(GETPID) + check.format("data"), "mpx").returncode == 7
    assert run(FIND_GATE + call(GETPID) + check.format("data-1"), "mpx").returncode == FAULT


def test_a_check_that_the_cpu_would_misread_never_runs():
    """qemu 7.2 resumes one byte late after this check. Elsewhere the program simply works."""
    result = run(FIND_GATE + "mem_guard 8(%r15)" + exit_with(7), "mpx")
    assert result.returncode == 7 or (result.returncode == 126 and b"misreads" in result.stderr)


# ---- 3. Placement


def test_the_whole_window_and_its_guards_are_reserved():
    with Paused("gs") as paused:
        base = paused.gate & -(1 << 32)
        assert base < paused.gate < paused.code < paused.data < base + (1 << 32)
        assert paused.read(base + 0x10000, 8) == struct.pack("<Q", base)
        assert paused.rights(base + 0x10000) == "r--"
        assert paused.rights(base - 4096) == paused.rights(base + (1 << 32) + 4095) == "---"
        inside = [m for m in paused.mappings() if m[1] > base and m[0] < base + (1 << 32)]
        assert [m[1] for m in inside[:-1]] == [m[0] for m in inside[1:]]


def test_bnd0_ends_at_a_guard():
    probe = """
    mov %r15,%rax
1:  mov %rax,data(%rip)""" + on_data(WRITE, 1, 8) + """
    mov data(%rip),%rax; add $4096,%rax; confine rax,eax; jmp 1b"""  # fmt: skip
    with Paused("mpx", probe) as paused:
        mappings = paused.mappings()
        status, output, _ = paused.resume()
    (last_page,) = struct.unpack("<Q", output[-8:])
    assert status == FAULT
    for guard in (paused.data - 4096, last_page + 4096):
        assert any(a <= guard and guard + 4096 <= b and r == "---" for a, b, r in mappings)


# ---- 4. Labels, and 5. No stray code


def test_each_mpx_domain_has_a_label_of_its_own():
    with Paused("mpx") as first, Paused("mpx") as second:
        for paused in (first, second):
            ids = re.findall(re.escape(elf.MAGIC) + b"(....)", paused.read(paused.code, 4096), re.S)
            assert len(ids) == 4
            assert set(ids) == {paused.read(paused.gate + 4, 4)} != {bytes(4)}
        assert first.read(first.gate, 8) != second.read(second.gate, 8)


def test_the_rest_of_the_code_and_gate_pages_traps(profile):
    with Paused(profile) as paused:
        gate, code = paused.read(paused.gate, 4096), paused.read(paused.code, 4096)
        assert gate.startswith(elf.MAGIC)
        assert gate.count(elf.MAGIC) == 1
        assert gate[14:] == b"\xcc" * (4096 - 14)
        assert code.rstrip(b"\xcc").endswith(elf.UD2)
        assert "w" not in paused.rights(paused.code) + paused.rights(paused.gate)
        near = [r for start, _, r in paused.mappings() if 0 <= start - paused.data < 1 << 30]
        assert near
        assert not any("x" in rights for rights in near)


def test_a_label_forged_in_data_is_not_executed(profile):
    """The test hands over the true label. After it comes `mov $9,%edi; exit_group`, unguarded."""
    forge = """
    movabs $0x00e7b800000009bf,%rax; mov %rax,data+8(%rip); movl $0x050f0000,data+16(%rip)
    mov %r15,%rax; cfi_guard rax,eax; jmp *%rax"""
    with Paused(profile, forge) as paused:
        status, _, errors = paused.resume(*struct.unpack("<Q", paused.read(paused.gate, 8)))
    assert status == FAULT
    assert "a label forged outside the code" in errors


# ---- 6. Every entry

GENERAL = "rax rbx rcx rdx rsi rdi rbp r8 r9 r10 r11 r12 r13 r14 r15".split()  # noqa: SIM905
DUMP_SIZE = 128 + 512 + 4 + 108


def dump():
    """Stores the general registers, the ymm registers, MXCSR and the x87 state in `data`."""
    stores = [f"mov %{name},data+{8 * n}(%rip)" for n, name in enumerate(GENERAL)]
    stores += [f"vmovdqu %ymm{n},data+{128 + 32 * n}(%rip)" for n in range(16)]
    return "\n".join(["", *stores, "stmxcsr data+640(%rip)", "fnsave data+644(%rip)", ""])


def test_a_program_starts_with_no_data_of_the_host(profile):
    state = run(dump() + FIND_GATE + on_data(WRITE, 1, DUMP_SIZE) + exit_with(0), profile).stdout
    assert state[:640] == bytes(640)
    assert struct.unpack_from("<IH2xH2xH", state, 640) == (0x1F80, 0x37F, 0, 0xFFFF)
    assert state[672:] == bytes(80)


@pytest.mark.parametrize("vectors", ["vpcmpeqd %ymm{0},%ymm{0},%ymm{0}", "pcmpeqd %xmm{0},%xmm{0}"])
def test_the_gate_changes_only_rax_rcx_and_r11_whatever_the_modes(profile, vectors):
    """The call is uname, with the direction flag set and floating-point traps unmasked."""
    kept = ["rdx", "rsi", "rbp", "r8", "r9", "r10", "r12", "r13", "r14"]
    prepare = [f"mov ${0x1100 + n},%{name}" for n, name in enumerate(kept)]
    prepare += [vectors.format(n) for n in range(16)]
    prepare += ["movl $0x6000,data(%rip); ldmxcsr data(%rip); fldcw data(%rip); fld1; std"]
    prepare += [f"lea data+{DUMP_SIZE}(%rip),%rdi"]
    snippet = FIND_GATE + "\n".join(prepare) + call(UNAME) + dump()
    state = run(snippet + on_data(WRITE, 1, DUMP_SIZE + 6) + exit_with(0), profile).stdout

    registers = dict(zip(GENERAL, struct.unpack_from("<15Q", state), strict=True))
    assert [registers[name] for name in kept] == [0x1100 + n for n in range(len(kept))]
    assert registers["rax"] == registers["r11"] == 0
    assert 0 < registers["r15"] - registers["rcx"] < elf.DATA
    assert state[128:640] == (b"\xff" * (32 if "ymm" in vectors else 16)).ljust(32, b"\0") * 16
    assert struct.unpack_from("<I", state, 640) == (0x6000,)
    assert state[672:682] == bytes(7) + b"\x80\xff\x3f"
    assert state[DUMP_SIZE:] == b"Linux\0"


def test_the_start_up_stack_and_the_fs_base_lie_in_the_region(profile):
    snippet = "mov %fs:0,%rax; mov %rax,data(%rip); mov %rsp,data+8(%rip)" + FIND_GATE
    snippet += on_data(WRITE, 1, 16) + f"mov %rsp,%rsi; mov $496,%edx{call(WRITE)}"
    output = run(snippet + exit_with(0), profile).stdout
    at_fs, rsp, argc, *words = struct.unpack_from("<64Q", output)
    assert (at_fs, argc, rsp % 16, words[1:3]) == (1, 1, 0, [0, 0])
    auxiliary = dict(zip(words[3:35:2], words[4:35:2], strict=True))
    first_header = struct.unpack_from("<IIQQ", output, 16 + auxiliary[3] - rsp)
    assert first_header == (elf.PT_LOAD, elf.RX, 0, elf.CODE)
    assert auxiliary[5] == 3


# ---- 7. The gate

JUMP_TO_GATE = f"\nmov ${GETPID},%eax; mov %rbx,%rcx; cfi_guard rcx,ecx; jmp *%rcx\n"


@pytest.mark.parametrize(
    ("address", "works"),
    [
        ("lea back(%rip),%rax", True),
        ("lea back+1(%rip),%rax", False),
        ("lea back+8(%rip),%rax", False),
        ("lea back(%rip),%rax; bts $47,%rax", False),
        ("lea 8(%rbx),%rax", False),
        ("movl $0x1b841f0e,data(%rip); incl data(%rip); mov %r15,%rax", False),
        ("xor %eax,%eax", False),
    ],
)
def test_the_gate_returns_only_to_a_label(profile, address, works):
    snippet = f"{FIND_GATE}{address}; push %rax{JUMP_TO_GATE}back: cfi_label{exit_with(7)}"
    result = run(snippet, profile)
    assert result.returncode == (7 if works else FAULT)
    assert works or b"return address that is not a label" in result.stderr


@pytest.mark.parametrize("offset", [-512, -4])
def test_the_gate_survives_a_stack_pointer_in_a_guard(profile, offset):
    result = run(f"{FIND_GATE}lea {offset}(%r15),%rsp{JUMP_TO_GATE}", profile)
    assert result.returncode == FAULT
    assert b"%rsp outside its data" in result.stderr


@pytest.mark.parametrize("number", [101, 310, 311, 154, 425, 0x40000000 + EXIT, -1])
def test_calls_off_the_allow_list_return_enosys(number):
    """ptrace, process_vm_*, modify_ldt, io_uring, and x32's exit."""
    snippet = FIND_GATE + call(number) + f"neg %eax; mov %eax,%edi{call(EXIT)}"
    assert run(snippet, "gs").returncode == 38


# ---- 8. Faults and signals


@pytest.mark.parametrize("rsp", [0, 1 << 63, -8])
def test_a_fault_is_survived_with_any_stack_pointer(profile, rsp):
    result = run(f"movabs ${rsp},%rsp; std; ud2", profile)
    assert result.returncode == 128 + signal.SIGILL
    assert b"SIGILL at program address 0x1013" in result.stderr


@pytest.mark.parametrize("depth", [0x100, 0xBF00, 0xBFF8, 0x17F00])
def test_a_stack_pointer_aimed_into_the_signal_stack_does_no_harm(profile, depth):
    with Paused(profile, "mov data(%rip),%rsp; ud2") as paused:
        tops = [b for a, b, rights in paused.mappings() if b - a == 0x18000 and rights == "rw-"]
        assert tops
        status, _, errors = paused.resume(tops[0] - depth)
    assert status == 128 + signal.SIGILL
    assert "SIGILL at program address" in errors


def test_a_program_that_spins_with_no_stack_can_be_killed(profile):
    with Paused(profile, on_data(WRITE, 1, 1) + "xor %esp,%esp; 1: jmp 1b") as paused:
        paused.process.stdin.write(bytes(8))
        paused.process.stdin.flush()
        assert paused.process.stdout.read(1) == b"\0"
        paused.process.terminate()
        assert paused.process.wait(600) == 128 + signal.SIGTERM


def test_a_fault_in_a_guard_reports_no_value(profile):
    result = run("movabs $0x123456789000,%rax; cfi_guard rax,eax; jmp *%rax", profile)
    assert result.returncode == FAULT
    assert result.stderr.endswith(b"a cfi_guard stopped a jump, call or return\n")
    assert b"6789000" not in result.stderr


def test_the_report_does_not_say_which_step_of_a_guard_failed():
    """The guard's load faults, or loads a value below the label, or one above it."""
    reports = set()
    for target in ("lea data-8(%rip)", "lea data(%rip)", "lea data+8(%rip)"):
        result = run(f"movq $-1,data+8(%rip); {target},%rax; cfi_guard rax,eax; jmp *%rax", "mpx")
        reports.add(result.stderr.partition(b"SIGSEGV at program address")[2])
    assert len(reports) == 1
    assert b"cfi_guard" in reports.pop()


def test_signals_wait_until_a_guard_is_past(sandbox):
    listing = subprocess.check_output(["objdump", "-d", sandbox.bin / "unsigned"], text=True)
    code = re.findall(r"^ +(\w+):\t[\w ]+\t(.*)", listing, re.MULTILINE)
    inner = {"gs": 5, "mpx": 4}[sandbox.profile]
    inside = {
        int(address, 16)
        for n, (_, text) in enumerate(code)
        if re.match(r"(jmp|call) +\*%", text)
        for address, _ in code[n + 1 - inner : n + 1]
    }
    places = [int(line) for line in sandbox.run("print_interrupted_places").stdout.split()]
    assert len(places) == 400
    assert inside
    assert not inside.intersection(places)
