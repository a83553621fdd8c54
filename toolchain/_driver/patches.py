"""The options for patches: --patchable and --patch-for."""

import os
import struct

from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._patches import NOT_IN_MPX, SECTION
from occlum_verify.toolchain._tools import BuildError


def check(profile: str, rewrite: bool) -> None:
    if profile == "mpx":
        raise BuildError(NOT_IN_MPX)
    if not rewrite:
        raise BuildError("patches need the rewriter, so cannot go with --no-rewrite")


def policy_of(path: str, asked: int | None) -> int:
    """That of the program that a patch is for, which the patch must have too."""
    if not os.path.isfile(path):
        raise BuildError(f"--patch-for: {path}: no such file")
    elf = Elf(objects.read(path))
    note = elf.section(".note.occlum")
    if len(note) < 28 or not objects.is_linked(objects.read(path)):
        raise BuildError(f"--patch-for: {path} is not a program from occlum-cc")
    if not elf.section(SECTION) or b"__occlum_patch\0" in elf.section(".dynstr"):
        raise BuildError(f"--patch-for: {path} is not a program with a patchable function")
    if not elf.section(".symtab"):
        raise BuildError(f"--patch-for: {path} is stripped; name it as it was before that")
    policy: int = struct.unpack_from("<I", note, 20)[0]
    if asked not in (None, policy):
        raise BuildError(f"--patch-for: {path} has policy {policy}, so its patch must too")
    return policy
