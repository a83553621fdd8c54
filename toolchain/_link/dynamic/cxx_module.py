"""Links libc++.so: the C++ library and the unwinder as a module, for a host that has neither."""

import os
from pathlib import Path

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain import _libc as libc
from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._libc.build import object_name
from occlum_verify.toolchain._libcxx import CXX, MACROS, OVERLAY, UNWIND, archive, dynamic, llvm
from occlum_verify.toolchain._libcxx.build import build_object
from occlum_verify.toolchain._link.linker import link
from occlum_verify.toolchain._link.request import Request
from occlum_verify.toolchain._target import GS_2, Target
from occlum_verify.toolchain._tools import Scratch

NAME = f"{CXX}.so"
_STREAMS = os.path.join(OVERLAY, "module.c")
_CONTEXT = os.path.join(OVERLAY, "unwind", "split", "context.s")
# The first is replaced, and the host has the others.
_LEFT_OUT = {dynamic.MEMBER, *map(object_name, ["libcxxabi/thread_atexit", *llvm.CALLERS])}
_SYMBOL_SIZE, _INFO = 24, 4
_WEAK, _UNIQUE = 2, 10
_FLAGS = [
    f"-soname={NAME}",
    "--dynamic-list-cpp-new",  # all else is bound within it, as code for a program expects
    *("-z", "nodelete"),  # a thread's end calls it
    "--no-undefined",
]


def path(target: Target) -> str:
    """It is not yet verified or signed."""
    inputs = [archive(CXX, target), archive(UNWIND, target), dynamic.unwinder(target)]
    linker = sorted(str(each) for each in Path(__file__).parents[1].rglob("*.*") if _is_read(each))
    key = cache.key([*inputs, libc.libc_folder(target)], [_STREAMS, *linker])

    def build(folder: str) -> None:
        with Scratch() as scratch:
            files = [inputs[2], _streams(target, scratch), *_members(inputs[:2], target, scratch)]
            request = Request(target, os.path.join(folder, NAME), [*_FLAGS, *files], [])
            request.shared = request.is_asked = True
            link(request, scratch)

    return os.path.join(cache.entry(f"{CXX}-module-{target.name}-{key}", build), NAME)


def _is_read(file: Path) -> bool:
    return file.suffix in (".py", ".ld", ".s")


def _streams(target: Target, scratch: Scratch) -> str:
    assembly, output = scratch.path(".s"), scratch.path(".o")
    tools.run(["gcc", "-S", "-O2", *libc.flags_for(GS_2), _STREAMS, "-o", assembly])
    build_object(CXX, "module", Path(assembly), target, True, output)
    return output


def _members(archives: list[str], target: Target, scratch: Scratch) -> list[str]:
    files = []
    for name, data in (each for one in archives for each in objects.members(objects.read(one))):
        if name in _LEFT_OUT:
            continue
        files.append(scratch.path(f"-{name}"))
        if name == object_name("context") and target is GS_2:  # its host may be shuffled
            text = tools.read_text(MACROS) + tools.read_text(_CONTEXT)
            assemble(text, b"", files[-1], ["--defsym", "SHUFFLED=1"], scratch)
        else:
            Path(files[-1]).write_bytes(_without_unique(data))
    return files


def _without_unique(data: bytes) -> bytes:
    """Makes each unique symbol weak, since ld binds no unique one within a module."""
    table = objects.Elf(data).section(".symtab")
    new = bytearray(table)
    for at in range(_INFO, len(new), _SYMBOL_SIZE):
        if new[at] >> 4 == _UNIQUE:
            new[at] = _WEAK << 4 | new[at] & 15
    return data.replace(table, new)
