"""Decides whether a link has to do with modules, and refuses the options that rule them out."""

import sys
from collections.abc import Callable

from occlum_verify.toolchain._link.dynamic import needs
from occlum_verify.toolchain._link.dynamic.libraries import Libraries
from occlum_verify.toolchain._link.form import COMMON_FLAGS
from occlum_verify.toolchain._link.image import Image
from occlum_verify.toolchain._link.request import Request
from occlum_verify.toolchain._patches import NOT_IN_MPX, TABLE
from occlum_verify.toolchain._source import TRAMPOLINE_MARK
from occlum_verify.toolchain._target import MPX
from occlum_verify.toolchain._tools import BuildError

Attempt = Callable[[list[str]], Image | None]  # links a static program, in silence


def bars_modules(request: Request) -> str:
    """The option that does, if any."""
    bars = {
        "--profile=mpx": request.target is MPX,
        "-r": request.relocatable,
        "--check-calls": request.checks_calls,
        "--store": bool(request.stores),
        "-static": request.static and not request.shared,
        "-nostartfiles or -nostdlib": not (request.start_files or request.shared),
    }
    return next((option for option, is_given in bars.items() if is_given), "")


def find_modules(request: Request, arguments: list[str]) -> Libraries:
    bar = bars_modules(request)
    found = Libraries(
        arguments,
        request.library_folders,
        static=request.static or request.relocatable,
        prefer_modules=request.shared or request.prefers_modules,
    )
    if bar and found.modules:
        raise BuildError(f"{bar} cannot go with a module, and {found.modules[0].name} is one")
    if request.shared and (bar := bar or "--shuffle" * request.shuffled):
        raise BuildError(f"{bar} cannot go with -shared")
    return found


def uses_dlopen(request: Request, attempt: Attempt, parts: needs.Parts) -> bool:
    """Whether the program does, and can have it. If not, dlopen fails when it is called."""
    if request.static or not needs.names_dlopen(parts.arguments, request.library_folders):
        return False
    trial = attempt(parts.all())
    if trial and not needs.has_dlopen(trial):
        return False
    bar = bars_modules(request) or ("" if parts.last else "-nodefaultlibs")
    if trial and TRAMPOLINE_MARK.encode() in trial.section(".comment"):
        bar = bar or "the address of a nested function"
    if bar:
        note_no_dlopen(request, bar)
    parts.are_sound = bool(trial)
    return not bar


def uses_patches(request: Request, attempt: Attempt, parts: needs.Parts, found: Libraries) -> bool:
    """Whether the program has a patchable function, or applies patches. Both need a host."""
    words = [TABLE] if request.shared else [TABLE, "occlum_patch_apply", "occlum_patch_revert"]
    if request.is_patch or not needs.names_any(words, parts.arguments, request.library_folders):
        return False
    if request.shared:
        raise BuildError("only a program's functions can be patchable, and not a module's")
    if not found.modules and attempt(parts.all()):
        return False  # it was a member of an archive, and is not used
    if bar := bars_modules(request) or ("" if parts.last else "-nodefaultlibs"):
        raise BuildError(NOT_IN_MPX if request.target is MPX else f"{bar} cannot go with patches")
    return True


def note_no_dlopen(request: Request, cause: str) -> None:
    if request.verbose:
        print(f"occlum-cc: note: dlopen will fail, because of {cause}", file=sys.stderr)


def roots(request: Request, found: Libraries) -> list[str]:
    """Flags for a trial link, which takes from the user's files what the real one will."""
    if request.relocatable:
        return ["-r"]
    kind = ["-shared"] if request.shared else ["-pie"] if found.modules else ["-static", "-pie"]
    return [*kind, *COMMON_FLAGS]
