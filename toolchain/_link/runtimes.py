"""The libraries that a program may need beside libc: that of C++, and the unwinder."""

from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain._libcxx import CXX, UNWIND, archive
from occlum_verify.toolchain._link import inputs
from occlum_verify.toolchain._target import Target

_CXX = {"-lstdc++", "-lc++", "-lc++abi", "-lsupc++", "-lstdc++fs", "-lc++fs"}
_UNWINDER = {"-lunwind", "-lgcc_eh", "-lgcc_s"}
_FLAGS = {CXX: "--gc-sections", UNWIND: "--eh-frame-hdr"}


def take(arguments: list[str], folders: list[str], *, cxx: bool) -> tuple[list[str], list[str]]:
    """The arguments without those that name these libraries, and the libraries that are needed.

    An unwinder that the program brings along in a -L folder is left to ld.
    """
    unwinders = {each for each in _UNWINDER & {*arguments} if not inputs.find(each, folders)}
    rest = [each for each in arguments if each not in _CXX and each not in unwinders]
    if cxx or _CXX & {*arguments}:
        return rest, [CXX, UNWIND]
    paths = filter(None, (inputs.find(each, folders) for each in rest))
    return rest, [UNWIND] if unwinders and any(map(_may_unwind, paths)) else []


def _may_unwind(path: str) -> bool:
    """Builds of plain C name the unwinder out of habit, and should not need g++ for that."""
    data = objects.read(path)
    return b"_Unwind_" in data or not data.startswith((b"\x7fELF", objects.ARCHIVE))


def archives(names: list[str], target: Target, *, optimize: bool) -> list[str]:
    return [archive(name, target, optimize=optimize) for name in names]


def linker_flags(names: list[str]) -> list[str]:
    """The user's options override these. The members of libc++.a are too large to keep whole."""
    return [flag for name, flag in _FLAGS.items() if name in names]
