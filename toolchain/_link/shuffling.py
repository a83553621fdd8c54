"""What --shuffle adds to a link: its own objects, and the table of pieces."""

import os

from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._libcxx import MACROS, OVERLAY
from occlum_verify.toolchain._link import fallback, inputs
from occlum_verify.toolchain._link.inputs import Loaded
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._rewriter import rewrite
from occlum_verify.toolchain._source import SECTION, Source
from occlum_verify.toolchain._target import GS_2
from occlum_verify.toolchain._tools import BuildError, Scratch

_FOLDER = os.path.join(tools.HERE, "shuffled")


def support(scratch: Scratch, *, unwinder: bool) -> list[str]:
    """Objects that take the place of the members of libraries that read a return address."""
    paths = [os.path.join(_FOLDER, "support.s")]
    paths += [os.path.join(OVERLAY, "unwind", "split", "context.s")] if unwinder else []
    outputs = [scratch.path(".o") for _ in paths]
    for path, output in zip(paths, outputs, strict=True):
        text = tools.read_text(MACROS) + tools.read_text(path)
        assemble(text, b"", output, ["--defsym", "SHUFFLED=1"], scratch)
    return outputs


def table_script(words: list[int]) -> str:
    """What follows program.ld."""
    text = tools.read_text(os.path.join(_FOLDER, "pieces.ld"))
    return text.replace("@WORDS@", " ".join(f"LONG({word})" for word in words))


def rewrite_apart(
    arguments: list[str], loaded: list[Loaded], scratch: Scratch, trampolines: bool
) -> list[str]:
    """For a link that cannot be seen whole. Every global function then keeps its label."""

    def shuffled(source: Source) -> tuple[str, bytes]:
        return rewrite([source], GS_2, trampolines=trampolines, shuffled=True)[0], b""

    remade = {}
    for path, member, data in dict.fromkeys(loaded):
        if Elf(data).section(SECTION):
            remade[data] = fallback.made_again(data, shuffled, scratch)
            if not remade[data]:
                raise BuildError(
                    f"{inputs.name_of(path, member)} was changed after it was compiled, so "
                    "--shuffle cannot make it again"
                )
    folders = [each[2:] for each in arguments if each.startswith("-L")]
    copies = fallback.with_remade(arguments, folders, loaded, remade, scratch)
    return [f"-L{scratch.folder}", *copies]
