"""Gives a module its own copies of libc's smallest and busiest functions, to call with no guard.

A copy has another address, so a module that takes a function's address uses the host's.
"""

import os
import struct
from collections.abc import Iterator
from pathlib import Path

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._link import inputs
from occlum_verify.toolchain._objects import Elf

NAMES = ("memchr", "memcmp", "memcpy", "memmove", "memset", "strcmp", "strlen", "strncmp")
_RELOCATION = struct.Struct("<8xII8x")
_SYMBOL = struct.Struct("<I20x")
_CALL = 4  # R_X86_64_PLT32


def arguments(libc: str, given: list[str], folders: list[str]) -> list[str]:
    """What follows the `given` arguments of ld. `libc` is the path of libc.a."""
    taken = {name for elf in inputs.offered(given, folders) for name in _not_just_called(elf)}

    def build(folder: str) -> None:
        members = dict(objects.members(objects.read(libc)))
        for name in NAMES:
            path = Path(folder, _archive(name))
            path.write_bytes(objects.archive([(f"{name}.o", members[f"string-{name}.o"])]))
            tools.run(["ar", "sD", str(path)])

    folder = cache.entry(f"module-copies-{cache.key([libc], [__file__])}", build)
    archives = [_archive(name) for name in NAMES if name not in taken]
    hiding = [f"--exclude-libs={each}" for each in archives]
    return [*hiding, *(os.path.join(folder, each) for each in archives)]


def _archive(name: str) -> str:
    return f"occlum-{name}.a"


def _not_just_called(elf: Elf) -> Iterator[str]:
    names, symbols = elf.section(".strtab"), elf.section(".symtab")
    wanted = tuple(name.encode() + b"\0" for name in NAMES)
    ours = {
        index: names[start : names.index(0, start)].decode()
        for index, (start,) in enumerate(_SYMBOL.iter_unpack(_whole(symbols, _SYMBOL)))
        if names.startswith(wanted, start)
    }
    for section in elf.sections if ours else ():
        if section.startswith(".rela") and not section.startswith(".rela.debug"):
            entries = _RELOCATION.iter_unpack(_whole(elf.section(section), _RELOCATION))
            yield from (ours[index] for kind, index in entries if kind != _CALL and index in ours)


def _whole(table: bytes, entry: struct.Struct) -> bytes:
    return table[: len(table) - len(table) % entry.size]
