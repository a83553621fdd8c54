"""Compiles LLVM's libc++, libc++abi and libunwind to plain assembly, once for all targets.

That is gcc's text for policy 2, which policy 1 can take too.
"""

import os
from pathlib import Path
from typing import NamedTuple

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._libc import flags_for, musl
from occlum_verify.toolchain._libcxx import CXX, OVERLAY, assembly_key
from occlum_verify.toolchain._target import GS_2
from occlum_verify.toolchain._tools import BuildError

_FLAGS = ["-O2", "-w", "-DNDEBUG", "-ffunction-sections", "-fdata-sections", "-fno-stack-protector"]
_CXX_FLAGS = [
    *("-std=c++20", "-D_LIBCPP_BUILDING_LIBRARY", "-D_LIBCPP_REMOVE_TRANSITIVE_INCLUDES"),
    *("-D_LIBCXXABI_BUILDING_LIBRARY", "-DLIBCXX_BUILDING_LIBCXXABI"),
    "-DLIBCXXABI_NON_DEMANGLING_TERMINATE",  # or every program would hold the demangler
]
_SELDOM_RUN = "demangle"  # it compiles in half the time at -O1

# Most of gcc's time would go to headers, so it takes each row's files as one, and a link drops the
# functions that it does not use. A file is apart if it has a static constructor, declares things
# in its own way, or holds what a program may replace. The slowest come first.
_LIBCXX = {
    "locale": "locale regex",
    "streams": "ios ios.instantiations fstream ostream print strstream",
    "filesystem": "filesystem/directory_entry filesystem/directory_iterator "
    "filesystem/filesystem_clock filesystem/filesystem_error filesystem/operations filesystem/path",
    "algorithm": "algorithm valarray",
    "core": "any bind call_once exception functional hash legacy_pointer_safety "
    "new_helpers optional stdexcept string system_error variant vector",
    "charconv": "charconv ryu/d2fixed ryu/d2s ryu/f2s",
    "threads": "memory atomic barrier chrono condition_variable future mutex random "
    "random_shuffle shared_mutex thread",
    **{each: each for each in ("error_category", "iostream", "memory_resource")},
    **{each: each for each in ("new", "verbose_abort")},
    **{each: f"{each}_destructor" for each in ("condition_variable", "mutex")},
}
_LIBCXXABI = {
    "demangle": "cxa_demangle",
    "exceptions": "cxa_exception cxa_exception_storage cxa_personality fallback_malloc",
    "types": "private_typeinfo stdlib_exception stdlib_stdexcept stdlib_typeinfo",
    "handlers": "abort_message cxa_default_handlers cxa_handlers",
    **{each: f"cxa_{each}" for each in ("aux_runtime", "guard", "thread_atexit", "vector")},
    "virtual": "cxa_virtual",
}

# libc has no unwind tables. These of its files call the program back and hold no lock meanwhile,
# so the unwinder comes with copies that an exception can pass through.
CALLERS = [
    *("stdlib/qsort", "stdlib/qsort_nr", "stdlib/bsearch", "search/lsearch", "search/tdelete"),
    *("search/tdestroy", "search/tfind", "search/tsearch", "search/twalk", "dirent/scandir"),
    *("legacy/ftw", "misc/nftw", "regex/glob"),
]


class Job(NamedTuple):
    sources: list[Path]
    flags: list[str]


def root() -> Path:
    return Path(tools.libc_sources()).parent


def _cxx_jobs() -> dict[str, Job]:
    folders = [f"-I{root() / each}" for each in ("libcxx/src", "libunwind/include")]
    flags = [*_FLAGS, *_CXX_FLAGS, *folders, *tools.include_flags(cxx=True)]
    return {
        f"{folder}/{name}": Job(
            [root() / folder / "src" / f"{stem}.cpp" for stem in stems.split()],
            [*flags, "-O1"] if name == _SELDOM_RUN else flags,
        )
        for folder, rows in (("libcxx", _LIBCXX), ("libcxxabi", _LIBCXXABI))
        for name, stems in rows.items()
    }


def unwind_flags() -> list[str]:
    folders = [f"-I{root() / 'libunwind' / each}" for each in ("include", "src")]
    return [*_FLAGS, "-D_LIBUNWIND_IS_NATIVE_ONLY", *folders, *tools.include_flags()]


def _unwind_jobs() -> dict[str, Job]:
    """It finds the tables by symbols that program.ld defines, as it does on bare metal."""
    folder, flags = root() / "libunwind/src", [*unwind_flags(), "-D_LIBUNWIND_IS_BAREMETAL"]
    in_cxx = [*flags, "-fno-exceptions", "-fno-rtti"]
    in_c = ("UnwindLevel1", "UnwindLevel1-gcc-ext", "gcc_personality_v0")
    in_musl = Path(tools.libc_sources(), "musl/src")
    return {
        "libunwind": Job([folder / "libunwind.cpp"], in_cxx),
        "split/libunwind": Job([Path(OVERLAY, "unwind/split/libunwind.cpp")], in_cxx),
        **{name: Job([folder / f"{name}.c"], [*flags, "-fexceptions"]) for name in in_c},
        **{name: Job([in_musl / f"{name}.c"], musl.flags()) for name in CALLERS},
    }


def assembly(library: str) -> dict[str, Path]:
    """The assembly of each of the library's files, by name."""
    jobs = _cxx_jobs() if library == CXX else _unwind_jobs()
    entry = f"{library}-{assembly_key(library)}"
    folder = cache.entry(entry, lambda new: _compile_all(library, jobs, new))
    return {name: Path(folder, f"{name}.s") for name in jobs}


def _compile_all(library: str, jobs: dict[str, Job], folder: str) -> None:
    """Writes `folder/NAME.s` for each job that an earlier try did not finish."""
    try:
        tools.run(["gcc", "-fsyntax-only", "-x", "c++", os.devnull], stderr=os.devnull)
    except BuildError:
        raise BuildError(f"gcc cannot compile C++, which {library} needs; install g++") from None

    def compile_one(name: str) -> None:
        (*first, last), flags = jobs[name]
        output = Path(folder, f"{name}.s")
        output.parent.mkdir(parents=True, exist_ok=True)
        included = [word for path in first for word in ("-include", str(path))]
        command = ["gcc", "-S", *flags, *flags_for(GS_2), *included, str(last)]
        try:
            tools.run([*command, "-o", f"{output}.new"])
        except BuildError as error:
            raise BuildError(str(error) or f"gcc could not compile {library}") from None
        os.replace(f"{output}.new", output)

    left = [name for name in jobs if not Path(folder, f"{name}.s").exists()]
    musl.in_parallel(f"compiling {library}", compile_one, left)
