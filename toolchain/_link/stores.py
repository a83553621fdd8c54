"""Links a program with memory stores: every object that it uses must be instrumented for them.

Objects keep their assembly, so any that was compiled without --store is made again here. libc and
the C++ library have no variant of their own: each member is instrumented when a link first uses it.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain import _libc as libc
from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._link import inputs, store_library
from occlum_verify.toolchain._link.inputs import Loaded
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._source import (
    SECTION,
    STORES_IDENT,
    has_stores,
    unpack_all,
    with_stores,
)
from occlum_verify.toolchain._target import GS_2
from occlum_verify.toolchain._tools import BuildError, Scratch

_WRAPPED = (
    *("malloc", "calloc", "realloc", "free", "aligned_alloc", "malloc_usable_size"),
    *("pthread_attr_setstack", "__clone", "__clone_apart", "__unmapself", "__reset_tls"),
    "__syscall_cp_asm",
)
# Members of libc and the unwinder that never see a store's pointer. The first few run before there
# is a thread pointer. The rest are sandboxed by hand, and are wrapped or given only the stack.
_AS_THEY_ARE = {
    *("start.o", "env-__libc_start_main.o", "env-__init_tls.o", "thread-__set_thread_area.o"),
    *("crt-shared.o", "signal-restore.o", "thread-clone.o", "thread-syscall_cp.o"),
    *("thread-__unmapself.o", "context.o"),
}


def arguments_for(
    first: list[str],
    arguments: list[str],
    libraries: list[str],
    settings: list[int],
    command: list[str],
    scratch: Scratch,
    *,
    shuffled: bool,
) -> list[str]:
    """All of ld's arguments. `command` runs ld, and `libraries` are occlum-cc's own files."""
    own = [store_library.path(shuffled=shuffled), _settings(settings, scratch)]
    wraps = [f"--wrap={name}" for name in _WRAPPED]
    folders = [each[2:] for each in arguments if each.startswith("-L")]
    start = [f"-L{scratch.folder}", *wraps, *first, *own]

    def loaded() -> list[Loaded]:
        trace = scratch.path(".trace")
        trial = [*command, *start, *arguments, *libraries, "--noinhibit-exec", "-t", "-t"]
        with suppress(BuildError):  # the real link will say why
            tools.run([*trial, "-o", scratch.path(".out")], stdout=trace, stderr=os.devnull)
        return [*dict.fromkeys(inputs.loaded(tools.read_text(trace))[0])]

    def programs(found: list[Loaded]) -> list[tuple[str, bytes, Elf]]:
        """The program's own objects that have code."""
        theirs = (each for each in found if each[0] not in (*first, *own, *libraries))
        named = ((inputs.name_of(path, member), data, Elf(data)) for path, member, data in theirs)
        return [each for each in named if each[2].code_size]

    found, remade = loaded(), {}
    for name, data, elf in programs(found):
        if settings[0] and "malloc" in elf.global_symbols():
            _refuse_own_malloc(elf, name)
        if not _is_instrumented(elf):
            remade[data] = _instrumented(data, name, scratch)
    if remade:
        from occlum_verify.toolchain._link.fallback import with_remade

        arguments = with_remade(arguments, folders, found, remade, scratch)
        for name, _, elf in programs(found := loaded()):
            if not _is_instrumented(elf):
                raise BuildError(f"{name} is named by a script, so compile it with --store")
    ours = (each for each in found if each[0] in libraries)
    members = [_member(member, data) if member else path for path, member, data in ours]
    return [*start, *arguments, "--no-whole-archive", *members]


def _is_instrumented(elf: Elf) -> bool:
    """`ld -r` may have joined objects that are with objects that are not."""
    sources = unpack_all(elf.section(SECTION))
    is_marked = STORES_IDENT.encode() in elf.section(".comment").split(b"\0")
    return is_marked and all(has_stores(each.text) for each in sources)


def _refuse_own_malloc(elf: Elf, name: str) -> None:
    if any(re.search(r"(?m)^malloc:", each.text) for each in unpack_all(elf.section(SECTION))):
        raise BuildError(
            f"{name} has a malloc of its own, so --store cannot move the heap; build with libc's "
            "malloc, or use --store=marked"
        )


def _settings(values: list[int], scratch: Scratch) -> str:
    output, name = scratch.path(".o"), "__store_settings"
    text = f".section .rodata\n.balign 8\n.global {name}\n.hidden {name}\n{name}:\n"
    assemble(text + f".quad {','.join(map(str, values))}\n", b"", output, [], scratch)
    return output


def _member(name: str, data: bytes) -> str:
    def build(folder: str) -> None:
        keeps = name in _AS_THEY_ARE or not Elf(data).code_size
        with Scratch() as scratch:
            Path(folder, name).write_bytes(data if keeps else _instrumented(data, name, scratch))

    parent = os.path.join(cache.root(), f"store-members-{libc.rewriter_key()}")
    key = hashlib.blake2b(data + name.encode(), digest_size=10).hexdigest()
    return os.path.join(cache.entry(key, build, parent), name)


def _instrumented(data: bytes, name: str, scratch: Scratch) -> bytes:
    from occlum_verify.toolchain._ir.insn import Unsupported
    from occlum_verify.toolchain._rewriter import rewrite

    old, parts = Elf(data), []
    for source in unpack_all(old.section(SECTION)):
        source.text = with_stores(source.text)
        parts.append(scratch.path(".o"))
        try:
            text = rewrite([source], GS_2)[0]
        except Unsupported as error:
            raise BuildError(f"{error.where}: {error}") from None
        assemble(text, source.pack(), parts[-1], source.assembler, scratch)
    if not parts:
        raise BuildError(f"{name} keeps no assembly, so it cannot be linked with a memory store")
    if len(parts) > 1:
        parts.append(scratch.path(".o"))
        tools.run(["ld", "-r", *parts[:-1], "-o", parts[-1]])
    new = objects.read(parts[-1])
    if _symbols(Elf(new)) != _symbols(old):
        raise BuildError(f"{name} was changed after it was compiled; compile it with --store")
    return new


def _symbols(elf: Elf) -> set[str]:
    return {each for each in elf.global_symbols() if not each.startswith(("__occlum_", "_GLOBAL_"))}
