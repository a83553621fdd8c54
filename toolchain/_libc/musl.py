"""Compiles musl to plain assembly, once for both profiles."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from occlum_verify.toolchain._tools import BuildError, libc_sources

_Job = TypeVar("_Job")
_BATCH = 24

# The first two serve dynamic linking. The last would call the gate on a stack that it had just
# unmapped; musl's portable version moves to another stack first.
_UNUSED = {"ldso/x86_64/tlsdesc.s", "ldso/tlsdesc.c", "thread/x86_64/__unmapself.s"}


def flags() -> list[str]:
    """What musl's own Makefile gives gcc."""
    root = Path(libc_sources())
    folders = ["musl/arch/x86_64", "musl/arch/generic", "musl/src/include", "musl/src/internal"]
    folders += ["musl/include", "include/x86_64-linux-musl", "include/generic-musl"]
    return [
        *("-std=c99", "-nostdinc", "-ffreestanding", "-D_XOPEN_SOURCE=700", "-O2", "-w"),
        *("-fexcess-precision=standard", "-frounding-math", "-fno-strict-aliasing"),
        *("-fno-align-jumps", "-fno-tree-loop-distribute-patterns", "-fno-stack-protector"),
        *("-fno-unwind-tables", "-fno-asynchronous-unwind-tables", "-U_FORTIFY_SOURCE"),
        *(f"-I{root / folder}" for folder in folders),
    ]


def sources() -> dict[str, Path]:
    """Each source by its `folder/stem`. One written for x86-64 replaces the portable one."""
    root = Path(libc_sources()) / "musl" / "src"
    found = {}
    for pattern in ("*/*.c", "malloc/mallocng/*.c", "*/x86_64/*.[cs]"):
        for path in sorted(root.glob(pattern)):
            relative = path.relative_to(root)
            if str(relative) not in _UNUSED:
                found[f"{relative.parent}/{path.stem}".replace("/x86_64", "")] = path
    return found


def compile_all(folder: str, extra_flags: list[str]) -> None:
    """Writes `folder/NAME.s` for each name in `sources()`, skipping batches that are done."""
    groups: dict[Path, list[Path]] = {}
    for name, path in sources().items():
        groups.setdefault(Path(folder, name).parent, []).append(path)
    batches = [
        (target, paths[start : start + _BATCH])
        for target, paths in groups.items()
        for start in range(0, len(paths), _BATCH)
    ]
    command = ["gcc", "-S", *flags(), *extra_flags]

    def compile_batch(batch: tuple[Path, list[Path]]) -> None:
        target, paths = batch
        done = target / f"{paths[0].stem}.done"
        if done.exists():
            return
        target.mkdir(parents=True, exist_ok=True)
        for path in paths:
            if path.suffix == ".s":
                (target / path.name).write_bytes(path.read_bytes())
        in_c = [str(path) for path in paths if path.suffix == ".c"]
        if in_c and subprocess.run(command + in_c, cwd=target, check=False).returncode:
            raise BuildError("gcc could not compile musl")
        done.touch()

    in_parallel("compiling musl", compile_batch, batches)


def in_parallel(title: str, work: Callable[[_Job], None], jobs: Sequence[_Job]) -> None:
    """Runs the jobs on every core, with a progress bar on a terminal.

    Elsewhere it is silent, since configure scripts take any message for a failed test.
    """
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        results = pool.map(work, jobs)
        quiet = not sys.stderr.isatty()
        for _ in tqdm(results, f"occlum-cc: {title}", len(jobs), leave=False, disable=quiet):
            pass
    finally:
        pool.shutdown(cancel_futures=True)
