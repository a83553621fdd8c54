"""Links a static PIE in the layout that the policy asks for."""

import os

from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._libc import libc_folder
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._source import LABEL_BYTES, MADE_BY, TRAMPOLINE_MARK
from occlum_verify.toolchain._target import TARGETS, Target
from occlum_verify.toolchain._tools import BuildError, Scratch

_IN_LIBC = {
    f"-l{name}"
    for name in (
        "c",
        "m",
        "pthread",
        "dl",
        "rt",
        "util",
        "crypt",
        "resolv",
        "xnet",
        "gcc",
        "atomic",
    )
}
_FLAGS = [
    *("-static", "-pie", "--no-dynamic-linker", "-nostdlib", "--hash-style=gnu"),
    *("-z", "text", "-z", "noexecstack", "-z", "norelro", "-z", "max-page-size=4096"),
]
_PAGE = 0x1000
_MAGIC = LABEL_BYTES[:4]
_MAX_SHIFTS = 3


class Request:
    """`arguments` are the files and ld's options, in order. `library_folders` are from -L."""

    rewrite = optimize = start_files = default_libraries = True
    whole_program = relocatable = False

    def __init__(
        self, target: Target, output: str, arguments: list[str], library_folders: list[str]
    ) -> None:
        self.target = target
        self.output = output
        self.arguments = arguments
        self.library_folders = library_folders


def link(request: Request, scratch: Scratch) -> None:
    output, arguments = request.output, request.arguments
    folders = [f"-L{folder}" for folder in request.library_folders]
    wants_libc = request.default_libraries or "-lc" in arguments or "-lgcc" in arguments
    arguments = [each for each in arguments if each not in _IN_LIBC]
    if request.relocatable:
        tools.run(["ld", "-r", "-nostdlib", *folders, *arguments, "-o", output])
        return
    first, last = [], []
    if request.start_files or wants_libc:
        folder = libc_folder(request.target, optimize=request.optimize)
        first = [os.path.join(folder, "start.o")] if request.start_files else []
        last = [os.path.join(folder, "libc.a")] if wants_libc else []
    has_foreign = request.rewrite and _has_foreign(arguments, request.library_folders)
    arguments = [*folders, *first, *arguments, *last]
    try:
        _Linker(request.target, scratch, output).link(arguments, request, has_foreign)
    except BaseException:
        if os.path.isfile(output):
            os.unlink(output)
        raise


class _Linker:
    def __init__(self, target: Target, scratch: Scratch, output: str) -> None:
        self._target = target
        self._scratch = scratch
        self._output = output

    def link(self, arguments: list[str], request: Request, has_foreign: bool) -> None:
        image = self._run(arguments)
        made_by = image.section(".comment").split(b"\0")
        for other in TARGETS:
            if other is not self._target and (MADE_BY + other.profile).encode() in made_by:
                raise BuildError(
                    f"an object was compiled for the {other.profile} profile, and this link is for "
                    f"{self._target.profile}; give every step the same --profile"
                )
        trampolines = TRAMPOLINE_MARK.encode() in made_by
        if request.rewrite and (request.whole_program or trampolines):
            from occlum_verify.toolchain._link.whole import rewrite_together

            trace = self._scratch.path(".trace")
            self._run([*arguments, "--trace", "--trace"], trace=trace)
            arguments = rewrite_together(
                arguments, tools.read_text(trace), self._target, self._scratch
            )
            image = self._run(arguments)
        foreign = None
        if has_foreign and os.path.isfile(self._output):
            from occlum_verify.toolchain._link.foreign import ForeignCode

            link_map = self._scratch.path(".map")
            self._run([*arguments, f"-Map={link_map}"])
            foreign = ForeignCode(tools.read_text(link_map))
            arguments = [*arguments, foreign.reaching_object(self._scratch)]
            image = self._run(arguments)
        # The rewriter keeps the magic out of all that it sees. What is left is the distance from
        # an instruction to its data, and moving the data changes that.
        for shift in range(1, _MAX_SHIFTS + 1):
            code = image.section(".text")
            if not request.rewrite or code.count(_MAGIC) == code.count(LABEL_BYTES):
                break
            image = self._run(arguments, shift=shift)
        if foreign:
            foreign.record(self._output, self._scratch)

    def _run(self, arguments: list[str], *, shift: int = 0, trace: str | None = None) -> Elf:
        script = self._scratch.path(".ld")
        text = tools.read_text(os.path.join(tools.HERE, "_link", "program.ld"))
        text = text.replace("@PROFILE@", str(self._target.number))
        text = text.replace("@POLICY@", str(self._target.policy))
        tools.write_text(script, text.replace("@GAP@", hex(_PAGE * (1 + shift))))
        command = ["ld", *_FLAGS, "-T", script, *arguments]
        tools.run([*command, "-o", self._output], stdout=trace)
        return Elf(objects.read(self._output) if os.path.isfile(self._output) else b"")


def _has_foreign(arguments: list[str], folders: list[str]) -> bool:
    for argument in arguments:
        paths = [argument]
        if argument.startswith("-l"):
            name = argument[3:] if argument.startswith("-l:") else f"lib{argument[2:]}.a"
            paths = [os.path.join(folder, name) for folder in folders]
        path = next(filter(os.path.isfile, paths), None)
        if path and objects.foreign(objects.read(path)):
            return True
    return False
