"""Sorts a gcc command line into what goes to the compiler, the assembler and the linker."""

import os

from occlum_verify.toolchain import _compilers as compilers
from occlum_verify.toolchain._target import BY_PROFILE, choose
from occlum_verify.toolchain._tools import BuildError, read_text

_LANGUAGES = {
    ".c": "c",
    ".i": "cpp-output",
    ".h": "c-header",
    ".s": "assembler",
    ".S": "assembler-with-cpp",
    ".sx": "assembler-with-cpp",
    **dict.fromkeys((".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".CPP"), "c++"),
    **dict.fromkeys((".hh", ".hp", ".hpp", ".hxx", ".h++", ".H", ".HPP", ".tcc"), "c++-header"),
    ".ii": "c++-cpp-output",
}
_AS_CXX = {"c": "c++", "cpp-output": "c++-cpp-output", "c-header": "c++-header"}  # as g++ has it

_COMPILER_WITH_VALUE = {
    *("-I", "-D", "-U", "-A", "-B", "-MF", "-MT", "-MQ", "-include", "-imacros", "-isystem"),
    *("-iquote", "-idirafter", "-iprefix", "-iwithprefix", "-iwithprefixbefore", "-isysroot"),
    *("--param", "--sysroot", "-Xpreprocessor", "-aux-info", "-dumpbase", "-dumpdir"),
    *("-Xclang", "-mllvm", "-target", "-MJ", "-resource-dir", "--serialize-diagnostics"),
}
_LINKER_WITH_VALUE = {"-l", "-L", "-u", "-e", "-z"}
_STAGES = {"-c": 1, "-S": 2, "-E": 3, "-M": 3, "-MM": 3, "-fsyntax-only": 3}
LINK, OBJECT, ASSEMBLY, GCC_ONLY = range(4)

# Every program is a PIE that holds its runtimes, and the rewriter reads gcc's plain output.
_IGNORED = {
    *("-pie", "-no-pie", "-static-libgcc", "-shared-libgcc", "-pipe"),
    *("-fverbose-asm", "-dp", "-dP", "-dA", "-fuse-linker-plugin", "-ffat-lto-objects"),
    *("-static-libstdc++", "-stdlib=libc++"),
}
_FOR_MODULES = ("-fPIC", "-fpic")
_FOR_PROGRAMS = ("-fPIE", "-fpie", "-fno-PIC", "-fno-pic", "-fno-PIE", "-fno-pie")
_REFUSED = {
    "-T": "the sandbox needs occlum-cc's own linker script",
    "-emit-llvm": "the rewriter reads assembly",
    "-fsplit-stack": "it cannot be instrumented",
    "-mcmodel=large": "a program must lie within 2 GiB",
    **dict.fromkeys(("-m32", "-mx32", "-m16"), "the sandbox is for x86-64 only"),
    **dict.fromkeys(("-p", "-pg"), "musl has no profiling support"),
}


class Input:
    """A file, or (with no `language` and a leading dash) an argument for the linker."""

    def __init__(self, path: str, language: str = "") -> None:
        self.path = path
        self.language = language


class Options:
    def __init__(self, arguments: list[str], *, cxx: bool = False) -> None:
        self.cxx = cxx  # the command is occlum-c++
        self.cxx_library = cxx  # a link has it without -lc++
        self.profile = "gs"
        self.policy: int | None = None  # if one is asked for
        self.stage = LINK
        self.output: str | None = None
        self.inputs: list[Input] = []
        self.compiler: list[str] = []
        self.assembler: list[str] = []
        self.library_folders: list[str] = []
        self.rewrite = self.optimize = self.start_files = self.default_libraries = True
        self.whole_program = self.relocatable = self.checks_calls = self.shuffled = False
        self.random_heap = False
        self.shared = self.static = self.exports_all = False
        self.files = 0
        self.stores: list[int] = []  # their library's settings, if any are asked for
        self._store_options: list[str] = []
        self.patchable: list[str] = []  # names or patterns; "" stands for all global functions
        self.patch_for = ""
        self._language = ""
        self._compiler_name = os.environ.get(compilers.VARIABLE, "")
        self._rest = _expand(arguments, 0)[::-1]
        while self._rest:
            self._take(self._rest.pop())
        if self._store_options:
            from occlum_verify.toolchain._driver.stores import settings

            self.stores = settings(self._store_options, self.profile, self.policy, self.rewrite)
            if self.checks_calls:
                raise BuildError("--check-calls cannot go with --store")
            if self.random_heap:
                raise BuildError("--random-heap cannot go with --store")
            self.policy = 2
        if self.checks_calls:
            if self.policy == 1 or self.profile == "mpx" or not self.rewrite:
                raise BuildError("--check-calls needs policy 2 of the gs profile, and rewriting")
            self.policy = 2
        if self.shuffled:
            self._allow_shuffling()
        if self.patchable:
            self._allow_patches()
        if self.policy == 2 and self.profile == "mpx":
            raise BuildError("the mpx profile has only policy 1; --policy=2 needs --profile=gs")
        if self.shared:
            self._allow_module()
        models = [flag for flag in self.compiler if flag in _FOR_MODULES + _FOR_PROGRAMS]
        self.pic = self.profile == "gs" and (models[-1] in _FOR_MODULES if models else self.shared)
        self.target = choose(self.profile, self.policy or (None if self.rewrite else 1))
        self.cc = compilers.find(self._compiler_name)
        self.verbose = "-v" in self.compiler or "--verbose" in self.compiler

    def _allow_shuffling(self) -> None:
        if self.policy == 1 or self.profile == "mpx":
            raise BuildError("--shuffle needs policy 2 of the gs profile")
        self.policy = 2

    def _allow_patches(self) -> None:
        from occlum_verify.toolchain._driver import patches

        patches.check(self.profile, self.rewrite)
        if self.patch_for:
            self.policy, self.shared = patches.policy_of(self.patch_for, self.policy), True

    def _allow_module(self) -> None:
        if self.profile == "mpx":
            raise BuildError(
                "-shared is not supported in the mpx profile, which has no modules; use gs, or "
                "build a static archive, as with configure's --disable-shared or Meson's "
                "-Ddefault_library=static"
            )
        if self.relocatable:
            raise BuildError("-shared cannot go with -r")

    def _value(self, flag: str, argument: str) -> str:
        if argument != flag:
            return argument[len(flag) :].removeprefix("=" if flag.startswith("--") else "")
        if not self._rest:
            raise BuildError(f"{flag} needs a value")
        return self._rest.pop()

    def _take(self, argument: str) -> None:
        if argument == "-" or not argument.startswith("-"):
            self._take_file(argument)
        elif argument in _REFUSED:
            raise BuildError(f"{argument} is not supported: {_REFUSED[argument]}")
        elif argument in _IGNORED or argument.startswith("-fuse-ld="):
            pass
        elif argument in _STAGES:
            self.stage = max(self.stage, _STAGES[argument])
            self.compiler += [argument] if _STAGES[argument] == GCC_ONLY else []
        elif argument in _COMPILER_WITH_VALUE:
            self.compiler += [argument, self._value(argument, argument)]
        elif not self._take_own(argument) and not self._take_linker(argument):
            self.compiler.append(argument)

    def _take_own(self, argument: str) -> bool:
        if argument.partition("=")[0] == "--profile":
            profile = self._value("--profile", argument)
            if profile not in BY_PROFILE:
                raise BuildError(f"unknown profile {profile!r}; choose gs or mpx")
            self.profile = profile
        elif argument.partition("=")[0] == "--policy":
            policy = self._value("--policy", argument)
            if policy not in ("1", "2"):
                raise BuildError(f"unknown policy {policy!r}; choose 1 or 2")
            self.policy = int(policy)
        elif argument.partition("=")[0] == "--compiler":
            self._compiler_name = self._value("--compiler", argument)
        elif argument.startswith("--store"):
            self._store_options.append(argument)
        elif argument.partition("=")[0] == "--patchable":
            names = argument.partition("=")[2].split(",")
            if "=" in argument and not all(names):
                raise BuildError("--patchable= takes functions' names, with commas between")
            self.patchable += names
        elif argument.partition("=")[0] == "--patch-for":
            self.patch_for = self._value("--patch-for", argument) or "."
            self.patchable.append("")
        elif argument == "--no-rewrite":
            self.rewrite = False
        elif argument == "--check-calls":
            self.checks_calls = True
        elif argument == "--shuffle":
            self.shuffled = True
        elif argument.startswith("--shuffle="):
            raise BuildError("--shuffle takes no value; give the interval to occlum-load")
        elif argument == "--random-heap":
            self.random_heap = True
        elif argument == "--no-check-elimination":
            self.optimize = False
        elif argument.partition("=")[0] in ("-flto", "-fno-lto"):
            self.whole_program = argument != "-fno-lto"
        elif argument.startswith("-o"):
            self.output = self._value("-o", argument)
        elif argument.startswith("-x"):
            language = self._value("-x", argument)
            if language not in (*_LANGUAGES.values(), "none"):
                raise BuildError(f"cannot compile {language}")
            self._language = "" if language == "none" else language
        elif argument.startswith("-Wa,"):
            self.assembler += argument.split(",")[1:]
        elif argument == "-Xassembler":
            self.assembler.append(self._value(argument, argument))
        else:
            return False
        return True

    def _take_linker(self, argument: str) -> bool:
        flag = argument[:2]
        if argument in ("-nostdlib", "-nostartfiles", "-nodefaultlibs", "-nolibc", "-r"):
            self.start_files &= argument in ("-nodefaultlibs", "-nolibc")
            self.default_libraries &= argument == "-nostartfiles"
            self.relocatable |= argument == "-r"
        elif argument in ("-shared", "--shared"):
            self.shared = True
        elif argument in ("-static", "--static", "-static-pie"):
            self.static = True
        elif argument == "-rdynamic":
            self.exports_all = True
        elif argument == "-nostdlib++":
            self.cxx_library = False
        elif flag in _LINKER_WITH_VALUE and argument != "-undef":
            value = self._value(flag, argument)
            if flag == "-L":
                self.library_folders.append(value)
            elif flag == "-l":
                self.inputs.append(Input(flag + value))
                self.files += 1
            else:
                self.inputs += [Input(flag), Input(value)]
        elif argument.startswith("-Wl,"):
            self.inputs += [Input(each) for each in argument.split(",")[1:]]
        elif argument == "-Xlinker":
            self.inputs.append(Input(self._value(argument, argument)))
        elif argument == "-s":
            self.inputs.append(Input(argument))
        else:
            return False
        return True

    def _take_file(self, path: str) -> None:
        suffix = os.path.splitext(path)[1]
        if path != "-" and not os.path.exists(path):
            raise BuildError(f"{path}: no such file")
        language = _LANGUAGES.get(suffix, "c" if path == "-" else "")
        language = self._language or (_AS_CXX.get(language, language) if self.cxx else language)
        self.inputs.append(Input(path, language))
        self.files += 1


def _expand(arguments: list[str], depth: int) -> list[str]:
    """Replaces each `@file` by the arguments in it."""
    expanded = []
    for argument in arguments:
        if not argument.startswith("@") or not os.path.isfile(argument[1:]):
            expanded.append(argument)
            continue
        import shlex

        if depth == 16:
            raise BuildError(f"{argument[1:]} includes itself")
        try:
            expanded += _expand(shlex.split(read_text(argument[1:])), depth + 1)
        except ValueError as error:
            raise BuildError(f"{argument[1:]}: {error}") from None
    return expanded
