"""The shipped source of the range analysis, uncompiled."""

from pathlib import Path
from types import ModuleType

from occlum_verify import rangeanalysis


def load(name, old="", new=""):
    """A private copy of the module, with `old` replaced if given."""
    path = Path(rangeanalysis.__file__).with_name(f"{name}.py")
    text = path.read_text()
    assert not old or text.count(old) == 1, f"{old!r} is not in {path.name} exactly once"
    module = ModuleType(name)
    exec(compile(text.replace(old, new), path, "exec"), module.__dict__)
    return module
