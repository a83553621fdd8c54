"""The assembly of a library's objects, as one more member of its rlib.

The member is a zip file. Each entry is named `OBJECT/DIGEST`, after the member that it stands for
and its own text.
"""

import hashlib
import io
import os
import re
import zipfile

from occlum_verify.toolchain import _objects as objects

MEMBER = "occlum-asm-1"
OBJECT = ".rcgu.o"  # how the name of one that rustc compiled ends

# Bitcode is for rustc's link-time optimiser, which takes it from the original object.
_BITCODE = re.compile(rb"\n\t\.section\t\.llvm(?:bc|cmd),.*(?:\n\t\.asci[iz]\t.*)?")


def assembly_files(names: list[str], folder: str, stem: str) -> dict[str, str]:
    """Where rustc wrote the assembly of each of these objects, if it did.

    A crate of one unit has the file `stem.s`. The allocator shim comes last, and has none.
    """
    paths = {name: os.path.join(folder, os.path.basename(name)[:-1] + "s") for name in names}
    found = {name: path for name, path in paths.items() if os.path.isfile(path)}
    only = os.path.join(folder, stem + ".s")
    return {names[0]: only} if names and not found and os.path.isfile(only) else found


def read(path: str) -> bytes:
    return _BITCODE.sub(b"", objects.read(path))


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=10).hexdigest()


def add(rlib: str) -> None:
    """Appends the member, which leaves the archive's index right."""
    folder, name = os.path.split(rlib)
    names = [each for each, _ in objects.members(objects.read(rlib)) if each.endswith(OBJECT)]
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as packed:
        for member, path in assembly_files(names, folder, name[3:-5]).items():
            text = read(path)
            entry = zipfile.ZipInfo(f"{member}/{digest(text)}")
            packed.writestr(entry, text, zipfile.ZIP_DEFLATED, 1)
    data = stream.getvalue()
    header = f"{MEMBER + '/':16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n"
    with open(rlib, "ab") as file:
        file.write(header.encode() + data + b"\n" * (len(data) % 2))


class Bundle:
    def __init__(self, data: bytes) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        self.digests = {name[:-21]: name[-20:] for name in self._zip.namelist()}

    def text(self, member: str) -> bytes:
        return self._zip.read(f"{member}/{self.digests[member]}")
