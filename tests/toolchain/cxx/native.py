"""Native twins of C++ programs: the same gcc, libc++ and musl, with nothing rewritten.

    run([*compiler(), "-O2", "-c", "a.cpp"], folder)
    link([folder / "a.o"], folder / "a")

libc++ is assembled from the text that occlum-c++ starts from, so it too leaves %r15 unused.
"""

from pathlib import Path

from benchmarks import overhead_peers
from occlum_verify.toolchain import _cache, _libcxx, _tools
from occlum_verify.toolchain._libc.build import object_name
from occlum_verify.toolchain._libcxx import CXX, UNWIND, llvm
from tests.support.sources import cached, run


def compiler() -> list[str]:
    """For C++. For C, use gcc with `_tools.include_flags()`."""
    return ["g++", "-fPIE", *_tools.include_flags(cxx=True)]


def archive() -> Path:
    """libc++, and LLVM's libunwind as it is on Linux."""

    def build(folder):
        files = llvm.assembly(CXX) | llvm.assembly(UNWIND)
        for name, path in files.items():
            if not name.endswith("libunwind"):
                run(["as", "--noexecstack", path, "-o", object_name(name)], folder)
        names = ("libunwind.cpp", "UnwindRegistersSave.S", "UnwindRegistersRestore.S")
        paths = [llvm.root() / "libunwind/src" / name for name in names]
        (folder / "handle.c").write_text("void *__dso_handle;\n")
        flags = [*llvm.unwind_flags(), "-fPIE", "-fno-exceptions", "-fno-rtti"]
        run(["gcc", "-c", *flags, *paths, "handle.c"], folder)
        run(["ar", "rcs", "libc++.a", *sorted(folder.glob("*.o"))], folder)

    key = _cache.key([_libcxx.assembly_key(CXX), _libcxx.assembly_key(UNWIND)], [])
    return cached(f"native-libc++-{key}", build) / "libc++.a"


def link(arguments, output, folder=None) -> Path:
    """`arguments` are objects, archives and gcc's options. libc has occlum-cc's faster parts."""
    flags = ["-Wl,--gc-sections,--eh-frame-hdr"]
    last = [archive(), "-lgcc", "-l:crtendS.o"]  # which ends the unwind tables
    return overhead_peers.link([*flags, *arguments, *last], output, folder, own_libc=True)
