"""Builds of occlum-load that differ from the real one by a planted fault, or by a delay."""

import subprocess
from pathlib import Path

from tests.support import loader

# The file, its text, and what takes that text's place.
PLANTED = {
    "stop": ("live/code.c", "    stop_all(&domain->stop);\n", ""),
    "scrub": ("live/loaded.c", "? 0 : word;", "? word : word;"),
    "serial": ("live/code.c", "module->serial == place.module", "true"),
    "spare": ("fork/spare.c", "!use_is_code(use)", "true"),
}
RACED = ["stop", "scrub", "serial"]  # those that the campaign can find


def build(folder, planted=None, slow_commit=False):
    loader.loader()
    sources = {
        source: Path("build", source.relative_to(loader.SOURCE).with_suffix(".o"))
        for part in ("command", "keys", "runtime", "efs", "platform", "core")
        for source in (loader.SOURCE / part).rglob("*.[cS]")
        if source.parent.name != "absent"
    }
    if planted:
        name, old, new = PLANTED[planted]
        source = loader.SOURCE / "runtime/domain" / name
        text = source.read_text()
        assert text.count(old) == 1
        if planted == "stop":
            text = text.replace("    stop_resume(&domain->stop);\n", "")
        sources[source] = Path(folder, source.name)
        sources[source].write_text(text.replace(old, new))
    words = ["gcc", "-D_GNU_SOURCE", "-I.", "-Iruntime", "-Iinclude", *sources.values()]
    if slow_commit:
        words += [Path(__file__).with_name("slow_commit.c"), "-Wl,--wrap=control_commit"]
    words += ["-lsqlite3", "-lsodium", "-pthread", "-o", Path(folder, "occlum-load")]
    subprocess.run(words, cwd=loader.SOURCE, check=True)
    return words[-1]
