"""Builds the layers of the sandboxed C library."""

import os
import shutil
from pathlib import Path

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._ir.insn import Unsupported
from occlum_verify.toolchain._libc import flags_for, musl, musl_key, overlay_files
from occlum_verify.toolchain._rewriter import rewrite
from occlum_verify.toolchain._source import LIBC_MARK, REWRITTEN, Source
from occlum_verify.toolchain._target import GS, GS_2, Target
from occlum_verify.toolchain._tools import BuildError

_START = "crt/start"
_SHARED = "crt/shared"  # never rewritten again: a guard for trampolines would change %r10
_MACROS = Path(tools.HERE, "libc", "split", "macros.s")

# The assembly of each of the library's objects, by name, and whether gcc wrote it.
Assembly = dict[str, tuple[Path, bool]]


def musl_assembly(target: Target = GS) -> Assembly:
    flags = flags_for(target)
    folder = cache.entry(f"musl-{musl_key(target)}", lambda new: musl.compile_all(new, flags))
    return {
        name: (Path(folder, f"{name}.s"), path.suffix == ".c")
        for name, path in musl.sources().items()
    }


def overlay_assembly(target: Target = GS) -> Assembly:
    """A file `FOLDER/[x86_64/]STEM.c` or `.s` takes the place of musl's `FOLDER/STEM`."""
    files = [Path(path) for path in overlay_files(target) if path != str(_MACROS)]
    headers = [str(path) for path in files if path.suffix == ".h"]
    flags = [*musl.flags(), *flags_for(target), f"-I{Path(tools.HERE, 'libc/process/include')}"]
    sources = {_overlay_name(path): path for path in files if path.suffix != ".h"}
    found: Assembly = {}

    def compile_one(name: str) -> None:
        path = sources[name]
        if path.suffix == ".s":
            found[name] = path, False
            return
        folder = cache.entry(
            f"overlay-{cache.key([musl_key(target), name], [str(path), *headers, __file__])}",
            lambda new: tools.run(["gcc", "-S", *flags, str(path), "-o", f"{new}/file.s"]),
        )
        found[name] = Path(folder, "file.s"), True

    musl.in_parallel("compiling the rest of libc", compile_one, list(sources))
    return dict(sorted(found.items()))


def _overlay_name(path: Path) -> str:
    name = str(path.relative_to(Path(tools.HERE, "libc")).with_suffix(""))
    return name.removeprefix("process/src/").removeprefix("split/").replace("/x86_64", "")


def object_name(name: str) -> str:
    return name.replace("/", "-") + ".o"


class LibcBuild:
    def __init__(self, target: Target, optimize: bool) -> None:
        self._target = target
        self._optimize = optimize

    def build(self, folder: str, base_name: str) -> None:
        overlay = overlay_assembly(self._target)
        base = cache.entry(base_name, lambda new: self._build_musl(new, overlay))
        start = self.objects({_START: overlay.pop(_START)}, folder)
        os.replace(start[0], Path(folder, "start.o"))
        shutil.copyfile(Path(base, "libc.a"), Path(folder, "libc.a"))
        self.archive(overlay, folder)

    def _build_musl(self, folder: str, overlay: Assembly) -> None:
        files = musl_assembly(self._target)
        if self._target is GS_2:  # some of what the overlay replaces cannot take policy 2
            files = {name: file for name, file in files.items() if name not in overlay}
        Path(folder, "libc.a").unlink(missing_ok=True)  # an interrupted build may have left half
        self.archive(files, folder)

    def archive(self, files: Assembly, folder: str) -> None:
        """Adds the files to the folder's libc.a, in place of any members of the same names."""
        objects = self.objects(files, folder)
        tools.run(["ar", "rcsD", str(Path(folder, "libc.a")), *objects])
        for path in objects:
            os.unlink(path)

    def objects(self, files: Assembly, folder: str) -> list[str]:
        def build_one(name: str) -> None:
            text, record = self._rewritten(name, *files[name])
            with tools.Scratch() as scratch:
                assemble(text, record, os.path.join(folder, object_name(name)), [], scratch)

        musl.in_parallel(f"instrumenting libc for {self._target.name}", build_one, list(files))
        return [os.path.join(folder, object_name(name)) for name in files]

    def _rewritten(self, name: str, path: Path, compiled: bool) -> tuple[str, bytes]:
        """The assembly of an object, and the record that it keeps."""
        target, text = self._target, tools.read_text(str(path))
        if text.startswith(REWRITTEN):
            return tools.read_text(str(_MACROS)) + text, b""
        text = (tools.UNLOADED_UNWIND_TABLES if target is GS_2 else "") + text + LIBC_MARK
        source = Source(text, name, target.profile, compiled=compiled, optimize=self._optimize)
        source.policy = target.policy
        try:
            text = rewrite([source], target)[0]
        except Unsupported as error:
            raise BuildError(f"in the C library, {error.where}: {error}") from None
        return text, b"" if name == _SHARED else source.pack()
