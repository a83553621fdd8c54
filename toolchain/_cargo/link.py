"""Stands in for the linker: swaps what rustc compiled for its rewritten assembly, and links."""

import fcntl
import os
import shutil
from functools import partial

from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain._cargo import bundle, rustc, shim
from occlum_verify.toolchain._cargo.archives import Archive, Part, refresh
from occlum_verify.toolchain._driver import main as occlum_cc
from occlum_verify.toolchain._libc import rewriter_key
from occlum_verify.toolchain._target import BY_PROFILE
from occlum_verify.toolchain._tools import BuildError, Scratch

_LEFT_TO_OCCLUM_CC = {"-nodefaultlibs", "-Wl,-Bdynamic"}
_NOT_CODE = (bundle.MEMBER, "lib.rmeta")

_Members = list[tuple[str, bytes]]


def run(profile: str, standard: str, arguments: list[str]) -> int:
    """`standard` is the folder of the standard library's rlibs."""
    if arguments[:1] == [rustc.STATIC_LIBRARY]:
        return _Linker(profile, standard).static_library(arguments[1])
    return _Linker(profile, standard).program(_expanded(arguments))


def _expanded(arguments: list[str]) -> list[str]:
    """rustc puts a long command in a file, with a backslash before each space and backslash."""
    if len(arguments) != 1:
        return arguments
    lines = rustc.expanded(arguments)
    return ["\\".join(part.replace("\\", "") for part in each.split("\\\\")) for each in lines]


class _Linker:
    def __init__(self, profile: str, standard: str) -> None:
        self._profile = profile
        self._standard = standard

    def program(self, arguments: list[str]) -> int:
        output = arguments[arguments.index("-o") + 1]
        own = [each for each in arguments if each.endswith(bundle.OBJECT)]
        program = self._archive(output, _own_parts(own, *os.path.split(output)))
        libraries = {}
        for path in (each for each in arguments if each.endswith(".rlib")):
            members = objects.members(objects.read(path))
            parts, without = _parts(members)
            if without:
                raise BuildError(f"{path} holds no assembly; build it with cargo occlum")
            if any(callable(part.contents) for part in parts):
                original = os.path.join(self._standard, os.path.basename(path))  # lto makes a copy
                libraries[path] = self._archive(
                    original if os.path.isfile(original) else path, parts
                )
        self._refresh([program, *libraries.values()])
        swapped = {path: [archive.path] for path, archive in libraries.items()}
        swapped |= {each: [] for each in [*own, *_LEFT_TO_OCCLUM_CC]}
        swapped[own[0]] = ["-Wl,--whole-archive", program.path, "-Wl,--no-whole-archive"]
        words = [word for each in arguments for word in swapped.get(each, [each])]
        return occlum_cc([f"--profile={self._profile}", "--policy=1", *words])

    def static_library(self, path: str) -> int:
        """It holds the members of every rlib that it needs, and becomes one for occlum-cc."""
        folder, name = os.path.split(path)
        members = objects.members(objects.read(path))
        os.unlink(path)
        parts, own = _parts(members)
        with Scratch() as scratch:
            for member, data in members:
                if member in own:
                    with open(os.path.join(scratch.folder, member), "wb") as file:
                        file.write(data)
            paths = [os.path.join(scratch.folder, each) for each in own]
            archive = self._archive(path, _own_parts(paths, folder, name[3:-2]) + parts)
        self._refresh([archive])
        shutil.copyfile(archive.path, path)
        return 0

    def _archive(self, path: str, parts: list[Part]) -> Archive:
        """It is kept beside what rustc wrote."""
        folder, name = os.path.split(path)
        kept = f"occlum-{self._profile}-{rewriter_key()}"
        return Archive(os.path.join(folder, kept, name + ".a"), parts)

    def _refresh(self, archives: list[Archive]) -> None:
        lock = os.open(self._standard, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)  # links share libraries, and one uses every core
            refresh(archives, BY_PROFILE[self._profile])
        finally:
            os.close(lock)


def _parts(members: _Members) -> tuple[list[Part], list[str]]:
    """What stands for an archive's members, and those of rustc's objects that nothing does."""
    bundles = [bundle.Bundle(data) for name, data in members if name == bundle.MEMBER]
    holders = {name: each for each in bundles for name in each.digests}
    parts, without = [], []
    for name, data in members:
        if holder := holders.get(name):
            parts.append(Part(_name(name, holder.digests[name]), partial(holder.text, name)))
        elif name.endswith(bundle.OBJECT):
            without.append(name)
        elif name not in _NOT_CODE:
            parts.append(Part(name, data))
    return parts, without


def _own_parts(paths: list[str], folder: str, stem: str) -> list[Part]:
    """For the objects of the crate that rustc is now compiling."""
    files = bundle.assembly_files(paths, folder, stem)
    texts = [bundle.read(files[each]) if each in files else shim.assembly(each) for each in paths]
    return [Part(_name(stem, bundle.digest(text)), partial(bytes, text)) for text in texts]


def _name(file: str, digest: str) -> str:
    crate = file.partition(".")[0].partition("-")[0]
    return f"{crate}-{digest}.o"
