"""Finds the options of ld that spoil a program, by linking again without them.

ld takes abbreviations and gains options with each version, and most options spoil only some
programs, so a list of names would refuse both too little and too much.
"""

import os
from collections.abc import Callable

from occlum_verify.toolchain import _objects as objects

Words = list[str]
Judge = Callable[[Words], str | None]  # links: the program's fault, "" if none, None if no program


def spoilers(arguments: Words, judge: Judge) -> tuple[list[str], str]:
    """The options to blame, and for what. There are none if the fault stays without them all."""
    fault = judge(arguments)
    if not fault:
        return [], ""
    groups = _grouped(arguments)
    harmful: list[str] = []
    needed: list[str] = []
    dropped: set[int] = set()
    for place in _options(groups):
        outcome = judge(_without(groups, dropped | {place}))
        if outcome:
            fault = outcome
            dropped.add(place)
        else:
            (needed if outcome is None else harmful).append(" ".join(groups[place]))
    return harmful or needed, fault


def breakers(arguments: Words, judge: Judge) -> list[str]:
    """The options that make a link fail. There are none if it fails without them all."""
    groups = _grouped(arguments)
    dropped = set(_options(groups))
    if judge(_without(groups, dropped)) is None:
        return []
    for place in sorted(dropped):
        if judge(_without(groups, dropped - {place})) is not None:
            dropped.remove(place)
    return [" ".join(groups[place]) for place in sorted(dropped)]


def _options(groups: list[Words]) -> list[int]:
    return [place for place, group in enumerate(groups) if is_option(group[0])]


def _without(groups: list[Words], places: set[int]) -> Words:
    return [word for place, group in enumerate(groups) if place not in places for word in group]


def is_option(word: str) -> bool:
    """Other than one that only says which files to link."""
    return word.startswith(("-", "@")) and not word.startswith(("-l", "-L"))


def _grouped(arguments: Words) -> list[Words]:
    """Puts each value with its option."""
    groups: list[Words] = []
    for word in arguments:
        if groups and _may_take_value(groups[-1][-1]) and _is_value(word):
            groups[-1].append(word)
        else:
            groups.append([word])
    return groups


def _may_take_value(word: str) -> bool:
    return word.startswith("-") and "=" not in word


def _is_value(word: str) -> bool:
    if os.path.isfile(word):
        return not objects.read(word).startswith((b"\x7fELF", b"!<"))
    return not word.startswith(("-", "@"))
