"""What --shuffle adds to a link: its own objects, and the table of pieces."""

import hashlib
import os
import re
from pathlib import Path

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain import _libc as libc
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._libcxx import MACROS, OVERLAY, UNWIND
from occlum_verify.toolchain._link import fallback, inputs
from occlum_verify.toolchain._link.inputs import Loaded
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._rewriter import rewrite
from occlum_verify.toolchain._source import SECTION, unpack_all
from occlum_verify.toolchain._target import GS_2
from occlum_verify.toolchain._tools import BuildError, Scratch

_FOLDER = os.path.join(tools.HERE, "shuffled")


def support(libraries: list[str]) -> list[str]:
    """Objects that take the place of the members of libraries that read a return address."""
    paths = [os.path.join(_FOLDER, "support.s")]
    paths += [os.path.join(OVERLAY, "unwind", "split", "context.s")] if UNWIND in libraries else []
    return [*map(_assembled, paths)]


def _assembled(path: str) -> str:
    name = Path(path).with_suffix(".o").name

    def build(folder: str) -> None:
        text = tools.read_text(MACROS) + tools.read_text(path)
        with Scratch() as scratch:
            assemble(text, b"", os.path.join(folder, name), ["--defsym", "SHUFFLED=1"], scratch)

    key = cache.key([cache.tool_identity("as")], [MACROS, path])
    return os.path.join(cache.entry(f"shuffled-{key}", build), name)


def with_table(script: str, words: list[int]) -> str:
    """program.ld, with the lines that make the table of pieces the whole last segment."""
    script = re.sub(r"/\* shuffled:(.*?)\*/", r"\1", script)
    return script.replace("@TABLE@", " ".join(f"LONG({word})" for word in words))


def rewrite_apart(
    arguments: list[str], loaded: list[Loaded], scratch: Scratch, trampolines: bool
) -> list[str]:
    """For a link that cannot be seen whole. Every global function then keeps its label."""
    kept = [each for each in loaded if Elf(each[2]).section(SECTION)]
    own = {data: inputs.name_of(path, member) for path, member, data in kept if not _is_ours(path)}
    remade = _remade(own, scratch, trampolines)
    for path, member, data in kept:
        if data not in remade:
            remade[data] = _cached(data, inputs.name_of(path, member), scratch, trampolines)
    folders = [each[2:] for each in arguments if each.startswith("-L")]
    copies = fallback.with_remade(arguments, folders, loaded, remade, scratch)
    return [f"-L{scratch.folder}", *copies]


def _is_ours(path: str) -> bool:
    return path.startswith(cache.root() + os.sep)


def _cached(data: bytes, name: str, scratch: Scratch, trampolines: bool) -> bytes:
    """A program that loads modules holds all of libc, which takes long to rewrite."""

    def build(folder: str) -> None:
        Path(folder, "member.o").write_bytes(_remade({data: name}, scratch, trampolines)[data])

    parent = os.path.join(cache.root(), f"shuffled-members-{libc.rewriter_key()}")
    key = hashlib.blake2b(data + bytes([trampolines]), digest_size=10).hexdigest()
    return Path(cache.entry(key, build, parent), "member.o").read_bytes()


def _remade(names: dict[bytes, str], scratch: Scratch, trampolines: bool) -> dict[bytes, bytes]:
    """The new contents of each object, by its old."""
    sources = [source for data in names for source in unpack_all(Elf(data).section(SECTION))]
    texts = iter(rewrite(sources, GS_2, trampolines=trampolines, shuffled=True))
    remade = {}
    for data, name in names.items():
        remade[data] = fallback.made_again(data, lambda _: (next(texts), b""), scratch)
        if not remade[data]:
            raise BuildError(f"{name} was changed after it was compiled; --shuffle cannot use it")
    return remade
