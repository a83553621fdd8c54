"""Makes sure that the verifier sees, and can name, code that occlum-cc did not rewrite."""

import os
import re
import sys

from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._source import LABEL_BYTES
from occlum_verify.toolchain._tools import Scratch

# In ld's map: an input section, its file and member, and the lines of its global symbols.
_PLACED = re.compile(
    r"^ \S+\s+0x(\w+) +0x(\w+) (.+?)(?:\((.+)\))?$((?:\n +0x\w+ +[^\s=]+$)*)", re.MULTILINE
)


class ForeignCode:
    """Where a link put such code, according to its map."""

    def __init__(self, link_map: str) -> None:
        self._sections: list[tuple[int, int, str]] = []
        self._functions: set[int] = set()
        code = link_map.partition("\n.text ")[2].partition("__occlum_code_end")[0]
        files: dict[str, dict[str, bool]] = {}
        for start, size, path, member, symbols in _PLACED.findall(code):
            if path not in files:
                files[path] = objects.foreign(objects.read(path)) if os.path.isfile(path) else {}
            if member in files[path] and int(size, 16):
                name = os.path.basename(path) + (f"({member})" if member else "")
                self._sections.append((int(start, 16), int(start, 16) + int(size, 16), name))
                if files[path][member]:
                    self._functions.update(int(each, 16) for each in [start, *symbols.split()[::2]])

    def reaching_object(self, scratch: Scratch) -> str:
        """An object with a label and a jump for each function that another compiler made.

        One that is called only through a pointer, as main is, would otherwise be dead bytes to the
        verifier: approved, and sure to fault. The linker script puts this after all other code.
        """
        label = ".byte " + ",".join(map(str, LABEL_BYTES))
        jumps = (f"{label}; jmp __occlum_code_start+{each}\n" for each in sorted(self._functions))
        path = scratch.path(".o")
        assemble('.section .occlum.reach,"a"\n' + "".join(jumps), b"", path, [], scratch)
        return path

    def record(self, program: str, scratch: Scratch) -> None:
        """Warns, and adds `.occlum.foreign`: a line `START END NAME` for each input section."""
        names = list(dict.fromkeys(name for _, _, name in self._sections))
        if not names:
            return
        shown = ", ".join(ascii(name)[1:-1] for name in names[:5])
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        print(f"occlum-cc: warning: not compiled by occlum-cc: {shown}{more}", file=sys.stderr)
        text = "".join(f"{start:x} {end:x} {name}\n" for start, end, name in self._sections)
        path = scratch.path(".txt")
        tools.write_text(path, text)
        tools.run(["objcopy", f"--add-section=.occlum.foreign={path}", os.path.abspath(program)])
