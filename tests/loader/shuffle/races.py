"""Two programs that race switches until they get input, and check themselves as they go."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.loader.shuffle.written import (
    CHECK,
    FORK,
    LOAD_MODULE,
    PASS,
    SHUFFLE,
    UNLOAD_MODULE,
    VFORK,
    Watched,
    ends_with_a_call,
    in_copy,
    piece,
    switches,
)
from tests.loader.test_split_stack import (
    CLONE,
    GETPID,
    READ,
    RESTORER,
    RIP,
    SETITIMER,
    THREAD,
    WAIT4,
    YIELD,
    aim,
    call,
    edit,
    handle,
    offset,
    words,
)
from tests.support import elf, loader, toolchain

OPTIONS = ["--shuffle=10us", "--trace-shuffles"]
OPEN, SIGPROCMASK = 2, 14
EVENTS = (
    "taken returns",
    "dead words",
    "sums",
    "handlers",
    "stale addresses",
    "vforks",
    "forks",
    "modules",
)
STEPS = [0x0F05_0F05_0F05_0F05 + (n << 20) for n in range(24)]  # `syscall`, if entered off beat


def count(event):
    return f"\nlock incq data+{512 + 8 * EVENTS.index(event)}(%rip)\n"


def _sharer(name, other):
    """Two of these use one control stack. %r12 says which thread it is."""
    steps = ["call leaf", "call yielder", call(GETPID), call(YIELD)]
    body = "".join(f"{aim(0x5000)}{step}\ncmp ${other:d},%r12d; je 1f" for step in steps)
    home = "2: test %r12d,%r12d; {disp32} jz first; {disp32} jmp second"
    return piece(name, f"{body}\njmp 2f\n1:{count('taken returns')}{home}")


def _rider():
    """Leaves a word in each of 16 pages, once, and for ever returns through them by turns."""
    text = piece("rider", "{disp32} jmp leave0")
    for n in range(16):
        check = f"cmp ${n},%r12d{CHECK}{{disp32}} jmp ride"
        text += piece(f"leave{n}", f"{aim(0x10008 + (n << 12))}call leave{n + 1}; {check}")
    ride = "inc %r12d; and $15,%r12d; jnz 1f" + aim(0x8000) + call(YIELD)
    ride += "1: mov %r12d,%ecx; shl $12,%ecx; add $0x10000,%ecx; control rcx,ecx; mov %rcx,%rsp"
    return text + piece("leave16", f"ride:{count('dead words')}{ride}; ret")


def _summer():
    """Only this thread takes the timer's signal. No instruction may be skipped or run twice."""
    timer = call(SIGPROCMASK, signal.SIG_UNBLOCK, "data+160", 0, 8)
    loop = (
        "1: xor %r12d,%r12d; mov $200,%r13d\n2: lea adds(%rip),%eax; cfi_guard rax,eax; call *%rax"
    )
    loop += f"\ndec %r13d; jnz 2b; movabs ${200 * sum(STEPS) % 2**64},%rax; cmp %rax,%r12{CHECK}"
    adds = "".join(f"\nmovabs ${step},%rdx; add %rdx,%r12" for step in STEPS)
    shown = f"lea _start(%rip),%eax; mov %gs:{8 * RIP}(%edx),%rcx; cmp $0x11000,%rcx; je 1f"
    shown += f"; sub %rax,%rcx; cmp $0x4000,%rcx; jae 7777f\n1:{count('handlers')}"
    return (
        piece("summer", f"{timer}{loop}{count('sums')}{call(YIELD)}jmp 1b")
        + piece("adds", f"cfi_label{adds}\nret")
        + piece("ticked", f"cfi_label; {shown}{call(YIELD)}ret")
    )


def _prober():
    """Looks for a label where a copy of one was. A fault's handler edits the context to go on."""
    look = f"again: cfi_label{in_copy('adds')}{call(YIELD)}"
    look += "mov $0xe47be0f1,%eax; add %gs:(%r12d),%eax; jz 7777f; jmp again"
    faulted = f"cfi_label{count('stale addresses')}{edit(RIP, offset('again'))}ret"
    return piece("prober", look) + piece("faulted", faulted)


def _forker():
    ended = call(WAIT4, -1, "data+96", 0, 0) + "cmpl $7<<8,data+96(%rip)" + CHECK
    text = "1:"
    for how, event in [("lends", "vforks")] * 3 + [("copies", "forks")]:
        text += f"call {how}; test %eax,%eax; jz 2f{ended}{count(event)}"
    return (
        piece("forker", f"{text}jmp 1b\n2: call switcher{PASS}")
        + piece("lends", call(VFORK) + "ret")
        + piece("copies", call(FORK) + "ret")
        + piece("switcher", SHUFFLE + "ret")
    )


def _loader():
    """Loads a module, has it call back into a piece that switches, and unloads it."""
    text = f"movl ${int.from_bytes(b'/m', 'little')},data+16(%rip)" + call(OPEN, "data+16", 0)
    text += (
        "mov %rax,%r13\n1:" + call(LOAD_MODULE, "%r13", "data+0x1000") + "test %rax,%rax" + CHECK
    )
    text += "lea callee(%rip),%r12d; mov data+0x1008(%rip),%rax; cfi_guard rax,eax; call *%rax"
    text += "; mov data+0x1008(%rip),%rax" + call(UNLOAD_MODULE, "%rax") + "test %rax,%rax" + CHECK
    return piece("loads", f"{text}{count('modules')}jmp 1b") + piece(
        "callee", f"cfi_label{SHUFFLE}ret"
    )


def _hostile():
    text = handle(signal.SIGALRM, "ticked") + handle(signal.SIGSEGV, "faulted")
    text += f"movq ${1 << signal.SIGALRM - 1},data+160(%rip)"
    text += call(SIGPROCMASK, signal.SIG_BLOCK, "data+160", 0, 8)
    for n, name in enumerate(
        ["first", "second", "rider", "summer", "prober", "forker", "loads"], 1
    ):
        text += f"mov ${name == 'second':d},%r12d; lea -{n << 20}(%r15),%ebp"
        text += call(CLONE, THREAD, "%rbp", 0, 0, f"data+{0x800 + 8 * n}", 0)
        text += f"test %eax,%eax; js 7777f; {{disp32}} jz {name}\n"
    text += "movq $1000,data+136(%rip); movq $1000,data+152(%rip)"
    text += call(SETITIMER, 0, "data+128", 0) + call(READ, 0, "data", 8) + PASS
    text += _sharer("first", other=1) + _sharer("second", other=0)
    text += piece("leaf", "ret") + piece("yielder", call(YIELD) + "ret") + piece("back", RESTORER)
    return text + _rider() + _summer() + _prober() + _forker() + _loader()


class Trace:
    """The loader's standard error, in which all but the lines on switches is a failure."""

    def __init__(self, file):
        self.file, self.read, self.switches = file, 0, 0
        self.heard = time.monotonic()

    def update(self):
        text = os.pread(self.file.fileno(), 1 << 30, self.read)
        text = text[: text.rfind(b"\n") + 1]
        assert switches(text) == text.count(b"\n"), re.sub(b".*: switch .*\n", b"", text)
        self.heard = time.monotonic() if text else self.heard
        assert time.monotonic() - self.heard < 600, "it hangs"
        self.read += len(text)
        self.switches += switches(text)
        return self.switches


def race_hostile(least, *, sanitized=False):
    """Until there have been so many switches, and some of every event. Returns the counts."""
    seen = Counter()
    module = loader.approve(elf.build("cfi_guard r12,r12d; call *%r12; ret", "gs2"))
    options = [*OPTIONS, f"--dir={module}:/m:ro"]
    with tempfile.TemporaryFile("a+b") as errors:
        trace = Trace(errors)
        with Watched(_hostile(), *options, errors=errors, sanitized=sanitized) as watched:
            while trace.update() < least or min(seen[event] for event in EVENTS) < 3:
                time.sleep(0.05)
                assert watched.process.poll() is None, trace.update()
                assert trace.switches < least + 1_000_000, f"a thread is stuck: {seen}"
                assert all(map(ends_with_a_call, watched.look()))
                counts = words(watched.read(watched.data + 512, 8 * len(EVENTS)))
                seen = Counter(dict(zip(EVENTS, counts, strict=True)), looks=seen["looks"] + 1)
            watched.answer()
            assert watched.process.wait() == 7, trace.update()
        return seen + Counter(switches=trace.update())


def build_ordinary(folder):
    source = Path(__file__).with_name("ordinary.c")
    return loader.approve(
        toolchain.compile_files([source], folder / "a", "gs2", ["-O2", "--shuffle"])
    )


def race_ordinary(signed, least, *, sanitized=False):
    """The same for ordinary.c, which says how many rounds of each kind it made."""
    options = [*OPTIONS, f"--dir={signed.parent}:/bin:ro"]
    command = loader.command(signed, f"/bin/{signed.name}", options=options, sanitized=sanitized)
    with tempfile.TemporaryFile("a+b") as errors:
        trace, pipe = Trace(errors), subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors) as process:
            try:
                while trace.update() < least and process.poll() is None:
                    time.sleep(0.05)
                rounds = process.communicate(b"", timeout=600)[0].decode()
            finally:
                process.kill()
        assert (trace.update() >= least, process.returncode) == (True, 0)
    counts = {name: int(n) for name, n in re.findall(r"(\w+) (\d+)", rounds)}
    return Counter(counts, switches=trace.switches)
