"""Rewrites again, together, all the objects of a link that kept their assembly."""

import os

from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._ir.insn import Unsupported
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._parse.instruction import SYMBOL
from occlum_verify.toolchain._rewriter import rewrite
from occlum_verify.toolchain._source import SECTION, Source, unpack
from occlum_verify.toolchain._target import Target
from occlum_verify.toolchain._tools import BuildError, Scratch


def rewrite_together(
    arguments: list[str], trace: str, target: Target, scratch: Scratch
) -> list[str]:
    """New arguments for ld, given the `trace` of what a link with the old ones loaded."""
    loaded = _loaded(trace)
    if loaded is None or any(each.lstrip("-").startswith(("wrap", "defsym")) for each in arguments):
        return arguments  # which function a call reaches is not plain to see
    paths = set(trace.splitlines())
    kept = [each for each in arguments if each not in paths and not each.startswith("-l")]
    exported = {"_start"} | {name for each in kept for name in SYMBOL.findall(each)}

    sources: dict[str, Source] = {}
    files = []
    for path, member, data in loaded:
        elf = Elf(data)
        source = unpack(elf.section(SECTION))
        files.append(scratch.path(f"-{os.path.basename(member or path)[-100:]}"))
        if source:
            sources[files[-1]] = source
        else:
            exported |= elf.global_symbols()
            with open(files[-1], "wb") as file:
                file.write(data)
    try:
        texts = rewrite(list(sources.values()), target, exported) if sources else []
    except Unsupported as error:
        raise BuildError(f"{error.where}: {error}") from None
    for output, text in zip(sources, texts, strict=True):
        assemble(text, b"", output, [], scratch)
    return [*kept, *files, "--no-whole-archive"]


def _loaded(trace: str) -> list[tuple[str, str, bytes]] | None:
    """(path, member, contents) for each object, or None if the trace does not identify them."""
    loaded = []
    archives: dict[str, list[tuple[str, bytes]]] = {}
    for line in trace.splitlines():
        if os.path.isfile(line):
            data = objects.read(line)
            if data.startswith(objects.ARCHIVE):
                archives[line] = objects.members(data)
            elif Elf(data).sections:
                loaded.append((line, "", data))
            else:
                return None
            continue
        matches = [
            (path, name, data)
            for path, members in archives.items()
            if path in line
            for name, data in members
            if line in (f"({path}){name}", f"{path}({name})")
        ]
        if len(matches) != 1:
            return None
        loaded += matches
    return loaded
