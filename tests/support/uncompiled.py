"""Makes this process import the verifier's hot loops from their Python source."""

import sys
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path

_PACKAGES = ("occlum_verify.disasm.", "occlum_verify.rangeanalysis.")


class _SourceFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name.startswith(_PACKAGES):
            source = Path(path[0], name.rpartition(".")[2] + ".py")
            if source.exists():
                return spec_from_file_location(name, source)
        return None


def use_source():
    """Call it before anything imports the verifier."""
    loaded = [name for name in sys.modules if name.startswith(_PACKAGES)]
    assert not loaded, f"already imported: {loaded}"
    sys.meta_path.insert(0, _SourceFinder)


def use_edited_source(module, edit):
    """The next import of `module` runs `edit` of its source text. No file changes."""

    class Loader(SourceFileLoader):
        def get_code(self, name):
            return compile(edit(self.get_source(name)), self.path, "exec")

    class Finder(PathFinder):
        @classmethod
        def find_spec(cls, name, path=None, target=None):
            if name != module:
                return None
            file = str(Path(path[0], name.rpartition(".")[2] + ".py"))
            return spec_from_file_location(name, file, loader=Loader(name, file))

    sys.meta_path.insert(0, Finder)
