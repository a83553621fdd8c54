"""The files that git knows, and those of them that an installation needs."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_BUILD_ONLY = ("*.pxd", "*.rs", "Cargo.toml", "rangeanalysis/*.c")


def tracked(*paths):
    command = ["git", "ls-files", "-z", "--", *paths]
    listed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    return [Path(name) for name in listed.split("\0") if name and (ROOT / name).exists()]


PACKAGES = sorted(
    {file.parts[0] for file in tracked(":(glob)*/__init__.py")} - {"tests", "benchmarks"}
)


def installed_files():
    return {file for file in tracked(*PACKAGES) if not any(map(file.match, _BUILD_ONLY))}
