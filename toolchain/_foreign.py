"""Records which code came from objects that were not rewritten, for the verifier's messages."""

import os
import re
import sys

from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._tools import Scratch

_PLACED = re.compile(r"^ \S+\s+0x([0-9a-f]+) +0x([0-9a-f]+) (.+?)(?:\((.+)\))?$", re.MULTILINE)


def record_foreign(program: str, link_map: str, scratch: Scratch) -> None:
    """Adds `.occlum.foreign`: a line `START END NAME` for each input section of such code."""
    code = link_map.partition("\n.text ")[2].partition("__occlum_code_end")[0]
    foreign: dict[str, list[str]] = {}
    lines = []
    names: dict[str, None] = {}
    for start, size, path, member in _PLACED.findall(code):
        if path not in foreign:
            foreign[path] = objects.foreign(objects.read(path)) if os.path.isfile(path) else []
        if member in foreign[path] and int(size, 16):
            name = os.path.basename(path) + (f"({member})" if member else "")
            lines.append(f"{int(start, 16):x} {int(start, 16) + int(size, 16):x} {name}\n")
            names[name] = None
    if not lines:
        return
    shown = ", ".join(ascii(name)[1:-1] for name in list(names)[:5])
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    print(f"occlum-cc: warning: not compiled by occlum-cc: {shown}{more}", file=sys.stderr)
    record = scratch.path(".txt")
    tools.write_text(record, "".join(lines))
    tools.run(["objcopy", f"--add-section=.occlum.foreign={record}", os.path.abspath(program)])
