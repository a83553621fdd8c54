"""Compiles test programs with occlum-cc, and checks that each is approved and behaves as natively.

    python -m tests.assurance.compiler.campaign torture [--all-levels] [--json FILE]
    python -m tests.assurance.compiler.campaign csmith --count 2000 [--seed 1] [--all-levels]

--compiler takes what occlum-cc's does, or clang-23 or gcc-16, which are fetched. The same compiler
makes the native build. Every program is built for gs under each policy and for mpx, or for those
named by --only. Without --all-levels it gets one optimisation level, and the levels rotate.
`--only shuffled` links with --shuffle, has a layout approved again, and shuffles every millisecond.
The exit status is 1 if any program that works natively does not in the sandbox.
"""

import argparse
import functools
import json
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from multiprocessing import Pool
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from occlum_verify.toolchain import _cache, _compilers
from occlum_verify.toolchain._compilers.clang import Clang
from occlum_verify.toolchain._ir.insn import Unsupported
from occlum_verify.verifier import verify
from tests.assurance.layouts.relaid import Original
from tests.support import compilers, loader, sources
from tests.support.toolchain import PROFILES, choice, kept_source, occlum_cc, rewrite_object

LEVELS = ("-O0", "-O1", "-O2", "-O3", "-Os")
SHUFFLED = "shuffled"  # as a profile
PASSED, NO_REFERENCE = "passed", "no native reference"
GCC_SOURCE = "/usr/src/gcc-12/gcc-12.2.0-dfsg.tar.xz"
CSMITH = [
    *("csmith", "--max-funcs", "3", "--max-block-depth", "3"),
    *("--max-array-dim", "2", "--max-expr-complexity", "6"),
]
_PRINT_ADDRESSES = {"return-addr.c"}  # so two native runs differ too
_OPTIONS = re.compile(r'dg-(?:additional-)?options\s+(?:\{ )?"([^"]*)"(.*)')
_NATIVE_SECONDS = {"csmith": 0.1, "torture": 20}  # of CPU time, which load does not stretch


class Job(NamedTuple):
    suite: str
    name: str  # a file name, or a seed
    level: str
    compiler: str = "gcc"


@functools.cache
def torture_folder() -> Path:
    inside = "gcc-12.2.0/gcc/testsuite/gcc.c-torture/execute"
    command = ["tar", "--no-same-owner", "-xf", GCC_SOURCE, "--strip-components=5", inside]
    return sources.cached("torture-12.2.0", lambda folder: sources.run(command, folder))


def jobs(suite, *, count=None, seed=1, all_levels=False, compiler="gcc") -> list[Job]:
    if suite == "csmith":
        names = [str(number) for number in range(seed, seed + count)]
    else:
        names = sorted(path.name for path in torture_folder().glob("*.c"))
        step = len(names) // (count or len(names))
        names = names[seed % step :: step][:count]
    if all_levels:
        return [Job(suite, name, level, compiler) for name in names for level in LEVELS]
    return [
        Job(suite, name, LEVELS[(n + seed) % len(LEVELS)], compiler) for n, name in enumerate(names)
    ]


def _prepare(job, folder):
    if job.suite == "csmith":
        sources.run([*CSMITH, "--seed", job.name, "--output", "random.c"], folder)
        extension = ["-march=x86-64-v3"] if int(job.name) % 7 == 0 else []
        return folder / "random.c", ["-I/usr/include/csmith", *extension]
    path = torture_folder() / job.name
    flags = []
    for words, target in _OPTIONS.findall(path.read_text(errors="replace")):
        if "target" not in target or ("x86_64" in target and "ia32" not in target):
            flags += words.split()
    return path, flags


def _execute(command, folder, seconds):
    def limit():
        signal.setitimer(signal.ITIMER_PROF, seconds)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    done = subprocess.run(
        command, cwd=folder, input=b"", capture_output=True, timeout=3600, preexec_fn=limit
    )
    return done.returncode, done.stdout, done.stderr.decode(errors="replace")[-200:].strip()


def _for_mpx(gs_object, output):
    """Starts from the assembly that the gs object keeps, which saves running gcc again."""
    try:
        rewrite_object(kept_source(gs_object), output, "mpx")
    except Unsupported:
        return False
    return True


def _reference(job, path, flags, folder):
    """The output of the compiler's own build, or None if that fails. It is kept between runs."""
    level = "-O0" if job.suite == "csmith" else job.level  # csmith's do not depend on the level
    flags = [level, *flags]

    def build(entry):
        native = [job.compiler, "-w", *flags, path, "-lm", "-o", "native"]
        if subprocess.run(native, cwd=folder, capture_output=True).returncode == 0:
            status, output, _ = _execute(["./native"], folder, _NATIVE_SECONDS[job.suite])
            if status == 0:
                (entry / "output").write_bytes(output)

    key = _cache.key([_cache.tool_identity(job.compiler), *flags], [path])
    output = sources.cached(f"{job.name}-{key}", build, "references") / "output"
    return output.read_bytes() if output.exists() else None


def _flags_for(compiler):
    """Those that make it take the tests' old C, and those that give a small switch a table."""
    if isinstance(_compilers.find(compiler), Clang):
        return ["-std=gnu17", "-Wno-everything"], ["-mllvm", "-min-jump-table-entries=4"]
    dialect = [] if compiler == "gcc" else ["-std=gnu17", "-fpermissive"]
    return dialect, ["--param=case-values-threshold=4"]


def check(job, profiles=PROFILES) -> dict[str, str]:
    """The outcome in each profile."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path, flags = _prepare(job, folder)
        dialect, small_tables = _flags_for(job.compiler)
        flags = [*dialect, *flags]
        expected = _reference(job, path, flags, folder)
        if expected is None:
            return dict.fromkeys(profiles, NO_REFERENCE)
        flags = [f"--compiler={job.compiler}", "-w", "-Wno-psabi", job.level, *flags]
        if job.level in ("-O1", "-O3"):  # by default, few of these programs would get a jump table
            flags += small_tables
        return {each: _check_profile(each, path, flags, folder, expected) for each in profiles}


def _check_profile(profile, path, flags, folder, expected):
    is_shuffled = profile == SHUFFLED
    options, first = ["--shuffle"] if is_shuffled else choice(profile), folder / "gs1.o"
    objects, program = folder / f"{profile}.o", folder / f"{profile}.elf"
    reused = profile == "mpx" and first.exists() and _for_mpx(first, objects)
    if not reused and occlum_cc(*options, *flags, "-c", path, "-o", objects):
        return "did not compile"
    if occlum_cc(*options, objects, "-o", program):
        return "did not link"
    report = verify(program.read_bytes())
    if not report.approved:
        return f"rejected: {report.findings[0].rule} at {report.findings[0].instruction}"
    if is_shuffled and (fault := Original(program.read_bytes()).fault(path.name)):
        return f"in a layout, {fault}"
    signed = loader.sign(program, folder / f"{profile}.signed")
    interval = ["--shuffle", "1ms"] if is_shuffled else []
    command = loader.command(signed, options=["--dir", f"{folder}:/tmp", *interval])
    status, output, errors = _execute(command, folder, 300)
    if status:
        return f"exit status {status}: {errors}"
    return PASSED if output == expected or path.name in _PRINT_ADDRESSES else "wrong output"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suite", choices=("torture", "csmith"))
    parser.add_argument("--count", type=int, help="default: every torture test, or 2300 seeds")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--all-levels", action="store_true")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after so long")
    parser.add_argument(
        "--only", nargs="+", choices=(*PROFILES, SHUFFLED), help="default: each profile"
    )
    parser.add_argument("--compiler", default="gcc")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    count = options.count or (2300 if options.suite == "csmith" else None)
    compiler = compilers.compiler(options.compiler)
    work = jobs(
        options.suite,
        count=count,
        seed=options.seed,
        all_levels=options.all_levels,
        compiler=compiler,
    )
    options.only = options.only or PROFILES[bool(_compilers.find(compiler).forces_policy_1) :]
    loader.loader(), loader.trust()  # before the workers fork, so that they share these

    started = time.monotonic()
    totals = {profile: Counter() for profile in options.only}
    failures = []
    with Pool(options.jobs) as pool:
        results = zip(
            work, pool.imap(functools.partial(check, profiles=options.only), work), strict=True
        )
        for job, outcomes in tqdm(results, total=len(work), disable=None):
            for profile, outcome in outcomes.items():
                fine = outcome in (PASSED, NO_REFERENCE)
                totals[profile][outcome if fine else "failed"] += 1
                if not fine:
                    failures.append({**job._asdict(), "profile": profile, "outcome": outcome})
                    tqdm.write(f"{job.name} {job.level} {profile}: {outcome}")
                    sys.stdout.flush()
            if time.monotonic() - started > 60 * options.minutes:
                break
    summary = {"suite": options.suite, "runs": totals[options.only[0]].total(), "totals": totals}
    summary["seconds"] = round(time.monotonic() - started)
    print(json.dumps(summary))
    if options.json:
        options.json.write_text(json.dumps(summary | {"failures": failures}, indent=1) + "\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
