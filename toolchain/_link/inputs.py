"""The files that a link reads."""

import os
from collections.abc import Iterator

from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain._objects import Elf

Loaded = tuple[str, str, bytes]  # a path, the member of that archive or "", and the contents


def name_of(path: str, member: str) -> str:
    return os.path.basename(path) + (f"({member})" if member else "")


def find(argument: str, folders: list[str]) -> str | None:
    """The file that an argument of ld names, if it is in plain sight."""
    paths = [argument]
    if argument.startswith("-l"):
        name = argument[3:] if argument.startswith("-l:") else f"lib{argument[2:]}.a"
        paths = [os.path.join(folder, name) for folder in folders]
    return next(filter(os.path.isfile, paths), None)


def offered(arguments: list[str], folders: list[str]) -> Iterator[Elf]:
    """Each object and each member of an archive, though the link may not use that member."""
    for path in filter(None, (find(each, folders) for each in arguments)):
        data = objects.read(path)
        is_archive = data.startswith((objects.ARCHIVE, objects.THIN_ARCHIVE))
        for _, member in objects.members_of(path, data) if is_archive else [("", data)]:
            if not objects.is_linked(member):
                yield Elf(member)


def loaded(trace: str) -> tuple[list[Loaded], bool]:
    """The objects that ld's trace identifies, and whether it holds nothing else.

    If a name fits several members of an archive, all are given, and the list is not complete.
    """
    found = []
    complete = True
    archives: dict[str, list[tuple[str, bytes]]] = {}
    for line in trace.splitlines():
        if os.path.isfile(line):
            data = objects.read(line)
            if data.startswith(objects.ARCHIVE):
                archives[line] = objects.members(data)
            elif objects.is_linked(data):
                pass  # a module, of which the link takes nothing
            elif Elf(data).sections:
                found.append((line, "", data))
            else:
                complete = False
            continue
        matches = [
            (path, name, data)
            for path, members in archives.items()
            if path in line
            for name, data in members
            if line in (f"({path}){name}", f"{path}({name})")
        ]
        found += matches
        complete &= len(matches) == 1
    return found, complete
