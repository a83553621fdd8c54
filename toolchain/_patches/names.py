"""Which functions --patchable means, and when two symbols name the same thing."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._tools import Scratch

_ANONYMOUS = "(anonymous namespace)::"
# The compiler's own functions and the libraries': thunks, initialisers, lambdas and nested ones.
_NOT_THE_USERS = re.compile(r"_ZT|_ZZ|_GLOBAL__|_Z\d+__|_ZL\d+__|__|.*[.$]")


def demangled(symbols: Iterable[str], scratch: Scratch, *, parameters: bool) -> dict[str, str]:
    """Each symbol's name in the source, which is the same whether or not it is static."""
    names = {each: each for each in symbols}
    mangled = [each for each in names if each.startswith("_Z")]
    if mangled:
        given, found = scratch.path(".txt"), scratch.path(".txt")
        tools.write_text(given, "\n".join(mangled))
        tools.run(["c++filt", *([] if parameters else ["-p"]), f"@{given}"], stdout=found)
        plain = tools.read_text(found).replace(_ANONYMOUS, "").splitlines()
        names.update(zip(mangled, plain, strict=True))
    return names


class Choice:
    """`names` may hold shell patterns. `all_global` adds every function that is not static."""

    def __init__(self, names: list[str], *, all_global: bool) -> None:
        self._names = names
        self._patterns = [each for each in names if {*"*?["} & {*each}]
        self._all_global = all_global

    def may_be_in(self, text: str) -> bool:
        """Whether preprocessed source may have a function that is chosen."""
        if self._all_global or self._patterns:
            return True
        words = (re.findall(r"\w+", each) for each in self._names)
        return any(not each or each[-1].startswith("_Z") or each[-1] in text for each in words)

    def among(self, functions: dict[str, str], scratch: Scratch) -> set[str]:
        """Each symbol is "global", "static" or "inline". The last must be named in full."""
        chosen = set()
        for symbol, name in demangled(functions, scratch, parameters=False).items():
            kind = functions[symbol]
            if {symbol, name, without_template(name)} & {*self._names}:
                chosen.add(symbol)
            elif kind != "inline" and not _NOT_THE_USERS.match(symbol):
                is_global = self._all_global and kind == "global"
                if is_global or any(fnmatchcase(name, each) for each in self._patterns):
                    chosen.add(symbol)
        return chosen


def is_named(pattern: str, symbol: str, name: str) -> bool:
    return pattern in (symbol, name, without_template(name)) or fnmatchcase(name, pattern)


def without_template(name: str) -> str:
    """`Box::get` for `Box<int>::get`."""
    while (shorter := re.sub(r"(?<!operator)(?<!operator<)<[^<>]*>", "", name)) != name:
        name = shorter
    return name
