"""Turns one source file into rewritten assembly, and that into an object."""

import os
import re
import sys
from contextlib import nullcontext

from occlum_verify.common.escape import printable
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._driver.options import Input, Options
from occlum_verify.toolchain._patches import MARK as PATCHABLE_MARK
from occlum_verify.toolchain._source import (
    REWRITTEN,
    STATIC_CHAIN_MARK,
    WHY_SECTION,
    Source,
    with_stores,
)
from occlum_verify.toolchain._target import GS, GS_2, Target
from occlum_verify.toolchain._tools import BuildError, Scratch

_OUTSIDE_POLICY = ["-mno-avx512f", "-mno-sse4a", "-mno-3dnow", "-mno-tbm", "-mno-rtm", "-mno-gfni"]

# This builtin is the one way in which an indirect call takes an argument in %r10.
_MARK_STATIC_CHAIN = (
    "-D__builtin_call_with_static_chain(call,chain)=(__extension__({"
    f'__asm__ __volatile__("{STATIC_CHAIN_MARK}");'
    "}),__builtin_call_with_static_chain(call,chain))"
)

# In these, gcc saves every register that a caller may be using, and so leaves out a fixed %r15:
# a non-local jump and its target, __builtin_unwind_init, and a call from inline assembly.
_SAVES_ALL_MARK = "# occlum-cc: saves all"
_MARK_SAVES_ALL = (
    "-D__builtin_unwind_init()=(__extension__({"
    f'__asm__ __volatile__("{_SAVES_ALL_MARK}");'
    "}),__builtin_unwind_init())"
)
_VAULT = "%gs:0x10010"  # a file that uses it cannot be made again for policy 1
_INLINE_CALL = r"\n#APP\n(?:(?!#NO_APP).*\n)*?.*\bcallq?\s"


class _Refused(BuildError):
    """The rewriter could not take the file."""


def gcc_command(options: Options, target: Target | None = None, *, cxx: bool = False) -> list[str]:
    """The chosen compiler, with all flags but those that name a stage or a file."""
    flags, cc = options.compiler, options.cc
    command = cc.command(flags, split=(target or options.target) is GS_2 and options.rewrite)
    if options.pic:
        command += cc.for_modules(flags)
    if "-march=native" in flags:
        command += _OUTSIDE_POLICY
    if "-nostdinc" in flags:
        return command
    cxx &= "-nostdinc++" not in flags
    if cxx and cc.lacks_libcxx:
        raise BuildError(cc.lacks_libcxx)
    try:
        libraries = tools.library_headers(cxx=cxx)
    except BuildError:
        if options.default_libraries:
            raise
        libraries = []
    return command + cc.headers(libraries)


def translate(
    item: Input, options: Options, scratch: Scratch, goal: str
) -> tuple[str, Source | None]:
    """The rewritten assembly, and what it was made from, if that is known.

    `goal` is the file that a dependency list should name.
    """
    text, source = _translate(_File(item, options, scratch, goal), options, scratch)
    if source and source.trapped and "-w" not in options.compiler:
        from occlum_verify.toolchain._driver.trapped import warn

        warn(source.trapped)
    return text, source


def _translate(file: "_File", options: Options, scratch: Scratch) -> tuple[str, Source | None]:
    if options.target is not GS_2 or options.policy:
        return file.translate(options.target)
    # What the compiler says waits, since it will say it again if policy 1 is tried.
    messages = scratch.path(".txt")
    try:
        if file.obstacle:
            raise _Refused(f"{file.name}: {file.obstacle}")
        result = file.translate(GS_2, messages)
    except _Refused as error:
        reason = str(error)
    except BuildError as error:
        if str(error):
            raise
        reason = (
            f"{file.name}: {os.path.basename(options.cc.program)} cannot compile this without %r15"
        )
    else:
        if os.path.isfile(messages):
            sys.stderr.buffer.write(tools.read_text(messages).encode(errors="surrogateescape"))
            sys.stderr.flush()
        return result
    text, source = file.translate(GS)
    if options.verbose:
        print(f"occlum-cc: note: policy 1, because {printable(reason)}", file=sys.stderr)
    codes = ",".join(map(str, reason.encode(errors="surrogateescape")))
    return f'{text}\t.section {WHY_SECTION},"",@progbits\n\t.byte {codes},0\n', source


class _File:
    def __init__(self, item: Input, options: Options, scratch: Scratch, goal: str) -> None:
        self._options = options
        self._scratch = scratch
        self._goal = goal
        self._language = item.language
        self._compiled = not item.language.startswith("assembler")
        self.obstacle = options.cc.forces_policy_1 if self._compiled else ""  # to policy 2
        self._path = self.name = item.path
        if item.path == "-":
            self.name = "<stdin>"
            self._keep(sys.stdin.buffer.read())
        elif options.target is GS_2 and tools.is_stream(item.path):  # it may be needed twice
            with open(item.path, "rb") as stream:
                self._keep(stream.read())

    def _keep(self, data: bytes) -> None:
        self._path = self._scratch.path(".in")
        with open(self._path, "wb") as file:
            file.write(data)

    def _command(self, target: Target) -> list[str]:
        if self._language == "assembler":
            return []
        stage = ["-S", _MARK_STATIC_CHAIN] if self._compiled else ["-E"]
        stage += [_MARK_SAVES_ALL] if self._compiled and target is GS_2 else []
        flags = _dependency_flags(self._options.compiler, self._goal)
        return [
            *gcc_command(self._options, target, cxx="++" in self._language),
            *stage,
            *flags,
            "-x",
            self._language,
            self._path,
        ]

    def translate(self, target: Target, messages: str | None = None) -> tuple[str, Source | None]:
        """What gcc says goes to the file `messages`, if one is named."""
        command = self._command(target)
        path = self._scratch.path(".s") if command else self._path
        first = [*command, "-o", path]
        if messages and sys.stderr.isatty() and os.environ.get("TERM", "dumb") != "dumb":
            first.insert(1, "-fdiagnostics-color=always")
        with tools.running(first, stderr=messages) if command else nullcontext():  # loads meanwhile
            from occlum_verify.toolchain import _rewriter  # noqa: F401
            from occlum_verify.toolchain._ir.insn import (
                NeedsPolicy1,
                NoRoom,
                NoRoomForTwo,
                Unsupported,
            )

        # A second try leaves the rewriter more room, and has line numbers for an error.
        try:
            try:
                return self._rewrite(path, target, command)
            except Unsupported as error:
                if isinstance(error, NoRoom) and self._compiled:
                    flags = self._options.cc.leave_room(for_two=isinstance(error, NoRoomForTwo))
                elif self._compiled and error.where == self.name and not messages:
                    flags = ["-g1"]
                else:
                    raise
            tools.run([*command, *flags, "-w", "-o", path], stderr=os.devnull if messages else None)
            return self._rewrite(path, target, [*command[:-3], *flags, *command[-3:]])
        except Unsupported as error:
            is_final = isinstance(error, NeedsPolicy1) and not messages
            advice = "; it needs --policy=1" if is_final else ""
            if is_final and self.obstacle and "%r15" in str(error):
                advice += f", since {self.obstacle}"
            advice += ", and memory stores need policy 2" * bool(is_final and self._options.stores)
            raise _Refused(f"{error.where}: {error}{advice}") from None

    def _rewrite(self, path: str, target: Target, command: list[str]) -> tuple[str, Source | None]:
        from occlum_verify.toolchain._rewriter import rewrite

        options, text = self._options, tools.read_text(path)
        if self._compiled and options.rewrite and (options.patchable or PATCHABLE_MARK in text):
            from occlum_verify.toolchain._patches.compile import with_patchable

            text = with_patchable(text, self.name, options, command, self._scratch)
        elif self._compiled:
            text = options.cc.normalise(text)
        if text.startswith(REWRITTEN) or not options.rewrite:
            from occlum_verify.toolchain._driver.listed import source_of

            is_direct = self._language == "assembler"
            return (f'# 1 "{self.name}"\n{text}\n' if is_direct else text), source_of(text)
        if target is GS_2 and self._compiled and not _unwinds(options.compiler, self._language):
            text = tools.UNLOADED_UNWIND_TABLES + text
        text = with_stores(text) if options.stores else text
        source = Source(
            text, self.name, target.profile, compiled=self._compiled, optimize=options.optimize
        )
        source.policy, source.assembler = target.policy, options.assembler
        rewritten = rewrite([source], target)[0]
        if source.trapped and self._compiled:
            from occlum_verify.toolchain._driver.trapped import check_machine

            check_machine(source.trapped, options, self._scratch)
        if target is GS_2 and self._compiled and _saves_all(text) and _VAULT not in rewritten:
            other = self.translate(GS, os.devnull)[1]
            source.for_policy_1 = other.text if other else ""
        return rewritten, source


def _unwinds(flags: list[str], language: str) -> bool:
    """Whether the user's flags leave the program its unwind tables."""
    wanted = {"asynchronous-unwind-tables": True, "unwind-tables": False}
    wanted["exceptions"] = "++" in language
    for flag in flags:
        if flag.startswith("-f") and (name := flag[2:].removeprefix("no-")) in wanted:
            wanted[name] = not flag.startswith("-fno-")
    return any(wanted.values())


def _saves_all(text: str) -> bool:
    if "\trdssp" in text or _SAVES_ALL_MARK in text:
        return True
    return "\n#APP\n" in text and bool(re.search(_INLINE_CALL, text))


def _dependency_flags(flags: list[str], goal: str) -> list[str]:
    """gcc would derive these from its own output, which is a scratch file."""
    if "-MD" not in flags and "-MMD" not in flags:
        return []
    given = {flag[:3] for flag in flags}
    added = [] if "-MF" in given else ["-MF", os.path.splitext(goal)[0] + ".d"]
    return added if given & {"-MT", "-MQ"} else [*added, "-MQ", goal]


def compile_object(item: Input, options: Options, scratch: Scratch, output: str, goal: str) -> None:
    text, source = translate(item, options, scratch, goal)
    flags = options.assembler
    levels = [flag for flag in options.compiler if flag.startswith("-g")]
    wants_lines = levels and levels[-1] != "-g0" and item.language.startswith("assembler")
    if wants_lines and ".loc" not in text:
        flags = ["--gdwarf-4", *flags]
    if source:
        source.assembler = _for_any_folder(flags, text)
    assemble(text, source.pack() if source else b"", output, flags, scratch)


def _for_any_folder(flags: list[str], text: str) -> list[str]:
    """Flags that assemble the text again from elsewhere, and write no listing."""
    kept = [flag for flag in flags if not flag.startswith("-a")]
    if ".incbin" not in text:
        return kept
    pairs = zip(kept, [*kept[1:], ""], strict=False)
    folders = [".", *(flag[2:] or following for flag, following in pairs if flag.startswith("-I"))]
    return [*("-I" + os.path.abspath(each) for each in folders), *kept]
