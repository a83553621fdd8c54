"""Mutation testing of the Python that a verdict depends on.

    python -m tests.assurance.mutation.run [--help]

Each mutant runs uncompiled, from a private copy of the source, in a fork of one warm process, until
a check fails. One that passes them all needs a reason in survivors.txt, or the exit status is 1.
"""

import argparse
import gc
import importlib
import json
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from tests.assurance.mutation import checks, survivors
from tests.assurance.mutation.mutants import Mutant, mutants_of
from tests.support.uncompiled import use_edited_source

ROOT = Path(__file__).parents[3]
KILLERS = ROOT / ".cache" / "mutation-killers.json"  # only a hint at which check to try first
SECONDS_PER_CHECK = 1  # of CPU time; past it, the mutant counts as killed by a hang
_FEW = 200  # checks spent on a mutant that already has a reason to survive, without --checks

# These decide what VEX is asked and how its answer is read, so the stored answers are not used.
_LIFTING = ("rangeanalysis/effects.py", "rangeanalysis/vex.py")
_BUILD_ONLY = ("precompute.py", "joining.py")


def trusted_files() -> list[str]:
    found = [*ROOT.glob("disasm/*.py"), *ROOT.glob("rangeanalysis/*.py")]
    names = [str(path.relative_to(ROOT)) for path in found if path.name not in _BUILD_ONLY]
    return [*sorted(names), *(f"verifier/{name}.py" for name in ("stages", "verdict", "pieces"))]


def every_mutant(root: Path = ROOT) -> list[Mutant]:
    return [m for name in trusted_files() for m in mutants_of(name, (root / name).read_text())]


def _copy_source(package: Path) -> None:
    """Leaves out the compiled modules, and the untrusted code that explains findings."""
    ignored = shutil.ignore_patterns("[!_]*.so", "*.c", "zydis", "__pycache__")
    for folder in ("disasm", "rangeanalysis", "verifier"):
        shutil.copytree(ROOT / folder, package / folder, ignore=ignored)
    (package / "__init__.py").touch()
    sys.path.insert(0, str(package.parent))
    sys.dont_write_bytecode = False  # or every fork would compile the verifier again
    sys.modules["occlum_verify.explain"] = None


def _forget_verifier() -> None:
    for name in list(sys.modules):
        native = name.endswith(("._zydis", ".explain"))
        if name.startswith("occlum_verify") and not native:
            del sys.modules[name]


def _install(mutant: Mutant) -> None:
    module = "occlum_verify." + mutant.path.removesuffix(".py").replace("/", ".")
    checks.unit_tests_of.cache_clear()
    use_edited_source(module, lambda _: mutant.source)
    importlib.import_module(module)
    if mutant.path in _LIFTING:
        importlib.import_module("occlum_verify.rangeanalysis.effects").FORMS.clear()


def killer(mutant: Mutant, all_checks: dict, order: list[str]) -> str | None:
    """The first check that fails, hangs or crashes; "import" if the mutant cannot even load."""
    with tempfile.TemporaryFile() as progress:
        if (child := os.fork()) == 0:
            try:
                resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
                signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_CHECK)
                _install(mutant)
                for number, name in enumerate(order):
                    os.pwrite(progress.fileno(), (number + 1).to_bytes(4), 0)
                    signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_CHECK)
                    all_checks[name]()
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(child, 0)[1] == 0:
            return None
        return ["import", *order][int.from_bytes(progress.read(4))]


def _family(check: str) -> str:
    return check.removesuffix(".twin").rpartition(".")[0]


def _campaign(
    mutants: list[Mutant], explained: dict[str, str], hints: dict[str, str], most: int | None
) -> set[str]:
    """Returns the keys of the survivors, and notes each other mutant's killer in `hints`."""
    all_checks = checks.collect()
    print(f"{len(all_checks)} checks", flush=True)
    families = defaultdict(list)
    for name in all_checks:
        families[_family(name)].append(name)
    intact = Path(sys.modules["occlum_verify.rangeanalysis.vex"].__file__).read_text()
    _forget_verifier()
    gc.freeze()  # or a collection in each fork would copy every page

    recent, alive = defaultdict(list), set()
    for mutant in mutants:
        killers = list(dict.fromkeys(reversed(recent[mutant.path])))
        akin = [name for each in killers[:10] for name in families[_family(each)]]
        order = dict.fromkeys([hints.get(mutant.key), *killers, *akin, *all_checks])
        order = [name for name in order if name in all_checks]
        limit = _FEW if most is None and mutant.key in explained else most
        if found := killer(mutant, all_checks, order[:limit]):
            hints[mutant.key] = found
            recent[mutant.path].append(found)
        else:
            hints.pop(mutant.key, None)
            alive.add(mutant.key)
            print("survived:", mutant.key, file=sys.stderr, flush=True)

    # A check that fails on any code would have killed every mutant.
    used = sorted({name for names in recent.values() for name in names} - {"import"})
    if failed := killer(Mutant("", _LIFTING[1], intact), all_checks, used):
        hints.clear()
        sys.exit(f"{failed} fails with no mutation")
    return alive


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sample", type=int, metavar="N", help="run only N mutants")
    parser.add_argument("--seed", type=int, default=0, help="which ones")
    parser.add_argument("--only", default="", metavar="TEXT", help="those with TEXT in their key")
    parser.add_argument("--new", action="store_true", help="those with no reason or past killer")
    parser.add_argument("--checks", type=int, metavar="N", help="at most N for each mutant")
    parser.add_argument("--tidy", action="store_true", help="bring survivors.txt up to date")
    options = parser.parse_args()
    hints = json.loads(KILLERS.read_text()) if KILLERS.exists() else {}
    text = survivors.FILE.read_text()
    written = survivors.entries(text)

    with tempfile.TemporaryDirectory() as directory:
        package = Path(directory, "occlum_verify")
        _copy_source(package)
        every = every_mutant(package)
        matched = survivors.match(written, [mutant.key for mutant in every])
        explained = {key: written[entry] for entry, key in matched.items()}
        settled = explained.keys() | hints.keys()
        chosen = [m for m in every if options.only in m.key]
        chosen = [m for m in chosen if not (options.new and m.key in settled)]
        if options.sample:  # by key, so that an edit elsewhere leaves the choice alone
            chosen.sort(key=lambda m: random.Random(f"{options.seed} {m.key}").random())
            del chosen[options.sample :]
        try:
            alive = _campaign(chosen, explained, hints, options.checks)
        finally:
            if not options.sample:
                KILLERS.parent.mkdir(exist_ok=True)
                KILLERS.write_text(json.dumps(hints))

    unexplained = sorted(alive - explained.keys())
    print(f"{len(chosen)} mutants of {len(every)}: {len(chosen) - len(alive)} killed", end=", ")
    print(f"{len(alive) - len(unexplained)} explained, {len(unexplained)} unexplained")
    kinds = Counter(explained[key].partition(":")[0] for key in alive if key in explained)
    for kind, count in kinds.most_common():
        print(f"{count:6} {kind}")
    for key in unexplained:
        print("needs a test or a reason:", key)
    killed = {mutant.key for mutant in chosen} - alive
    kept = {entry: key for entry, key in matched.items() if key not in killed}
    for entry in written:
        if entry not in kept:
            print("needs no reason, being killed or gone:", entry)
        elif kept[entry] != entry:
            print(f"check that the reason for {entry}\n  still holds for {kept[entry]}")
    if options.tidy:
        survivors.FILE.write_text(survivors.rewritten(text, kept))
    return 1 if unexplained else 0


if __name__ == "__main__":
    sys.exit(main())
