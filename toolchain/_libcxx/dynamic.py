"""The part of the unwinder that differs where there are modules: how it finds a frame's tables."""

import os
from pathlib import Path

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain import _libc as libc
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._libcxx import OVERLAY, UNWIND, assembly_key
from occlum_verify.toolchain._target import GS_2, Target

MEMBER = "libunwind.o"  # of libunwind.a, whose place this takes


def unwinder(target: Target, *, optimize: bool = True) -> str:
    """The path of an object that asks dl_iterate_phdr, as libunwind does on Linux."""
    words = [assembly_key(UNWIND), libc.rewriter_key(), repr(target), str(optimize)]

    def build(folder: str) -> None:
        from occlum_verify.toolchain._libcxx import llvm
        from occlum_verify.toolchain._libcxx.build import build_object

        source = llvm.root() / "libunwind/src/libunwind.cpp"
        source = Path(OVERLAY, "unwind/split/libunwind.cpp") if target is GS_2 else source
        flags = [*llvm.unwind_flags(), "-fno-exceptions", "-fno-rtti", *libc.flags_for(GS_2)]
        assembly = Path(folder, "libunwind.s")
        tools.run(["gcc", "-S", *flags, str(source), "-o", str(assembly)])
        build_object(UNWIND, "libunwind", assembly, target, optimize, os.path.join(folder, MEMBER))

    name = f"{UNWIND}-dynamic-{target.name}-{cache.key(words, [__file__])}"
    return os.path.join(cache.entry(name, build), MEMBER)
