"""How the tests and the benchmarks start fish and cc1."""

import shutil
from pathlib import Path

from occlum_verify.toolchain import _tools
from tests.loader.real import unix
from tests.programs.cxx import fish, trees
from tests.support import loader, sources
from tests.toolchain.cxx import native


def starter(program, target, *folders):
    """Returns the function that gives a command from its arguments. `folders` are granted."""
    if target == trees.NATIVE:
        return lambda *arguments: [str(each) for each in (program, *arguments)]
    words = loader.command(loader.approve(program), options=[f"--dir={each}" for each in folders])
    return lambda *arguments: [*words, *map(str, arguments)]


def preprocessed(path, folder, *flags) -> str:
    """Puts a C file in `folder` with musl's headers in it, and returns its name."""
    name = f"{Path(path).stem}.i"
    sources.run(["gcc", "-E", "-P", *_tools.include_flags(), *flags, path, "-o", name], folder)
    return name


def install_fish(folder, target, *names) -> Path:
    """Fills `folder` with busybox and fish's programs. For Linux, all are unrewritten twins."""
    unix.install(folder, "gs2", "busybox")
    if target == trees.NATIVE:
        shutil.copy(_busybox_twin(), folder / "busybox")
    for name in names:
        put = shutil.copy if target == trees.NATIVE else loader.approve
        put(fish.program(name, target), folder / name)
        (folder / name).chmod(0o755)
    return folder


def _busybox_twin() -> Path:
    words, tree = unix.last_link("busybox", "gs2")

    def build(folder):
        files = [tree / word for word in words if word.endswith((".o", ".a"))]
        files = [trees.again(each, trees.NATIVE, folder) for each in files]
        native.link(["-Wl,--start-group", *files, "-Wl,--end-group"], folder / "busybox")

    return sources.cached(f"{tree.name}-unrewritten", build, "cxx") / "busybox"
