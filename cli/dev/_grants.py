"""The folders that a session's programs get."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from occlum_verify.common.errors import Failed

_OPTION = "--dir="


class Grant(NamedTuple):
    host: Path  # through no link, which occlum-dev checks again at every start
    guest: Path
    writable: bool = True

    def option(self) -> str:
        for path in (self.host, self.guest):
            if ":" in str(path):
                raise Failed(f"{path} cannot be granted, since its path holds a colon")
        return f"{_OPTION}{self.host}:{self.guest}" + ":ro" * (not self.writable)

    def covers(self, other: "Grant") -> bool:
        """Whether programs can already write there, by the same path."""
        if not self.writable or not other.guest.is_relative_to(self.guest):
            return False
        return self.host / other.guest.relative_to(self.guest) == other.host


def _parsed(text: str) -> Grant:
    """Programs start in other folders too, so no path stays relative."""
    host, _, guest = text.removesuffix(":ro").partition(":")
    if not host:
        raise Failed("--dir needs a path")
    if guest and not os.path.isabs(guest):
        raise Failed(f"--dir {text}: the place in the sandbox must be an absolute path")
    place = Path(os.path.abspath(guest or host))
    return Grant(Path(os.path.realpath(host)), place, not text.endswith(":ro"))


def _given(option: str) -> Grant:
    host, guest, *mode = option.removeprefix(_OPTION).split(":")
    return Grant(Path(host), Path(guest), not mode)


def added(folders: list[str], options: list[str], own: list[str]) -> list[str]:
    """The options to add to a session's. The first grant at each place counts.

    `folders` are as for the loader's --dir. `own` are the session's, which no program may change.
    """
    earlier = [_given(each) for each in options if each.startswith(_OPTION)]
    here = Path.cwd()
    chosen = {each.guest: each for each in earlier}
    for grant in [*map(_parsed, folders), Grant(here, here)]:
        if not any(each.covers(grant) for each in earlier):
            chosen.setdefault(grant.guest, grant)
    for grant in list(_shields(list(chosen.values()), own)):
        chosen.setdefault(grant.guest, grant)
    shown = Path(os.path.normpath(os.environ.get("PWD", "")))  # which may lead here through a link
    if shown.is_absolute() and ":" not in str(shown) and os.path.realpath(shown) == str(here):
        for grant in {here: Grant(here, here), **chosen}.values():
            if shown != here and grant.guest.is_relative_to(here):
                place = shown / grant.guest.relative_to(here)
                chosen.setdefault(place, grant._replace(guest=place))
    return [each.option() for each in chosen.values() if each not in earlier]


def _shields(grants: list[Grant], own: list[str]) -> Iterator[Grant]:
    """Makes read-only what the session runs natively, where a writable grant holds it.

    A shield starts just below the grant, since a folder on the way could be renamed.
    """
    packages = (file.parent for file in Path(__file__).resolve().parents[2].glob("*/__init__.py"))
    for each in [*own, sys.prefix, *sys.path, *map(str, packages)]:
        path = Path(os.path.realpath(each))
        for grant in grants:
            if grant.writable and grant.host in path.parents and path.exists():
                name = path.relative_to(grant.host).parts[0]
                yield Grant(grant.host / name, grant.guest / name, writable=False)
