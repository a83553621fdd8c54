"""Makes the policy 2 objects of a link again for policy 1, from the assembly that they keep."""

import os
from collections.abc import Callable

from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._ir.insn import Unsupported
from occlum_verify.toolchain._ir.split import RETURNS_TWICE
from occlum_verify.toolchain._link.inputs import Loaded, find, name_of
from occlum_verify.toolchain._link.policy import is_for
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._rewriter import rewrite
from occlum_verify.toolchain._source import SECTION, Source, unpack_all
from occlum_verify.toolchain._target import GS, GS_2
from occlum_verify.toolchain._tools import BuildError, Scratch


def for_policy_1(
    arguments: list[str], folders: list[str], loaded: list[Loaded], scratch: Scratch
) -> list[str]:
    """New arguments for ld, with copies in the place of the files that hold such objects.

    The scratch folder must then be the first in which ld seeks libraries.
    """
    remade = {
        data: _remade(data, name_of(path, member), scratch)
        for path, member, data in loaded
        if is_for(Elf(data), GS_2)
    }
    return with_remade(arguments, folders, loaded, remade, scratch)


def with_remade(
    arguments: list[str],
    folders: list[str],
    loaded: list[Loaded],
    remade: dict[bytes, bytes],
    scratch: Scratch,
) -> list[str]:
    """As `for_policy_1`, given the new contents of each object by its old."""
    copies: dict[str, str] = {}
    # ld's trace names a member of a thin archive as a file of its own.
    found = filter(None, (find(each, folders) for each in arguments))
    thin = [path for path in found if objects.read(path).startswith(objects.THIN_ARCHIVE)]
    for path in dict.fromkeys([*(path for path, _, data in loaded if data in remade), *thin]):
        # A file that was sought, by -l or by a script, is found again by its name.
        name = os.path.basename(path)
        is_named = path in arguments
        copy = scratch.path(f"-{name[-100:]}") if is_named else os.path.join(scratch.folder, name)
        data = objects.read(path)
        if data.startswith((objects.ARCHIVE, objects.THIN_ARCHIVE)):
            members = objects.members_of(path, data)
            data = objects.archive([(name, remade.get(old, old)) for name, old in members])
        with open(copy, "wb") as file:
            file.write(remade.get(data, data))
        if data.startswith(objects.ARCHIVE):
            tools.run(["ar", "sD", copy])
        copies[path] = copy
    return [copies.get(each, each) for each in arguments]


def _remade(data: bytes, name: str, scratch: Scratch) -> bytes:
    def plain(source: Source) -> tuple[str, bytes]:
        source = source.as_policy_1()
        return rewrite([source], GS)[0], source.pack()

    if new := made_again(data, plain, scratch):
        return new
    raise BuildError(
        f"{name} is for policy 2 and this program needs policy 1, but the object was changed "
        "after it was compiled, and cannot be made again; compile it with --policy=1"
    )


def made_again(data: bytes, make: Callable[[Source], tuple[str, bytes]], scratch: Scratch) -> bytes:
    """An object of the assembly and the record that `make` gives. Empty if the old was changed.

    `ld -r` may have joined several objects into this one.
    """
    old, parts = Elf(data), []
    for source in unpack_all(old.section(SECTION)):
        parts.append(scratch.path(".o"))
        try:
            assemble(*make(source), parts[-1], source.assembler, scratch)
        except Unsupported as error:
            raise BuildError(f"{error.where}: {error}") from None
    if len(parts) > 1:
        tools.run(["ld", "-r", *parts, "-o", (joined := scratch.path(".o"))])
        parts = [joined]
    new = objects.read(parts[0]) if parts else b""
    return new if _symbols(Elf(new)) == _symbols(old) else b""


def _symbols(elf: Elf) -> set[str]:
    """Less those that the rewriter may add or take away."""
    own = ("__occlum_", "_GLOBAL_OFFSET_TABLE_")
    return {each for each in elf.global_symbols() - RETURNS_TWICE if not each.startswith(own)}
