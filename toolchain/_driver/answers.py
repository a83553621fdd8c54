"""Answers what build systems ask of a compiler: its version, its linker and its files."""

import os
import sys
from collections.abc import Callable

from occlum_verify.common.version import VERSION
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._driver.compile import gcc_command
from occlum_verify.toolchain._driver.options import ASSEMBLY, GCC_ONLY, LINK, Options
from occlum_verify.toolchain._tools import BuildError, Scratch

_MACHINE = "x86_64-linux-musl"
_FOR_THE_COMPILER = ("-print-", "--print-", "-dump", "--help=", "--target-help")
_FOR_THE_LINKER = {"--version", "-version", "-v", "-V", "--help", "--verbose", "--target-help"}
_COMPILERS_OWN = ("include", "include-fixed", "plugin", "liblto_plugin.so", "LLVMgold.so")
_IN_LIBC = ("c", "m", "pthread", "dl", "rt", "util", "crypt", "resolv", "xnet", "gcc", "atomic")

_LINKER = """\
#!/bin/sh
# ld, as occlum-cc names it to build systems.
for word; do
    case $word in
    --help) ld --help | grep -v '@HIDDEN@'; exit;;
    -shared | --shared | -Bshareable)
        echo "occlum-cc: error: ld cannot make a module by itself; use occlum-cc -shared" >&2
        exit 1;;
    esac
done
exec ld "$@"
"""
# libtool builds shared libraries if the help of that linker lists an ELF target.
_TARGETS = ": supported targets:"


def answer(options: Options) -> bool:
    """Whether the command line is a question. If so, it has been answered."""
    for flag in options.compiler:
        name, equals, value = ("-" + flag.lstrip("-")).partition("=")
        if flag.startswith("-") and flag != "-version" and name + equals in _ANSWERS:
            print(_ANSWERS[name + equals](options, value))
            return True
    if any(flag.startswith(_FOR_THE_COMPILER) for flag in options.compiler) and not options.files:
        tools.run([options.cc.program, *options.compiler])
    elif "-###" in options.compiler and options.files:
        _show_commands(options)
    elif options.files:
        return False
    elif _FOR_THE_LINKER & {item.path for item in options.inputs}:
        tools.run(["ld", *(item.path for item in options.inputs)])
    elif options.verbose or "-###" in options.compiler:
        lines = _said(options, "-v", stream="stderr").splitlines()
        lines = [f"Target: {_MACHINE}" if line.startswith("Target:") else line for line in lines]
        print(f"{_name(options)} {VERSION}", *lines, sep="\n", file=sys.stderr)
    else:
        return False
    return True


def _name(options: Options) -> str:
    return "occlum-c++" if options.cxx else "occlum-cc"


def _said(options: Options, question: str, stream: str = "stdout") -> str:
    """The answer of the compiler that occlum-cc drives."""
    with Scratch() as scratch:
        path = scratch.path(".txt")
        tools.run([options.cc.program, question], **{stream: path})
        return tools.read_text(path).rstrip("\n")


def _version(options: Options, _: str) -> str:
    """Build systems know a compiler by its own text. Meson takes the first number for clang's."""
    name, said = _name(options), _said(options, "--version")
    if "clang version" in said:
        return f"{name} with {said}\n{name} {VERSION}"
    return f"{name} {VERSION}\n{said}"


def _libc(options: Options) -> str:
    from occlum_verify.toolchain._libc import libc_folder

    return libc_folder(options.target, optimize=options.optimize)


def _file(options: Options, name: str) -> str:
    """As with gcc, a file that is not found is given back. None of the host's libraries is."""
    if name == "occlum.gdb":
        return os.path.join(tools.HERE, "_driver", name)
    if name in {f"lib{each}.a" for each in _IN_LIBC}:
        return os.path.join(_libc(options), "libc.a")
    if name == "libc++.so" and options.profile == "gs":
        from occlum_verify.toolchain._link.dynamic import cxx_module

        return cxx_module.path(options.target)
    if name in ("crt1.o", "Scrt1.o", "rcrt1.o"):
        return os.path.join(_libc(options), "start.o")
    if not name or name.partition("/")[0] in _COMPILERS_OWN:
        return _said(options, f"-print-file-name={name}")
    return name


def _program(options: Options, name: str) -> str:
    if name != "ld":
        return _said(options, f"-print-prog-name={name}")
    from occlum_verify.toolchain import _cache as cache

    has_modules = options.profile == "gs" and not (
        options.checks_calls or options.stores or options.shuffled
    )
    text = _LINKER.replace("@HIDDEN@", "^$" if has_modules else _TARGETS)

    def write(folder: str) -> None:
        tools.write_text(os.path.join(folder, name), text)
        os.chmod(os.path.join(folder, name), 0o755)

    path = os.path.join(cache.entry(f"ld-{cache.key([text], [])}", write), name)
    return path if len(path.split()) == 1 else name  # configure scripts do not quote it


def _search_folders(options: Options, _: str) -> str:
    lines = _said(options, "-print-search-dirs").splitlines()
    kept = [line for line in lines if not line.startswith("libraries:")]
    return "\n".join([*kept, f"libraries: ={_libc(options)}"])


def _show_commands(options: Options) -> None:
    """The compiler's own commands, and the outline of those that follow the rewriter."""
    import shlex

    inputs = []
    for item in options.inputs:
        stem = os.path.splitext(os.path.basename(item.path))[0]
        inputs.append(f"{stem}.o" if item.language else item.path)
        if item.language not in ("", "assembler"):
            stage = "-E" if item.language.startswith("assembler") else "-S"
            command = gcc_command(options, cxx="++" in item.language)
            tools.run(
                [*command, *[stage] * (options.stage != GCC_ONLY), "-x", item.language, item.path]
            )
        if item.language and options.stage < ASSEMBLY:
            output = options.output if options.output and options.stage != LINK else inputs[-1]
            print(
                "",
                shlex.join(["as", *options.assembler, "-o", output, f"{stem}.s"]),
                file=sys.stderr,
            )
    if options.stage == LINK:
        folders = [f"-L{each}" for each in options.library_folders]
        kind = ["-shared"] if options.shared else ["-static", "-pie"]
        link = ["ld", *kind, "-o", options.output or "a.out", *folders, *inputs]
        print("", shlex.join(link + ["-lc"] * options.default_libraries), file=sys.stderr)
    elif not any(item.language for item in options.inputs):
        raise BuildError("-c and -S need a C or assembly file")


_ANSWERS: dict[str, Callable[[Options, str], str]] = {
    "-version": _version,
    "-dumpmachine": lambda *_: _MACHINE,
    "-print-multiarch": lambda *_: _MACHINE,
    "-print-target-triple": lambda *_: _MACHINE,
    "-print-multi-os-directory": lambda *_: ".",
    "-print-multi-lib": lambda *_: ".;",
    "-print-libgcc-file-name": lambda options, _: _file(options, "libgcc.a"),
    "-print-file-name=": _file,
    "-print-prog-name=": _program,
    "-print-search-dirs": _search_folders,
}
