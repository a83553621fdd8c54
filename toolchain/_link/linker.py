"""Links a program or a module in the layout that the policy asks for."""

import copy
import functools
import os
import sys
from contextlib import suppress

from occlum_verify.common.escape import printable
from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._libc import libc_folder
from occlum_verify.toolchain._link import blame, inputs, policy, runtimes
from occlum_verify.toolchain._link.dynamic import choice, needs
from occlum_verify.toolchain._link.dynamic.libraries import Libraries
from occlum_verify.toolchain._link.form import Form
from occlum_verify.toolchain._link.image import Image
from occlum_verify.toolchain._link.request import Request
from occlum_verify.toolchain._source import LABEL_BYTES, TRAMPOLINE_MARK
from occlum_verify.toolchain._target import GS, GS_2, MPX, TARGETS
from occlum_verify.toolchain._tools import BuildError, Scratch

_IN_LIBC = {
    *("-lc", "-lm", "-lpthread", "-ldl", "-lrt", "-lutil", "-lcrypt", "-lresolv", "-lxnet"),
    *("-lgcc", "-latomic"),
}
_PAGE = 0x1000
_MAGIC = LABEL_BYTES[:4]
_MAX_SHIFTS = 3


def link(request: Request, scratch: Scratch) -> None:
    output, arguments = request.output, request.arguments
    wants_libc = request.default_libraries or "-lc" in arguments or "-lgcc" in arguments
    arguments = [each for each in arguments if each not in _IN_LIBC]
    arguments, libraries = runtimes.take(arguments, request.library_folders, cxx=request.cxx)
    as_given = copy.copy(request)
    found = choice.find_modules(request, arguments)
    if found.modules or request.shared:
        arguments = found.arguments
        libraries = max(libraries, needs.runtimes_of(found.modules), key=len)
    if request.target is not MPX:
        arguments = _agree_on_policy(request, arguments, found, scratch)
    if not request.shared and (imported := needs.thread_locals_of(found.modules)):
        from occlum_verify.toolchain._link.dynamic.thread_locals import importing

        arguments = importing(imported, arguments, request.library_folders, request.target, scratch)
        request.library_folders = [scratch.folder, *request.library_folders]
    folders = [f"-L{folder}" for folder in request.library_folders]
    if request.relocatable:
        tools.run(["ld", "-r", "-nostdlib", *folders, *arguments, "-o", output])
        return
    if request.checks_calls:
        if not (request.start_files and wants_libc):
            raise BuildError("--check-calls needs libc and its start-up code")
        arguments = ["-u", "__occlum_checked_call", "-u", "__occlum_checked_start", *arguments]
    first, last, find_libc = [], [], libc_folder
    if request.random_heap:
        from occlum_verify.toolchain._link import random_heap

        if not (request.start_files and wants_libc):
            raise BuildError("--random-heap needs libc and its start-up code")
        random_heap.refuse_own_malloc(
            ["ld", *choice.roots(request, found), *folders, *arguments], scratch
        )
        arguments, find_libc = [*random_heap.ARGUMENTS, *arguments], random_heap.libc_folder
    if request.start_files or wants_libc:
        folder = find_libc(request.target, optimize=request.optimize)
        first = [os.path.join(folder, "start.o")] if request.start_files else []
        last = [os.path.join(folder, "libc.a")] if wants_libc else []
    last[:0] = runtimes.archives(libraries, request.target, optimize=request.optimize)
    if request.shuffled and wants_libc:
        from occlum_verify.toolchain._link.shuffling import support

        last[:0] = support(libraries)
    has_foreign = request.rewrite and _has_foreign(arguments, request.library_folders)
    linker = _Linker(request, scratch, runtimes.linker_flags(libraries))
    parts = needs.Parts(folders, first, arguments, last)
    if found.passed_over and not found.modules and not linker.attempt(parts.all()):
        as_given.prefers_modules = True  # a module names what it needs, and an archive cannot
        if choice.find_modules(as_given, arguments).modules and not choice.bars_modules(request):
            link(as_given, scratch)
            return
    try:
        if choice.uses_patches(request, linker.attempt, parts, found):
            from occlum_verify.toolchain._patches import support as patches

            parts.arguments += patches.arguments(request.target, optimize=request.optimize)
            linker.link(linker.with_modules(parts, found), has_foreign)
        elif request.shared or found.modules or choice.uses_dlopen(request, linker.attempt, parts):
            linker.link(linker.with_modules(parts, found), has_foreign)
        elif request.stores:
            linker.link(linker.with_stores(first, [*folders, *arguments], last), has_foreign)
        else:
            linker.link(parts.all(), has_foreign)
    except BaseException as error:
        if os.path.isfile(output):
            os.unlink(output)
        if (
            isinstance(error, BuildError)
            and not request.stores
            and _uses_stores(request, arguments)
        ):
            raise BuildError("this program uses memory stores; link it with --store") from None
        raise


def _uses_stores(request: Request, arguments: list[str]) -> bool:
    paths = (inputs.find(argument, request.library_folders) for argument in arguments)
    return any(path and b"occlum_store_" in objects.read(path) for path in paths)


def _agree_on_policy(
    request: Request, arguments: list[str], found: Libraries, scratch: Scratch
) -> list[str]:
    """Settles `request.target`, and returns arguments whose code is all for that."""
    folders = request.library_folders

    @functools.cache
    def loaded() -> list[inputs.Loaded]:
        """A trial without libc, which is built only once the policy is known."""
        if not policy.may_mix(arguments, folders, request.target):
            return []
        trace = scratch.path(".trace")
        roots = choice.roots(request, found) + ["--noinhibit-exec"] * (not request.relocatable)
        roots += ["-u", "main"] if request.start_files else []
        command = ["ld", *roots, *(f"-L{each}" for each in folders), *arguments, "-t", "-t"]
        with suppress(BuildError):  # the real link will say why
            tools.run([*command, "-o", scratch.path(".out")], stdout=trace, stderr=os.devnull)
        return inputs.loaded(tools.read_text(trace))[0]

    why = "that was asked for"
    if request.target is GS_2:
        why = policy.obstacle(arguments, loaded, asked=request.is_asked) if request.rewrite else ""
        why = why or needs.obstacle(found.modules)
        if not why and request.relocatable and not request.is_asked:
            why = policy.obstacle_to_joining(loaded())
        if not why:
            return arguments
        if request.is_asked:
            raise BuildError(f"{why}; the program cannot have policy 2")
        if request.verbose:
            print(f"occlum-cc: note: linking for policy 1: {printable(why)}", file=sys.stderr)
        request.target = GS
        loaded.cache_clear()
    needs.check_policy_1(found.modules, why)
    if not any(policy.is_for(objects.Elf(data), GS_2) for _, _, data in loaded()):
        return arguments
    from occlum_verify.toolchain._link.fallback import for_policy_1

    arguments = for_policy_1(arguments, folders, loaded(), scratch)
    request.library_folders = [scratch.folder, *folders]
    return arguments


class _Linker:
    def __init__(self, request: Request, scratch: Scratch, defaults: list[str]) -> None:
        self._request = request
        self._target = request.target
        self._scratch = scratch
        self._output = request.output
        self._form = Form()
        self._defaults = defaults
        self._overrides: list[str] = []
        self._table = [0]  # of pieces, for --shuffle. It comes last, so its size moves nothing.

    def with_stores(self, first: list[str], arguments: list[str], last: list[str]) -> list[str]:
        from occlum_verify.toolchain._link.stores import arguments_for

        if not (first and last):
            raise BuildError("memory stores need libc and its start-up code")
        command = self._command([], "")[:-2]
        settings, shuffled = self._request.stores, self._request.shuffled
        return arguments_for(
            first, arguments, last, settings, command, self._scratch, shuffled=shuffled
        )

    def with_modules(self, parts: needs.Parts, found: Libraries) -> list[str]:
        """Turns to making a module or a host, and returns the arguments for that."""
        from occlum_verify.toolchain._link.dynamic.plan import Plan

        request = self._request
        plan = Plan(request, parts, found, self._scratch)
        if request.shared:
            self._form, arguments = plan.module()
            self._defaults = []
            return arguments
        if not parts.are_sound:  # only this link can tell of a symbol that is defined twice
            self._form, arguments = plan.host(whole=False)
            plan.check_replacements(self.attempt(arguments) or self._run_checked(arguments))
        self._form, arguments = plan.host(whole=True)
        if parts.are_sound and self._judge(arguments) != "":
            choice.note_no_dlopen(request, "a linker option")
            self._form = Form()
            return parts.all()
        return arguments

    def link(self, arguments: list[str], has_foreign: bool) -> None:
        request = self._request
        is_dynamic = self._form.is_dynamic
        has_options = is_dynamic or any(map(blame.is_option, arguments))
        image = self._run_checked(arguments) if has_options else self._run(arguments)
        made_by = image.section(".comment").split(b"\0")
        for other in TARGETS:
            if other.profile != self._target.profile and policy.is_for(image, other):
                raise BuildError(
                    f"an object was compiled for the {other.profile} profile, and this link is for "
                    f"{self._target.profile}; give every step the same --profile"
                )
        if self._target is GS and policy.is_for(image, GS_2):
            raise BuildError(
                "this program needs policy 1, and an object that a script names is for policy 2; "
                "compile it with --policy=1"
            )
        trampolines = TRAMPOLINE_MARK.encode() in made_by
        if trampolines and is_dynamic:
            raise BuildError("code that takes a nested function's address cannot go with modules")
        is_whole = request.checks_calls or (request.whole_program and not is_dynamic)
        if request.shuffled or (request.rewrite and (is_whole or trampolines)):
            from occlum_verify.toolchain._link.whole import rewrite_again

            trace = self._scratch.path(".trace")
            self._run([*arguments, "--trace", "--trace"], trace=trace)
            arguments = rewrite_again(
                arguments,
                tools.read_text(trace) + "(modules)\n" * is_dynamic,  # so it is not seen whole
                self._target,
                self._scratch,
                trampolines,
                request.checks_calls,
                request.shuffled,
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
        shift = 0
        while shift < _MAX_SHIFTS:
            code = image.section(".text")
            if not request.rewrite or code.count(_MAGIC) == code.count(LABEL_BYTES):
                break
            shift += 1
            image = self._run(arguments, shift=shift)
        if request.shuffled and image.sections:
            self._add_table(image, arguments, shift)
        if foreign:
            foreign.record(self._output, self._scratch)

    def _add_table(self, image: Image, arguments: list[str], shift: int) -> None:
        from occlum_verify.toolchain._link.pieces import table

        # These two undo the options that would strip the functions' names.
        with_symbols = self.attempt([*arguments, "--strip-debug", "--discard-locals"])
        self._table = table(image.section(".text"), with_symbols or image)
        self._run(arguments, shift=shift)

    def _run_checked(self, arguments: list[str]) -> Image:
        """Undoes the options that only save room, and refuses any that spoil the program."""
        try:
            image = self._run(arguments)
        except BuildError as error:
            if not str(error) and (options := blame.breakers(arguments, self._judge)):
                raise BuildError(f"ld fails with the option {' and '.join(options)}") from None
            raise
        # An older ld warns of these keywords, so they are given only when they are needed.
        if image.is_pie and not image.sections:
            self._overrides += ["-z", "sectionheader"]
            image = self._run(arguments)
        if image.has_packed_relocations and self._request.start_files:
            self._overrides += ["-z", "nopack-relative-relocs"]
            image = self._run(arguments)
        if self._fault(image, arguments):
            options, fault = blame.spoilers(arguments, self._judge)
            if options:
                raise BuildError(
                    f"the linker option {' with '.join(options)} is not supported: "
                    f"it gives a {self._form.noun} that {fault}"
                )
            if fault and self._form.is_dynamic:
                raise BuildError(f"the {self._form.noun} {fault}")
            if fault:
                image = self._run(arguments)  # the trials may have written over a map
        return image

    def _fault(self, image: Image, arguments: list[str]) -> str:
        start_files = self._request.start_files and not self._request.shared
        fault = self._form.fault(image, start_files=start_files)
        if not fault and start_files and any(each.startswith(("-e", "--en")) for each in arguments):
            usual = self.attempt([*arguments, "--entry=_start"])
            if usual and usual.entry != image.entry and not _calls_start(arguments):
                return "skips libc's start-up code; use -nostartfiles, or jump to _start"
        return fault

    def _judge(self, arguments: list[str]) -> str | None:
        image = self.attempt(arguments)
        return self._fault(image, arguments) if image else None

    def attempt(self, arguments: list[str]) -> Image | None:
        """Links in silence, and leaves the output alone."""
        output = self._scratch.path(".out")
        try:
            tools.run(self._command(arguments, output), stdout=os.devnull, stderr=os.devnull)
        except BuildError:
            return None
        if not os.path.isfile(output):
            return None
        image = Image(objects.read(output))
        os.unlink(output)
        return image

    def _command(self, arguments: list[str], output: str, shift: int = 0) -> list[str]:
        script = self._scratch.path(".ld")
        text = tools.read_text(os.path.join(tools.HERE, "_link", "program.ld"))
        text = text.replace("@PROFILE@", str(self._target.number))
        text = text.replace("@POLICY@", str(self._target.policy))
        text = text.replace("@PIECES@", "2" if self._request.shuffled else "0")
        if self._request.shuffled:
            from occlum_verify.toolchain._link.shuffling import with_table

            text = with_table(text, self._table)
        tools.write_text(script, self._form.script(text.replace("@GAP@", hex(_PAGE * (1 + shift)))))
        flags, last = [*self._form.flags(), *self._defaults], [*self._form.last(), *self._overrides]
        return ["ld", *flags, "-T", script, *arguments, *last, "-o", output]

    def _run(self, arguments: list[str], *, shift: int = 0, trace: str | None = None) -> Image:
        tools.run(self._command(arguments, self._output, shift), stdout=trace)
        image = Image(objects.read(self._output) if os.path.isfile(self._output) else b"")
        if data := self._form.finished(image):
            with open(self._output, "r+b") as file:
                file.write(data)
            return Image(data)
        return image


def _calls_start(arguments: list[str]) -> bool:
    """Whether an object besides start.o names its symbol."""
    files = (objects.Elf(objects.read(each)) for each in arguments if os.path.isfile(each))
    return sum("_start" in each.global_symbols() for each in files) > 1


def _has_foreign(arguments: list[str], folders: list[str]) -> bool:
    paths = (inputs.find(argument, folders) for argument in arguments)
    return any(path and objects.foreign(objects.read(path)) for path in paths)
