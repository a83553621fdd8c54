"""Builds that take minutes, and so are compiled once, and carry on after an interruption.

A recipe fills a `Tree` step by step, under policy 2, and notes what each program links. Each object
keeps gcc's assembly. A newer rewriter starts from that, and so does the twin for Linux, which is
the same assembly unrewritten: it too leaves %r15 unused.
"""

import fcntl
import hashlib
import inspect
import os
import sys
from pathlib import Path

from occlum_verify.toolchain import _cache, _libc, _libcxx, _objects, _source, _tools
from occlum_verify.toolchain._assemble import assemble
from tests.loader.real.unix import NATIVE
from tests.support import sources, toolchain
from tests.toolchain.cxx import native

CC, CXX = (f"{Path(sys.executable).with_name(n)} --policy=2" for n in ("occlum-cc", "occlum-c++"))
HOST = ["--build=x86_64-linux-gnu", "--host=x86_64-linux-musl", f"CC={CC}", f"CXX={CXX}"]
SIDES = (NATIVE, "gs2")


class Tree:
    def __init__(self, folder) -> None:
        self.folder = Path(folder)

    def step(self, name, inside, *command, **variables) -> None:
        """Runs the command in the folder `inside`, unless it has once succeeded."""
        done = self.folder / f"{name}.done"
        if not done.exists():
            (self.folder / inside).mkdir(parents=True, exist_ok=True)
            (self.folder / f"rewriter-{_libc.rewriter_key()}").touch()
            sources.run(command, self.folder / inside, **variables)
            done.touch()

    def library(self, name, source, *options, make="install") -> None:
        """Configures a C library, and installs it under `include` and `lib`."""
        self.step(f"{name}-copy", "", "cp", "-aT", source, name)
        common = [f"--prefix={self.folder}", "--disable-shared", "--disable-dependency-tracking"]
        self.step(f"{name}-configure", name, "./configure", *HOST, *common, "CFLAGS=-O2", *options)
        self.step(name, name, "make", *make.split())

    def cmake(self, name, source, level, *options, targets, cc=None, cxx=None) -> None:
        """It finds libraries only in this tree."""
        settings = ["SYSTEM_NAME=Linux", f"FIND_ROOT_PATH={self.folder}", "PREFIX_PATH=/"]
        settings += [f"FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "LIBRARY")]
        settings += ["BUILD_TYPE=Release", f"CXX_FLAGS_RELEASE={level} -DNDEBUG"]
        command = ["cmake", source, *(f"-DCMAKE_{each}" for each in settings), *options]
        self.step(f"{name}-configure", name, *command, CC=cc or CC, CXX=cxx or CXX)
        self.step(name, name, "make", "-k", *targets)

    def links(self, name, inside, words) -> None:
        """Notes the objects and archives among the words of a link made in the folder `inside`."""
        files = [self.folder / inside / word for word in words if word.endswith((".o", ".a"))]
        lines = [os.path.relpath(each, self.folder) for each in files]
        (self.folder / f"{name}.inputs").write_text("\n".join(lines))

    def listed(self, name) -> list[Path]:
        lines = (self.folder / f"{name}.inputs").read_text().splitlines()
        return [self.folder / line for line in lines]

    def inputs(self, name, target) -> list[Path]:
        """Those files as the present rewriter makes them, or unrewritten."""
        files, current = self.listed(name), f"rewriter-{_libc.rewriter_key()}"
        if target != NATIVE and [each.name for each in self.folder.glob("rewriter-*")] == [current]:
            return files
        folder = self.folder / ("unrewritten" if target == NATIVE else f"for-{current}")
        folder.mkdir(exist_ok=True)
        return [again(each, target, folder) for each in files]

    def program(self, name, target) -> Path:
        """Linked anew, since that takes little time. It is not yet verified or signed."""
        output = self.folder / f"{name}.{target}"
        with locked(self.folder):
            files, scratch = self.inputs(name, target), self.folder / "linking"
            if target == NATIVE:
                native.link(files, scratch)
            else:
                sources.run([*CXX.split(), *files, "-o", scratch])
            return scratch.replace(output)


def again(path, target, folder) -> Path:
    """An object or an archive, made in `folder` from the assembly that it keeps."""
    data = path.read_bytes()
    if data.startswith(b"\x7fELF"):
        return _object_again(data, target, folder)
    members = [_object_again(each, target, folder) for _, each in _objects.members_of(path, data)]
    output = folder / f"{path.stem}-{_cache.key(members, [])}.a"
    if not output.exists():
        (folder / "new.a").unlink(missing_ok=True)
        sources.run(["ar", "rcsT", "new.a", *(each.name for each in members)], folder)
        (folder / "new.a").replace(output)
    return output


def _object_again(data, target, folder) -> Path:
    output, new = folder / f"{hashlib.sha256(data).hexdigest()[:20]}.o", folder / "new.o"
    if not output.exists():
        source = _source.unpack(_objects.Elf(data).section(_source.SECTION))
        if target == NATIVE:
            with _tools.Scratch() as scratch:
                assemble(source.text, b"", str(new), [], scratch)
        else:
            toolchain.rewrite_object(source, new, target)
        new.replace(output)
    return output


def locked(folder):
    """A file, which holds the lock until it is closed."""
    lock = (folder / "lock").open("w")
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


def built(*recipes) -> Tree:
    """The tree in .cache/, once each recipe has run on it. A change to their file starts anew."""
    file = Path(inspect.getfile(recipes[0]))
    key = _cache.key([_libcxx.assembly_key(_libcxx.CXX)], [file])
    tree = Tree(sources.CACHE.resolve() / "cxx" / f"{file.stem}-{key}")
    tree.folder.mkdir(parents=True, exist_ok=True)
    with locked(tree.folder):
        for recipe in recipes:
            recipe(tree)
    return tree
