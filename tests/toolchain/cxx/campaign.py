"""Checks that g++'s run tests are approved, and behave as they do natively with the same library.

    python -m tests.toolchain.cxx.campaign [--all-levels] [--only gs2] [--json FILE] [NAME...]

The tests are those of g++.dg/torture and g++.dg/eh. Without --all-levels each gets one
optimisation level, and the levels rotate with --seed. gcc compiles a test once for the sandbox,
and the other targets are rewritten from the assembly that its object keeps.
The exit status is 1 if any test that passes natively does not in the sandbox.
"""

import argparse
import functools
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from multiprocessing import Pool
from pathlib import Path

from tqdm import tqdm

from occlum_verify.toolchain import _cache
from occlum_verify.toolchain._driver import main_cxx
from occlum_verify.toolchain._ir.insn import Unsupported
from occlum_verify.verifier import verify
from tests.assurance.compiler.campaign import GCC_SOURCE, LEVELS, NO_REFERENCE, PASSED, _execute
from tests.support import loader, sources
from tests.support.toolchain import PROFILES, choice, kept_source, rewrite_object
from tests.toolchain.cxx import native

SUITES = ("torture", "eh")
_INCLUDED = ("gcc.dg/tg-tests.h", "gcc.dg/tree-ssa/pr91680.c")
_DIRECTIVE = re.compile(r'\{\s*dg-([a-z-]+)\s+(?:"([^"]*)"|([^\s{}]+))(.*)')
_STANDARDS = {"target c++14_down": "-std=gnu++14", "run { target { ! c++11": "-std=gnu++98"}
_HOLDS_HERE = re.compile(r"target fpic|^(?!.*(ia32|ilp32)).*x86_64")


@functools.cache
def folder() -> Path:
    parts = [*(f"g++.dg/{suite}" for suite in SUITES), *_INCLUDED]
    command = ["tar", "--no-same-owner", "-xf", GCC_SOURCE, "--strip-components=3"]
    command += [f"gcc-12.2.0/gcc/testsuite/{part}" for part in parts]
    return sources.cached("g++.dg-12.2.0", lambda new: sources.run(command, new)) / "g++.dg"


def names() -> list[str]:
    paths = sorted(path for suite in SUITES for path in (folder() / suite).rglob("*.C"))
    found = [path for path in paths if re.search(rb"dg-do\s+run", path.read_bytes())]
    return [str(path.relative_to(folder())) for path in found]


def _recipe(name, level):
    """The test's files, and the flags that DejaGnu would give them on x86-64 Linux."""
    path = folder() / name
    text = path.read_text(errors="replace")
    files, flags = [path], ["-w", "-Wno-psabi", level]
    flags += [flag for target, flag in _STANDARDS.items() if target in text]
    for word, quoted, bare, rest in _DIRECTIVE.findall(text):
        if word == "additional-sources":
            files += [path.with_name(each) for each in quoted.split()]
        elif word.endswith("options") and word != "add-options":
            if "target" not in rest or _HOLDS_HERE.search(rest):
                flags += (quoted or bare).split()
    return files, [flag for flag in flags if not flag.startswith(("-l", "-Wl,"))]


def _reference(files, flags, scratch):
    """The output of the native twin, or None if that fails. It is kept between runs."""

    def build(entry):
        command = [*native.compiler(), "-c", *flags, *files]
        if subprocess.run(command, cwd=scratch, capture_output=True).returncode:
            return
        try:
            native.link([f"{path.stem}.o" for path in files], "native", scratch)
        except AssertionError:
            return
        status, output, _ = _execute(["./native"], scratch, 20)
        if status == 0:
            (entry / "output").write_bytes(output)

    key = _cache.key([native.archive().parent.name, *flags], files)
    output = sources.cached(f"{files[0].name}-{key}", build, "references") / "output"
    return output.read_bytes() if output.exists() else None


def check(job, profiles=PROFILES) -> dict[str, str]:
    """The outcome in each profile, of a test's name and a level."""
    files, flags = _recipe(*job)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        expected = _reference(files, flags, scratch)
        if expected is None:
            return dict.fromkeys(profiles, NO_REFERENCE)
        return {each: _check_profile(each, files, flags, scratch, expected) for each in profiles}


def _compile(profile, path, flags, output) -> bool:
    first = output.with_suffix(".gs2")
    if first.exists():
        try:
            rewrite_object(kept_source(first), output, profile)
        except Unsupported:
            pass  # gcc may do better when it is asked again
        else:
            return True
    return main_cxx([*choice(profile), *flags, "-c", str(path), "-o", str(output)]) == 0


def _check_profile(profile, files, flags, scratch, expected):
    objects = {path: scratch / f"{path.stem}.{profile}" for path in files}
    program = scratch / f"{profile}.elf"
    if not all(_compile(profile, path, flags, output) for path, output in objects.items()):
        return "did not compile"
    if main_cxx([*choice(profile), *map(str, objects.values()), "-o", str(program)]):
        return "did not link"
    report = verify(program.read_bytes())
    if not report.approved:
        return f"rejected: {report.findings[0].rule} at {report.findings[0].instruction}"
    signed = loader.sign(program, scratch / f"{profile}.signed")
    status, output, errors = _execute(loader.command(signed), scratch, 300)
    if status:
        return f"exit status {status}: {errors}"
    return PASSED if output == expected else "wrong output"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help="such as eh/forced1.C; default: every run test")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--all-levels", action="store_true")
    parser.add_argument("--only", nargs="+", choices=PROFILES, default=PROFILES)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    work = [
        (name, level)
        for place, name in enumerate(names(), options.seed)
        for level in (LEVELS if options.all_levels else [LEVELS[place % len(LEVELS)]])
        if name in options.names or not options.names
    ]
    if unknown := set(options.names) - {name for name, _ in work}:
        parser.error(f"no run test is named {' or '.join(sorted(unknown))}")
    loader.loader(), loader.trust()  # before the workers fork, so that they share these
    with tempfile.TemporaryDirectory() as name:  # or a broken twin would excuse every test
        Path(name, "main.c").write_text("int main() {}")
        sources.run([native.link(["main.c"], Path(name, "native"), name)])

    totals = {profile: Counter() for profile in options.only}
    failures, excused = [], []
    with Pool(options.jobs) as pool:
        results = pool.imap(functools.partial(check, profiles=options.only), work)
        for job, outcomes in tqdm(zip(work, results, strict=True), total=len(work), disable=None):
            excused += [" ".join(job)] if NO_REFERENCE in outcomes.values() else []
            for profile, outcome in outcomes.items():
                fine = outcome in (PASSED, NO_REFERENCE)
                totals[profile][outcome if fine else "failed"] += 1
                if not fine:
                    failures.append(f"{' '.join(job)} {profile}: {outcome}")
                    tqdm.write(failures[-1])
                    sys.stdout.flush()
    summary = {"runs": len(work), "totals": totals}
    print(json.dumps(summary))
    if options.json:
        details = {"failures": failures, NO_REFERENCE: excused}
        options.json.write_text(json.dumps(summary | details, indent=1) + "\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
