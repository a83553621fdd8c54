"""Finds, in the program, what a patch replaces and what else it uses."""

import os
from collections import defaultdict
from typing import NamedTuple

from occlum_verify.toolchain._link.dynamic.symbols import needed
from occlum_verify.toolchain._patches.linked import FUNCTION, File, Linked, Symbol
from occlum_verify.toolchain._patches.names import demangled, without_template
from occlum_verify.toolchain._tools import BuildError, Scratch

ORIGINAL = "__occlum_original."  # as in <occlum/patch.h>
_RUNTIMES = {"libc.so", "libc++.so", "libunwind.so"}


class Replacement(NamedTuple):
    names: list[str]  # a constructor has two
    record: int  # the index of the patch's own
    target: Symbol


class Binding:
    """`imports` are what the program has and does not export. `originals` index `replacements`."""

    def __init__(self, patch: Linked, program: Linked, name: str, scratch: Scratch) -> None:
        self._patch, self._program, self._name = patch, program, name
        everything = [each.name for each in (*program.symbols, *patch.symbols, *patch.dynamic)]
        self._plain = demangled(everything, scratch, parameters=True)
        self._globals = {each.name: each for each in program.symbols if not each.file}
        self._statics: dict[str, list[Symbol]] = defaultdict(list)
        for each in program.symbols:
            if each.file:
                self._statics[self._plain[each.name]].append(each)

        self.replacements = self._replacements()
        self._homes = {program.files[each.target.address] for each in self.replacements}
        used = [each for each in patch.dynamic if not each.name.startswith("__occlum_")]
        self.imports = {each.name: found for each in used if (found := self._imported(each))}
        short = demangled(
            (n for each in self.replacements for n in each.names), scratch, parameters=False
        )
        wanted = [each.name for each in patch.dynamic if each.name.startswith(ORIGINAL)]
        self.originals = {each: self._original(each[len(ORIGINAL) :], short) for each in wanted}

    def _replacements(self) -> list[Replacement]:
        patch, names = self._patch, defaultdict(list)
        for each in patch.symbols:
            if patch.is_patchable(each):
                names[each.address].append(each.name)
            elif each.kind == FUNCTION and not each.file and not each.is_weak:
                if any(map(self._program.is_patchable, self._named(each.name))):
                    raise BuildError(
                        f"to replace {self._plain[each.name]}, compile its file with --patch-for"
                    )
        if not names:
            raise BuildError(
                "this patch replaces nothing: define, and not as static, a function that is "
                f"patchable in {self._name}"
            )
        found = [
            Replacement(each, patch.records[at], self._target(each, patch.files[at]))
            for at, each in names.items()
        ]
        first: dict[int, Replacement] = {}
        for one in found:
            if first.setdefault(one.target.address, one) is not one:
                raise BuildError(f"this patch replaces {self._plain[one.target.name]} twice")
        return found

    def _named(self, symbol: str) -> list[Symbol]:
        own = [self._globals[symbol]] if symbol in self._globals else []
        return own + self._statics.get(self._plain[symbol], [])

    def _target(self, names: list[str], file: File | None) -> Symbol:
        """Of several, it is the one from a source file with the name of the patch's."""
        program, plain = self._program, self._plain[names[0]]
        named = [each for name in names for each in self._named(name)]
        found = {each.address: each for each in named if program.is_patchable(each)}
        if not found:
            raise BuildError(
                f"{plain} is not patchable in {self._name}"
                if named
                else f"{self._name} has no function {plain}; a patch's own helpers must be static"
            )
        sources = {at: _base(program.files[at]) for at in found}
        chosen = [at for at in found if len(found) == 1 or sources[at] == _base(file)]
        if len(chosen) != 1:
            raise BuildError(
                f"{self._name} has a patchable {plain} in {' and '.join(sorted(sources.values()))};"
                " give the patch's source file the name of the one that it is for"
            )
        for each in program.symbols:  # clang makes an empty destructor an alias of its base's
            if each.address == chosen[0] and each.name.startswith("_Z") and "." not in each.name:
                if each.kind == FUNCTION and self._plain[each.name] != plain and "~" in plain:
                    raise BuildError(f"{plain} shares its code with {self._plain[each.name]}")
        return found[chosen[0]]

    def _imported(self, symbol: Symbol) -> Symbol | None:
        """What the name would mean in the files of the replaced functions, or else anywhere."""
        program, plain = self._program, self._plain[symbol.name]
        found = self._globals.get(symbol.name)
        if symbol.is_defined:  # as with any module, the program's variable is the one
            return (
                found if found and (found.kind != FUNCTION or program.is_patchable(found)) else None
            )
        statics = self._statics.get(plain, [])
        near = [each for each in statics if each.file in self._homes]
        if not near and any(each.name == symbol.name for each in program.dynamic):
            return None
        candidates = near or ([found] if found else statics)
        if not candidates:
            if symbol.is_weak or {*needed(self._patch.elf), *needed(program.elf)} - _RUNTIMES:
                return None  # it may be a module's
            raise BuildError(
                f"{self._name} has no {plain}; the compiler may have inlined it, or left it out"
            )
        if len(candidates) > 1:
            files = " and ".join(sorted(_base(each.file) for each in candidates))
            raise BuildError(f"{self._name} has a static {plain} in {files}")
        return self._usable(candidates[0], plain)

    def _usable(self, symbol: Symbol, plain: str) -> Symbol:
        if symbol.kind == FUNCTION:
            if not self._program.has_label(symbol):
                raise BuildError(
                    f"a patch cannot call {plain}, which is neither patchable nor called through a "
                    f"pointer in {self._name}; give the patch a copy of it"
                )
        elif symbol.file and symbol.file not in self._program.files.values():
            raise BuildError(
                f"a patch cannot use {plain}, which is static in {_base(symbol.file)}, since that "
                "file has no patchable function"
            )
        return symbol

    def _original(self, name: str, short: dict[str, str]) -> int:
        found = [
            index
            for index, each in enumerate(self.replacements)
            for symbol in each.names
            if name in (symbol, without_template(short[symbol]).rpartition("::")[2])
        ]
        if len({*found}) != 1:
            raise BuildError(
                f"OCCLUM_ORIGINAL({name}) fits several functions; give the mangled name"
                if found
                else f"OCCLUM_ORIGINAL({name}) names no function that this patch replaces"
            )
        return found[0]


def _base(file: File | None) -> str:
    return os.path.basename(file.name) if file else "?"
