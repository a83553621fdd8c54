"""Chooses a program's policy in the gs profile. All of its code must be made for the same one."""

import re
from collections.abc import Callable

from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain._link import inputs
from occlum_verify.toolchain._link.inputs import Loaded
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._source import MADE_BY, SECTION, WHY_SECTION
from occlum_verify.toolchain._target import GS, GS_2, Target

_ENTRY = re.compile(r"--?ent(r|ry)?(=|$)|-e(?!xp|xc|h-|mi|mb|na|nd|rr)")
_HIDES_FILES = ("@", "-l", "--l", "-T", "-b", "--f")


def is_for(elf: Elf, target: Target) -> bool:
    """Whether any part of it was rewritten for the target."""
    return (MADE_BY + target.name).encode() in elf.section(".comment").split(b"\0")


def may_mix(arguments: list[str], folders: list[str], target: Target) -> bool:
    """False if every object that ld could read is plainly for the target, and nothing else."""
    other = GS if target is GS_2 else GS_2
    for argument in arguments:
        path = inputs.find(argument, folders)
        if path is None:
            if argument.startswith(_HIDES_FILES):
                return True
            continue
        data = objects.read(path)
        for _, contents in (
            objects.members(data) if data.startswith(objects.ARCHIVE) else [("", data)]
        ):
            elf = Elf(contents)
            if is_for(elf, other) or not is_for(elf, target):
                return True
    return False


def obstacle(arguments: list[str], loaded: Callable[[], list[Loaded]], *, asked: bool) -> str:
    """Why the program cannot have policy 2, if it cannot.

    Code from elsewhere may be sandboxed by hand: for policy 1, unless policy 2 is `asked` for.
    """
    for place, argument in enumerate(arguments):
        rest = " ".join(arguments[place : place + 2])
        if _ENTRY.match(argument) and not re.match(r"-+e(nt\w*)?[= ]?_start( |$)", rest):
            return f"{argument}: only _start is entered with no return address on the stack"
    for path, member, data in loaded():
        elf = Elf(data)
        name = inputs.name_of(path, member)
        if not elf.code_size:
            continue
        if why := elf.section(WHY_SECTION).partition(b"\0")[0]:
            return why.decode(errors="surrogateescape")
        if is_for(elf, GS):
            return f"{name}: this was compiled for policy 1"
        if not asked and not is_for(elf, GS_2):
            return f"{name}: this was not rewritten by occlum-cc"
    return ""


def obstacle_to_joining(loaded: list[Loaded]) -> str:
    """What -r joins can fall back to policy 1 later only if each part keeps its assembly."""
    for path, member, data in loaded:
        if not Elf(data).section(SECTION):
            return f"{inputs.name_of(path, member)}: this keeps no assembly"
    return ""
