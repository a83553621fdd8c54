"""Run by the build: joins the hot modules, so that the C compiler can inline across them.

Compiled apart, they run over a fifth slower: docs/architecture.md has the figures. Their files are
put end to end, less their imports of each other. In the joined module a negative index is out of
bounds.
"""

import ast
import builtins
import re
import symtable
from collections.abc import Iterator, Mapping

JOINED = "occlum_verify.rangeanalysis.joined"
# Each imports only those before it.
HOT = (
    *(f"disasm/{name}" for name in ("shapes", "table", "guards", "program")),
    *(f"rangeanalysis/{name}" for name in ("intervals", "state", "transfer", "fixpoint")),
)
_NAMES = [module.partition("/")[2] for module in HOT]
_IMPORT = re.compile(r"(?m)^(from occlum_verify[\w.]*\.(\w+) (c?import)) (.*)\n")


def module_name(module: str) -> str:
    return "occlum_verify." + module.replace("/", ".")


def joined_source(texts: Mapping[str, str]) -> str:
    """From the .py file of each of HOT. Two globals of one name would silently become one."""
    origins = dict.fromkeys(dir(builtins), "the builtins")
    for module, text in texts.items():
        for name, origin in _globals(module, text):
            if origins.setdefault(name, origin) != origin:
                raise ValueError(f"{name} comes from both {origins[name]} and {origin}")
    return "# cython: wraparound=False\n" + _IMPORT.sub(_without_hot, "".join(texts.values()))


def joined_types(texts: Mapping[str, str]) -> str:
    """From the .pxd file of each of HOT."""
    return _IMPORT.sub(_without_hot, "".join(texts.values()))


def _without_hot(found: re.Match[str]) -> str:
    start, source, keyword, names = found.groups()
    lines = []
    for name in () if source in _NAMES else names.split(", "):
        if name not in _NAMES:
            lines.append(f"{start} {name}\n")
        elif keyword == "cimport":  # so that `state.key_of` is a call within the module
            lines.append(f"cimport {JOINED} as {name}\n")
    return "".join(lines)


def _globals(module: str, text: str) -> Iterator[tuple[str, str]]:
    """Each name that the module binds, and where it comes from."""
    for symbol in symtable.symtable(text, module, "exec").get_symbols():
        if symbol.is_assigned():
            yield symbol.get_name(), f"{module_name(module)}.{symbol.get_name()}"
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Global):
            raise ValueError(f"{module} has a global statement")
        if isinstance(node, ast.Import | ast.ImportFrom):
            for each in node.names:
                if each.name == "*" or each.asname:
                    raise ValueError(f"{module} has an import with `*` or `as`")
                yield each.name, f"{getattr(node, 'module', '')}.{each.name}"
