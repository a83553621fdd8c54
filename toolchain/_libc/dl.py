"""Builds the dynamic linker under libc/dl into the cache.

It is no part of libc.a, from which ld would take it for any program.
"""

import os
from pathlib import Path

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain import _libc as libc
from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._target import Target

FOLDER = Path(tools.HERE, "libc", "dl")
NO_UNWINDER = "dl-unwind.o"  # the one of the objects that a host with an unwinder leaves out
_START, _NAMES = "start", "libc_names"


def host_objects(target: Target, *, optimize: bool = True) -> list[str]:
    """What a host has in place of start.o: its own entry point, and then the dynamic linker."""
    names = [_START, *sorted({each.stem for each in FOLDER.glob("*.c")} - {_START}), _NAMES]
    library = libc.libc_folder(target, optimize=optimize)
    key = cache.key([library], [__file__, *map(str, sorted(FOLDER.iterdir()))])

    def build(folder: str) -> None:
        from occlum_verify.toolchain._libc.build import LibcBuild

        table = Path(folder, f"{_NAMES}.s")
        table.write_text(_table_of_names(os.path.join(library, "libc.a")))
        files = {f"dl/{name}": (_assembly(name, target), True) for name in names[:-1]}
        LibcBuild(target, optimize).objects(files | {f"dl/{_NAMES}": (table, False)}, folder)

    folder = cache.entry(f"dl-{target.name}-{key}", build)
    return [os.path.join(folder, f"dl-{name}.o") for name in names]


def compiler_flags(target: Target) -> list[str]:
    from occlum_verify.toolchain._libc import musl

    return [*musl.flags(), *libc.flags_for(target)]


def _assembly(name: str, target: Target) -> Path:
    path = str(FOLDER / f"{name}.c")
    read = [path, *map(str, sorted(FOLDER.glob("*.h"))), str(FOLDER.parent / "crt" / "start.c")]

    def build(folder: str) -> None:
        tools.run(["gcc", "-S", *compiler_flags(target), path, "-o", f"{folder}/file.s"])

    return Path(cache.entry(f"dl-file-{cache.key([libc.musl_key(target)], read)}", build), "file.s")


def _table_of_names(archive: str) -> str:
    """By this, dlsym tells libc's symbols from the others of the program."""
    members = (objects.Elf(data) for _, data in objects.members(objects.read(archive)))
    hashes = sorted({_gnu_hash(name) for each in members for name in each.global_symbols()})
    text = "\t.section .rodata\n\t.balign 4\n"
    for name, words in (("__dl_libc_name_count", [len(hashes)]), ("__dl_libc_names", hashes)):
        text += f"\t.globl {name}\n\t.hidden {name}\n{name}:\n\t.long {','.join(map(str, words))}\n"
    return text


def _gnu_hash(name: str) -> int:
    value = 5381
    for byte in name.encode():
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value
