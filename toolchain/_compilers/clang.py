"""clang, from version 14 on."""

from itertools import pairwise

from occlum_verify.toolchain._compilers import llvm
from occlum_verify.toolchain._compilers.gcc import Compiler, with_initial_exec
from occlum_verify.toolchain._tools import BuildError

OLDEST = 14
_READS_LIBCXX = 16
_RESERVES_REGISTERS = 23  # the first with -ffixed-r15
_TABLE_SIZE = "-min-jump-table-entries"

# These keep or pass values in registers that a guard or a return uses. Under an unknown name each
# is ignored with a warning, and __has_attribute denies it.
_CONVENTIONS = (
    *("preserve_most", "preserve_all", "preserve_none", "no_caller_saved_registers"),
    *("regcall", "swiftcall", "swiftasynccall"),
)
_SANDBOX = [
    "--target=x86_64-linux-musl",
    *("-fPIE", "-fplt", "-fno-lto", "-fcf-protection=none", "-mno-retpoline", "-masm=att"),
    *("-ftls-model=local-exec", "-mno-tls-direct-seg-refs", "-fdirect-access-external-data"),
    *("-fno-integrated-as", "-fbinutils-version=2.35", "-fno-verbose-asm"),
    "-fbasic-block-sections=none",  # or each block would pass for a function
    "-mno-outline",  # a call of outlined code keeps every register
    "-fembed-bitcode=off",  # or clang drops the flags above
    *(
        f"-D{spelling}={name}_is_not_in_the_sandbox"
        for name in _CONVENTIONS
        for spelling in (name, f"__{name}__")
    ),
    "-D__regcall=__attribute__((regcall))",
]
_SPLIT = ["-fasynchronous-unwind-tables", "-fcf-protection=return", "-U__CET__"]


class Clang(Compiler):
    def __init__(self, program: str, version: int) -> None:
        super().__init__(program)
        self._reserves = version >= _RESERVES_REGISTERS
        if version < _READS_LIBCXX:
            self.lacks_libcxx = (
                f"C++'s library needs clang {_READS_LIBCXX} or later, and this is clang {version}; "
                "name another, as in --compiler=clang-19"
            )
        if not self._reserves:
            self.forces_policy_1 = (
                f"clang {version} cannot leave %r15 free, as clang {_RESERVES_REGISTERS} can"
            )

    def command(self, flags: list[str], *, split: bool) -> list[str]:
        _check_target(flags)
        tuning = ["-mtune=generic"]
        if not any(_TABLE_SIZE in flag for flag in flags):  # LLVM refuses an option's second use
            tuning += ["-mllvm", f"{_TABLE_SIZE}=12"]
        needed = _SANDBOX + _SPLIT + ["-ffixed-r15"] * self._reserves if split else _SANDBOX
        return [self.program, *_unremarked(tuning), *flags, *_unremarked(needed)]

    def for_modules(self, flags: list[str]) -> list[str]:
        return _unremarked(
            ["-fPIC", "-ftls-model=initial-exec", "-fno-direct-access-external-data"]
        )

    def headers(self, libraries: list[str]) -> list[str]:
        return _unremarked(["-nostdlibinc", *libraries])

    def leave_room(self, *, for_two: bool) -> list[str]:
        fixed = ["-ffixed-r11", "-ffixed-r10"][: 1 + for_two] if self._reserves else []
        return [*fixed, "-fno-stack-clash-protection", "-fno-jump-tables"]

    def normalise(self, text: str) -> str:
        return llvm.normalise(with_initial_exec(text))


def _check_target(flags: list[str]) -> None:
    """Any for x86-64 is overridden."""
    named = [flag.removeprefix("--target=") for flag in flags if flag.startswith("--target=")]
    for target in named + [value for flag, value in pairwise(flags) if flag == "-target"]:
        if not target.startswith("x86_64"):
            raise BuildError(
                f"the target {target} is not supported: the sandbox is for x86-64 only"
            )


def _unremarked(flags: list[str]) -> list[str]:
    """clang warns of a flag that a step has no use for, which -Werror would make an error."""
    return ["--start-no-unused-arguments", *flags, "--end-no-unused-arguments"]
