"""Builds stash.c, for a test and a benchmark."""

from pathlib import Path

from occlum_verify.toolchain._link import store_library
from tests.support import loader
from tests.support.toolchain import occlum_cc


def program(folder: Path, *flags) -> Path:
    flags = [*store_library.compiler_flags(), f"-I{store_library.FOLDER}", *flags]
    own, output = folder / "stash.o", folder / "stash"
    assert occlum_cc(*flags, "-c", Path(__file__).with_suffix(".c"), "-o", own) == 0
    assert occlum_cc("--store=marked", own, "-o", output) == 0
    return loader.approve(output)
