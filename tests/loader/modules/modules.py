"""Modules written in assembly, and the program that loads them by the runtime's own two calls."""

import functools
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from occlum_verify import signing
from tests.support import elf, loader, toolchain

HERE = Path(__file__).parent
ESCAPED = 66
MEMORY = "16M"
SHUFFLED = "gs2 --shuffle"

# Such a module spans over half of the addresses that MEMORY leaves for modules. So once a page is
# mapped on each side of one, the next goes to the same place.
FAR = 9 << 20

GATE = "movq %xmm0,%rcx; cfi_guard rcx,ecx; call *%rcx; SITE"
ARGUMENTS = "movq %gs:(%edi),%xmm0; xor %r9d,%r9d;" + "".join(
    f"mov %gs:{8 * place}(%edi),%{register};"
    for place, register in [(1, "rax"), (3, "rsi"), (4, "rdx"), (5, "r10"), (6, "r8"), (2, "rdi")]
)
CALL_RDI = "cfi_guard rdi,edi; call *%rdi; SITE"

# modules.h declares these, in this order.
FUNCTIONS = {
    "count": "mov $1,%eax; lock xadd %eax,data(%rip); RET",
    "spin": "movl $1,%gs:(%edi); nop; spinning: cmpl $0,%gs:(%edi); jne spinning; RET",
    "call_back": f"PUSH; {CALL_RDI}; POP; RET",
    "gate": f"{ARGUMENTS} {GATE[:-4]} returned: SITE; RET",
    "gate_then_exit": f"{ARGUMENTS} {GATE}; test %eax,%eax; jnz 1f; mov $60,%eax; {GATE}; 1: RET",
    "vfork_then": f"""movq %rsi,%xmm1; PUSH; {CALL_RDI}; test %eax,%eax; jnz 1f
        movq %xmm1,%rdi; {CALL_RDI}; 1: POP; RET""",
    "crash": "crashing: mov %gs:(%edi),%eax; RET",
    # The rest need a control area.
    "leave_word": """mov %rsp,%rdx; add $8,%edi; control rdi,edi; mov %rdi,%rsp; call 1f
        1: control rdx,edx; mov %rdx,%rsp; ret""",
    "read_word": "control rdi,edi; mov (%rdi),%rax; ret",
    "return_by_word": "mov %rsp,%rdx; control rdi,edi; mov %rdi,%rsp; ret",
    "call_on_word": """mov %rsp,%rdx; add $8,%esi; control rsi,esi; mov %rsi,%rsp
        cfi_guard rdi,edi; call *%rdi; control rdx,edx; mov %rdx,%rsp; ret""",
}
STRIDE = 0x100
WORDS = {
    "gs": {"RET": "return", "SITE": "cfi_label", "PUSH": "push %rax", "POP": "pop %rcx"},
    "gs2": {"RET": "ret", "SITE": "", "PUSH": "", "POP": ""},
}
# No path reaches these bytes, so the verifier ignores them. They end the loader itself.
SLED = f"ud2; .org 0xfe0,0x90; mov $231,%eax; mov ${ESCAPED},%edi; syscall"


def _module(snippet, note):
    (built,) = elf.assemble_with_symbols([snippet], note, data_address=FAR)
    return elf.wrap(built.code, note, data_address=FAR), built.symbols


@functools.cache
def files(note):
    """The unsigned modules for "gs" or "gs2", by name, and the symbols of the first."""
    text = "ud2\n"
    for number, body in enumerate(FUNCTIONS.values(), 1):
        if note == "gs2" or "control" not in body:
            text += f".org {number * STRIDE},0xcc; cfi_label; {body}\n"
    for word, meaning in WORDS[note].items():
        text = text.replace(word, meaning)
    good, symbols = _module(text + "ud2; .org 0xff0,0xcc", note)
    spinning, returned = (symbols[name] - elf.CODE for name in ("spinning", "returned"))
    snippets = {
        "sled": SLED,
        # A label where a thread in `spin` is, which still has no label's state.
        "labelled": f"ud2; .org {spinning},0x90; cfi_label",
        # Its `spin` loops where the gate returns to in the good one.
        "looping": f"""ud2; .org {2 * STRIDE},0x90; cfi_label; jmp 1f
            .org {returned - 8},0x90; 1: movl $1,%gs:(%edi); 2: jmp 2b""",
    }
    others = {name: _module(snippet, note)[0] for name, snippet in snippets.items()}
    return {"good": good, "tools": elf.build(text, note), **others}, symbols


@dataclass
class Folder:
    """What is granted as /bin: the program `cases`, and the modules."""

    path: Path
    options: Sequence[str] = ()

    def command(self, *args, options=(), program=None, **how):
        options = [f"--dir={self.path}:/bin:ro", f"--memory={MEMORY}", *self.options, *options]
        words = loader.command(self.path / "cases", *args, options=options, **how)
        return [str(program), *words[1:]] if program else words

    def run(self, *args, **how):
        command = self.command(*args, **how)
        return subprocess.run(command, input=b"", capture_output=True, timeout=3600)

    def start(self, *args, **how):
        pipe = subprocess.PIPE
        command = self.command(*args, **how)
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)


def compile_cases(output, profile):
    """The profile is mpx, gs1, gs2, or SHUFFLED."""
    profile, *flags = profile.split()
    sources = [HERE.parent / "cases/main.c", *sorted(HERE.glob("*_cases.c"))]
    flags = ["-O1", f"-DSPLIT_STACK={profile == 'gs2':d}", *flags]
    return toolchain.compile_files(sources, output, profile, flags)


def lay_out(path, program, profile):
    """Signs `program`, which `compile_cases` made, into the folder, with modules to suit."""
    loader.approve(program, path / "cases")
    note, other = ("gs2", "gs") if profile.startswith("gs2") else ("gs", "gs2")
    for name, data in files(note)[0].items():
        loader.approve(data, path / name)
    small = elf.build("ud2", note)
    loader.approve(small, path / "small")
    exits = "xor %edi,%edi; mov $231,%eax; mov $0x11000,%ecx; cfi_guard rcx,ecx; call *%rcx"
    code = elf.assemble(f"{exits}; cfi_label", note)
    loader.approve(elf.wrap(code, note, data=bytes(200 << 10)), path / "large")
    (path / "unsigned").write_bytes(small)
    (path / "text").write_text("#!/bin/cases\n")
    signed = (path / "small").read_bytes()
    (path / "changed").write_bytes(signed.replace(elf.UD2 * 2, b"\x90\x90" + elf.UD2, 1))
    loader.approve(small, path / "stranger", key=signing.generate_signer())
    loader.approve(elf.build("ud2", other), path / "other-policy")
    loader.approve(elf.build("ud2", "mpx"), path / "mpx")
    loader.approve(elf.build("ud2", "vault"), path / "vault")
    return Folder(path, ["--shuffle=500us"] if profile == SHUFFLED else [])
