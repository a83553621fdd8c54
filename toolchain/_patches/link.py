"""Links a patch: a module that holds a `struct description`, of toolchain/patches/patches.h."""

import copy
import hashlib

from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._link.linker import link
from occlum_verify.toolchain._link.request import Request
from occlum_verify.toolchain._patches import RECORD, SECTION, TABLE
from occlum_verify.toolchain._patches.binding import Binding
from occlum_verify.toolchain._patches.entries import routine
from occlum_verify.toolchain._patches.linked import Linked
from occlum_verify.toolchain._rewriter import rewrite
from occlum_verify.toolchain._source import Source
from occlum_verify.toolchain._target import Target
from occlum_verify.toolchain._tools import Scratch

_VERSION = 1
_GLOBAL = 1 << 4  # in a symbol's st_info
_RECORDS = f"__start_{SECTION}"

# In a patch, a record's slot is its own second half, where the program's entry is put.
_COMMON = [
    *(f'\t.section\t{SECTION},"aw",@progbits', f"\t.hidden\t{_RECORDS}"),
    *("\t.data", "\t.balign 8", f"\t.globl\t{TABLE}", f"\t.hidden\t{TABLE}", f"{TABLE}:"),
    "\t.quad\t8",
]


def link_patch(request: Request, path: str, scratch: Scratch) -> None:
    """`path` is the program's. A first link tells what the patch defines and uses."""
    program = Linked(objects.read(path))
    request.arguments += ["-z", "undefs"]
    draft = copy.copy(request)
    draft.output = scratch.path(".so")
    keep_names = ["--strip-debug", "--discard-locals"]
    draft.arguments = [*request.arguments, _object(_COMMON, request.target, scratch), *keep_names]
    link(draft, scratch)
    patch = Linked(objects.read(draft.output))
    binding = Binding(patch, program, path, scratch)
    lines = [*_tables(binding, program), *_originals(binding)]
    digest = hashlib.blake2b(repr(lines).encode(), digest_size=20)
    for name, _, _, _ in patch.elf.placed:
        digest.update(patch.elf.section(name))
    head = _head(binding, program.build_id + digest.digest())
    request.arguments.append(_object([*_COMMON, *head, *lines], request.target, scratch))
    link(request, scratch)


def _head(binding: Binding, identities: bytes) -> list[str]:
    return [
        *("\t.globl\t__occlum_patch", "\t.type\t__occlum_patch, @object", "__occlum_patch:"),
        f"\t.long\t{_VERSION},{len(binding.replacements)},{len(binding.imports)}",
        *("\t.long\t.Lreplacements-.", "\t.long\t.Limports-."),
        *(f"\t.byte\t{','.join(map(str, identities))}", "\t.long\t0", ".Ltable:", "\t.quad\t0"),
    ]


def _tables(binding: Binding, program: Linked) -> list[str]:
    names: list[str] = []

    def name(text: str) -> str:
        codes = ",".join(map(str, text.encode(errors="surrogateescape")))
        names.append(f".Lname{len(names)}:\n\t.byte\t{codes},0")
        return f"\t.long\t.Lname{len(names) - 1}-."

    lines = [".Lreplacements:"]
    for index, (_, record, target) in enumerate(binding.replacements):
        lines += [f".Lslot{index}:", "\t.quad\t0"]
        lines += [f"\t.long\t{program.records[target.address]},{target.address}"]
        lines += [f"\t.long\t{_RECORDS}+{RECORD * record}-.", name(target.name)]
    lines.append(".Limports:")
    for text, symbol in sorted(binding.imports.items(), key=lambda item: item[0].encode()):
        lines += ["\t.long\t0", f"\t.byte\t{_GLOBAL | symbol.kind},0", "\t.value\t1"]
        lines += [f"\t.quad\t{symbol.address},{symbol.size}", name(text), "\t.long\t0"]
    return lines + names


def _originals(binding: Binding) -> list[str]:
    lines = ["\t.text"]
    for symbol, index in binding.originals.items():
        code = [f"movq\t.Lslot{index}(%rip), %r11", "movq\t.Ltable(%rip), %r10"]
        code += ["addq\t(%r10), %r11", "movq\t(%r11), %r11", "jmp\t*%r11"]
        lines += [f"\t.globl\t{symbol}", f"\t.hidden\t{symbol}", routine(symbol, code)]
    return lines


def _object(lines: list[str], target: Target, scratch: Scratch) -> str:
    text = tools.UNLOADED_UNWIND_TABLES + "\n".join(lines) + "\n"
    source = Source(text, "the patch's description", target.profile, compiled=True)
    source.policy = target.policy
    output = scratch.path(".o")
    assemble(rewrite([source], target)[0], source.pack(), output, [], scratch)
    return output
