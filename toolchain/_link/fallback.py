"""Makes the policy 2 objects of a link again for policy 1, from the assembly that they keep."""

import os

from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._ir.insn import Unsupported
from occlum_verify.toolchain._link.inputs import Loaded, find, name_of
from occlum_verify.toolchain._link.policy import is_for
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._rewriter import rewrite
from occlum_verify.toolchain._source import SECTION, unpack_all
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
    """`ld -r` may have joined several objects into this one."""
    old, parts = Elf(data), []
    for source in unpack_all(old.section(SECTION)):
        plain = source.as_policy_1()
        parts.append(scratch.path(".o"))
        try:
            assemble(rewrite([plain], GS)[0], plain.pack(), parts[-1], source.assembler, scratch)
        except Unsupported as error:
            raise BuildError(f"{error.where}: {error}") from None
    if len(parts) > 1:
        tools.run(["ld", "-r", *parts, "-o", (joined := scratch.path(".o"))])
        parts = [joined]
    new = objects.read(parts[0]) if parts else b""
    if not parts or _symbols(Elf(new)) != _symbols(old):
        raise BuildError(
            f"{name} is for policy 2 and this program needs policy 1, but the object was changed "
            "after it was compiled, and cannot be made again; compile it with --policy=1"
        )
    return new


def _symbols(elf: Elf) -> set[str]:
    return elf.global_symbols() - {"_GLOBAL_OFFSET_TABLE_", "__occlum_code_end"}
