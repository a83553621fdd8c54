"""For policy 1, main's rewriter makes a release's objects, byte for byte, of the same assembly."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from occlum_verify.toolchain import _cache
from occlum_verify.toolchain._driver.compile import gcc_command
from occlum_verify.toolchain._driver.options import Options
from occlum_verify.toolchain._libc.build import musl_assembly, overlay_assembly
from occlum_verify.toolchain._source import LIBC_MARK, Source
from occlum_verify.toolchain._tools import HERE, read_text
from tests.assurance.compiler import campaign
from tests.release.releases import LATEST, built
from tests.support import programs, sources
from tests.support.toolchain import kept_source
from tests.toolchain import test_features, test_rewriter

WORKER = Path(__file__).with_name("rewrite.py")
PROGRAMS = ("lua", "sqlite", "zstd", "tcc")
TORTURE_TESTS = 200
# What is now made differently on purpose: cpuid and xgetbv deny what the policy lacks, a .rept is
# expanded first, and in mpx a displacement that is a sum, as in sigsetjmp, counts as a number.
DIFFERENT = re.compile(r"\b(cpuid|xgetbv)\b|\.rept\b|\n__sigsetjmp:")


@pytest.fixture(scope="session")
def old():
    """The releases make the same bytes as each other, so one stands for all."""
    return built(LATEST)


def compiled(path, flags) -> Source:
    command = [*gcc_command(Options(["--policy=1", "-w", *flags])), "-S", str(path), "-o", "file.s"]
    words = [_cache.tool_identity("gcc"), *(each.replace(HERE, "") for each in command[:-3])]
    folder = sources.cached(
        f"{path.stem}-{_cache.key(words, [path])}",
        lambda folder: subprocess.run(command, cwd=folder, check=True),
        "assembly",
    )
    return Source(read_text(str(folder / "file.s")), path.name, "gs", compiled=True)


def assembly(corpus) -> list[Source]:
    if corpus == "libc":
        return [
            Source(read_text(str(path)) + LIBC_MARK, name, "gs", compiled=by_gcc)
            for name, (path, by_gcc) in (musl_assembly() | overlay_assembly()).items()
        ]
    if corpus == "features":
        levels = [each.split() for each in test_features.QUICK + test_features.SLOW]
        return [compiled(path, flags) for path in test_features.FEATURES for flags in levels]
    if corpus == "torture":
        return [
            compiled(campaign.torture_folder() / job.name, [job.level, test_features.TABLES])
            for job in campaign.jobs("torture", count=TORTURE_TESTS)
        ]
    if corpus == "written":
        bodies = [*test_rewriter.PROGRAMS.values(), *(each for each, _ in test_rewriter.REFUSED)]
        texts = [f".globl main\nmain: nop\n{body}\nret\n" for body in bodies]
        return [Source(text, f"{n}.s", "gs", compiled=False) for n, text in enumerate(texts)]
    files, flags = programs.recipe(corpus)
    return [kept_source(programs.first_object(path, flags)) for path in files]


def records(files, folder) -> list[str]:
    files = [each for each in files if not DIFFERENT.search(each.text)]
    paths = [folder / f"{n}-{Path(each.name).name}.asm" for n, each in enumerate(files)]
    for path, source in zip(paths, files, strict=True):
        path.write_bytes(source.pack())
    return [str(path) for path in paths]


def compare(old, new, jobs, folder) -> list:
    listing = folder / "jobs.json"
    listing.write_text(json.dumps(jobs))
    before, after = (
        json.loads(version.run("python", "-P", WORKER, listing, cwd=folder).stdout)
        for version in (old, new)
    )
    changed = {
        Path(job["records"][0]).name: (first, second)
        for job, first, second in zip(jobs, before, after, strict=True)
        if first != second
    }
    assert changed == {}
    return after


@pytest.mark.parametrize("optimize", [True, False], ids=["default", "no-check-elimination"])
@pytest.mark.parametrize("corpus", ["written", "features", "torture", "libc", *PROGRAMS])
def test_each_file(old, new, corpus, profile, optimize, tmp_path):
    options = {"profile": profile, "optimize": optimize, "exported": None}
    jobs = [{"records": [path], **options} for path in records(assembly(corpus), tmp_path)]
    refused = [each for each in compare(old, new, jobs, tmp_path) if isinstance(each, str)]
    meant = len(test_rewriter.REFUSED) + 1 if corpus == "written" else 0  # one ends in .tdata
    assert len(refused) <= meant + len(jobs) // 50


@pytest.mark.parametrize("corpus", ["lua", "zstd", "trampolines"])
def test_a_whole_program(old, new, corpus, profile, tmp_path):
    if corpus == "trampolines":
        files = [compiled(path, ["-O2"]) for path in test_features.FEATURES if path.stem == corpus]
        files += assembly("libc")
    else:
        files = assembly(corpus)
    job = {"records": records(files, tmp_path), "profile": profile, "optimize": True}
    (objects,) = compare(old, new, [job | {"exported": ["_start", "main"]}], tmp_path)
    assert isinstance(objects, list), objects
