"""For --random-heap: a copy of libc in which the files under toolchain/heap replace malloc's."""

import os
import shutil
import struct
from contextlib import suppress
from pathlib import Path

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain import _libc as libc
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._link import inputs
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._target import Target
from occlum_verify.toolchain._tools import BuildError, Scratch

# Without this, a program that never frees would get musl's bump allocator.
ARGUMENTS = ["-u", "__malloc_context"]
_FOLDER = Path(tools.HERE, "heap")
_MEMBERS = {
    "malloc/mallocng/malloc": "malloc.c",
    "malloc/mallocng/realloc": "realloc.c",
    "malloc/spare": "pages.c",
    "malloc/random": "random.c",
}
_SYMBOL = struct.Struct("<IBxH16x")  # its name, its binding and type, and its section


def libc_folder(target: Target, *, optimize: bool = True) -> str:
    plain = libc.libc_folder(target, optimize=optimize)

    def build(folder: str) -> None:
        from occlum_verify.toolchain._libc import musl
        from occlum_verify.toolchain._libc.build import LibcBuild

        shutil.copytree(plain, folder, dirs_exist_ok=True)
        with Scratch() as scratch:
            files = {member: (Path(scratch.path(".s")), True) for member in _MEMBERS}
            for member, (output, _) in files.items():
                flags = [*musl.flags(), *libc.flags_for(target), "-ftls-model=local-exec"]
                tools.run(["gcc", "-S", *flags, str(_FOLDER / _MEMBERS[member]), "-o", str(output)])
            LibcBuild(target, optimize).archive(files, folder)

    sources = [*map(str, sorted(_FOLDER.glob("*.[ch]"))), __file__]
    key = cache.key([os.path.basename(plain)], sources)
    return cache.entry(f"random-heap-{target.name}-{key}", build)


def refuse_own_malloc(command: list[str], scratch: Scratch) -> None:
    """`command` links the program without libc."""
    trace = scratch.path(".trace")
    trial = [*command, "-u", "main", "--noinhibit-exec", "-t", "-t", "-o", scratch.path(".out")]
    with suppress(BuildError):  # the real link will say why
        tools.run(trial, stdout=trace, stderr=os.devnull)
    for path, member, data in inputs.loaded(tools.read_text(trace))[0]:
        if _defines_malloc(Elf(data)):
            raise BuildError(
                f"{inputs.name_of(path, member)} has a malloc of its own, which --random-heap "
                "cannot change; build with libc's malloc"
            )


def _defines_malloc(elf: Elf) -> bool:
    names = elf.section(".strtab")
    return any(
        info >> 4 and section and names.startswith(b"malloc\0", start)
        for start, info, section in _SYMBOL.iter_unpack(elf.section(".symtab"))
    )
