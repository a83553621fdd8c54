"""Rewrites again the objects of a link that kept their assembly: for -flto and the like."""

import os
import re
import shutil

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._ir.insn import Unsupported
from occlum_verify.toolchain._link import inputs, shuffling
from occlum_verify.toolchain._link.inputs import Loaded
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._parse.instruction import SYMBOL
from occlum_verify.toolchain._rewriter import rewrite
from occlum_verify.toolchain._source import SECTION, Source, unpack, unpack_all
from occlum_verify.toolchain._target import Target
from occlum_verify.toolchain._tools import BuildError, Scratch

# With these, in any abbreviation, a call may not reach the function that it names: --wrap,
# --defsym, a script, another file's symbols, several definitions, and a file that may hold any.
_REDIRECTS = re.compile(r"--?(wr|defs|T|sc|dT|default-sc|c$|mr|R|j|allow-m)|(-z)?muldefs$|@")


def rewrite_again(
    arguments: list[str],
    trace: str,
    target: Target,
    scratch: Scratch,
    trampolines: bool,
    checks_calls: bool,
    shuffled: bool,
) -> list[str]:
    """New arguments for ld, given the `trace` of what a link with the old ones loaded."""
    loaded, complete = inputs.loaded(trace)
    if shuffled and not checks_calls:  # what `ld -r` has joined can only be made again by itself
        complete &= all(len(unpack_all(Elf(data).section(SECTION))) < 2 for _, _, data in loaded)
    try:
        if complete and not any(map(_REDIRECTS.match, arguments)):
            return _together(
                arguments, trace, loaded, target, scratch, trampolines, checks_calls, shuffled
            )
        if checks_calls:
            raise BuildError(
                "--check-calls must see the whole program, which --wrap, --defsym, a script, a thin"
                " archive or two members of one name prevent"
            )
        if shuffled:
            return shuffling.rewrite_apart(arguments, loaded, scratch, trampolines)
        return _apart(arguments, loaded, target, scratch) if trampolines else arguments
    except Unsupported as error:
        raise BuildError(f"{error.where}: {error}") from None


def _together(
    arguments: list[str],
    trace: str,
    loaded: list[Loaded],
    target: Target,
    scratch: Scratch,
    trampolines: bool,
    checks_calls: bool,
    shuffled: bool,
) -> list[str]:
    paths = set(trace.splitlines())
    kept = [each for each in arguments if each not in paths and not each.startswith("-l")]
    exported = {"_start"} | {name for each in kept for name in SYMBOL.findall(each)}
    exported |= {each[2:] for each in kept if each.startswith(("-e", "-u"))}

    sources: dict[str, Source] = {}
    files = []
    for path, member, data in loaded:
        elf = Elf(data)
        source = unpack(elf.section(SECTION))
        files.append(scratch.path(f"-{os.path.basename(member or path)[-100:]}"))
        if source:
            sources[files[-1]] = source
        elif checks_calls and elf.code_size and not path.startswith(cache.root()):
            name = inputs.name_of(path, member)
            raise BuildError(f"{name}: this keeps no assembly, so --check-calls cannot check it")
        else:
            exported |= elf.global_symbols()
            with open(files[-1], "wb") as file:
                file.write(data)
    texts = rewrite(
        list(sources.values()),
        target,
        exported,
        trampolines=trampolines,
        checks_calls=checks_calls,
        shuffled=shuffled,
    )
    for (output, source), text in zip(sources.items(), texts, strict=True):
        assemble(text, b"", output, source.assembler, scratch)
    return [*kept, *files, "--no-whole-archive"]


def _apart(
    arguments: list[str], loaded: list[Loaded], target: Target, scratch: Scratch
) -> list[str]:
    """Readies each object for trampolines by itself, in a copy that takes its file's place."""
    loaded = list(dict.fromkeys(loaded))  # a map among the trace names a member a second time
    copies: dict[str, str] = {}
    for path in dict.fromkeys(path for path, _, _ in loaded):
        # A file that was sought, by -l or by a script, is found again by its name.
        sought = os.path.join(scratch.folder, os.path.basename(path))
        copy = copies[path] = scratch.path(".in") if path in arguments else sought
        if path != copy:  # a link that fell back to policy 1 has made one already
            shutil.copyfile(path, copy)
        names = [member for each, member, _ in loaded if each == path]
        with Scratch() as folder:  # ar names a member after its file, and finds the first so named
            members = []
            for each, member, data in loaded:
                is_plain = each == path and names.count(member) == 1
                if is_plain and (source := unpack(Elf(data).section(SECTION))):
                    output = os.path.join(folder.folder, os.path.basename(member))
                    text = rewrite([source], target, trampolines=True)[0]
                    assemble(text, b"", output if member else copy, source.assembler, scratch)
                    members += [output] if member else []
            if members:
                tools.run(["ar", "rsD", copy, *members])
    return [f"-L{scratch.folder}", *(copies.get(each, each) for each in arguments)]
