"""Asks a compiler what it is, once: the answer is kept in the cache."""

import os

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._compilers import clang
from occlum_verify.toolchain._compilers.gcc import Compiler
from occlum_verify.toolchain._tools import BuildError

_WAY_OUT = "name gcc or clang, as in --compiler=clang"


def identify(name: str, variable: str) -> Compiler:
    """`variable` is the one that names a compiler."""
    program = os.path.abspath(name) if os.sep in name else name
    try:
        key = cache.key([tools.find_tool(program), cache.tool_identity(program)], [])
    except BuildError:
        raise BuildError(f"cannot find the compiler {name}; {_WAY_OUT}") from None
    folder = cache.entry(f"compiler-{key}", lambda new: _ask(program, variable, new))
    lines = tools.read_text(os.path.join(folder, "macros")).splitlines()
    macros = {words[1]: words[2] for line in lines if len(words := line.split()) == 3}
    version = macros.get("__clang_major__", "")
    if version.isdigit() and int(version) < clang.OLDEST:
        raise BuildError(f"{name} is clang {version}; occlum-cc needs {clang.OLDEST} or later")
    if version.isdigit():
        return clang.Clang(program, int(version))
    if "__x86_64__" not in macros:
        raise BuildError(f"{name} does not compile for x86-64")
    return Compiler(program)


def _ask(program: str, variable: str, folder: str) -> None:
    import subprocess

    try:
        done = subprocess.run(
            [program, "-dM", "-E", "-x", "c", os.devnull],
            env=os.environ | {variable: os.devnull},  # if this is occlum-cc itself, it then fails
            input=b"",
            capture_output=True,
            check=False,
        )
    except OSError as error:
        raise BuildError(f"cannot run the compiler {program}: {error.strerror}") from None
    if done.returncode or b"#define __GNUC__ " not in done.stdout:
        raise BuildError(f"{program} does not answer as a C compiler; {_WAY_OUT}")
    with open(os.path.join(folder, "macros"), "wb") as file:
        file.write(done.stdout)
