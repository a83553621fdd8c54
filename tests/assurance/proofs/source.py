"""The shipped source of the verifier, uncompiled."""

import builtins
from pathlib import Path
from types import ModuleType, SimpleNamespace

from occlum_verify import disasm, rangeanalysis

_FOLDERS = {each.__name__: Path(each.__file__).parent for each in (disasm, rangeanalysis)}


class Sources:
    """Private copies of the modules of disasm and rangeanalysis, which import one another.

    A module is named as "disasm.guards". An edit is such a name, some text, and what replaces it.
    """

    def __init__(self, *edits):
        self._modules, self._edits = {}, edits

    def __getitem__(self, name):
        if name not in self._modules:
            path = _path(f"occlum_verify.{name}")
            text = path.read_text()
            for _, old, new in (edit for edit in self._edits if edit[0] == name and edit[1]):
                assert text.count(old) == 1, f"{old!r} is not in {path.name} exactly once"
                text = text.replace(old, new)
            module = self._modules[name] = ModuleType(name)
            module.__file__ = str(path)
            module.__builtins__ = vars(builtins) | {"__import__": self._import}
            exec(compile(text, path, "exec"), module.__dict__)
        return self._modules[name]

    def _import(self, name, scope, local, wanted, level):
        if name in _FOLDERS:
            parts = {each: self._import(f"{name}.{each}", {}, {}, ["*"], 0) for each in wanted}
            return SimpleNamespace(**parts)
        if _path(name):
            return self[name.removeprefix("occlum_verify.")]
        return __import__(name, scope, local, wanted, level)


def _path(name):
    package, _, module = name.rpartition(".")
    path = _FOLDERS[package] / f"{module}.py" if package in _FOLDERS else None
    return path if path and path.exists() else None


def load(name, old="", new=""):
    """A private copy of one module of rangeanalysis, with `old` replaced if given."""
    name = f"rangeanalysis.{name}"
    return Sources((name, old, new))[name]
