"""The source keeps its shape, and every way of shipping it takes all of it.

test_packaging.py builds and installs the real archives, which takes minutes.
"""

import ast
import tomllib
from collections import Counter
from pathlib import Path

import pathspec

from tests.project.sources import PACKAGES, ROOT, installed_files, tracked

NATIVE_DECODER = "_zydis"  # the underscore marks a native module, whose types every stage uses


def test_no_folder_of_source_has_over_twenty_files():
    sizes = Counter(str(file.parent) for file in tracked(*PACKAGES, "enclave-loader"))
    assert {folder: size for folder, size in sizes.items() if size > 20} == {}


def private_imports(source, package):
    """The private modules and names that a file of `package` takes from another package."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                root, *parts = (prefix + alias.name).split(".")
                if root == "occlum_verify" and parts[:1] != [package]:
                    if any(part.startswith("_") for part in set(parts) - {NATIVE_DECODER}):
                        yield prefix + alias.name


def test_no_package_imports_what_another_keeps_private():
    sample = (
        "def f(): from occlum_verify.explain import _flow, rules\nimport occlum_verify.cli._run"
    )
    assert list(private_imports(sample, "cli")) == ["occlum_verify.explain._flow"]
    assert list(private_imports(sample, "explain")) == ["occlum_verify.cli._run"]
    assert [
        (str(file), name)
        for file in tracked(*PACKAGES)
        if file.suffix == ".py"
        for name in private_imports((ROOT / file).read_text(), file.parts[0])
    ] == []


def package_data():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    return {
        file.relative_to(ROOT)
        for package, patterns in settings["tool"]["setuptools"]["package-data"].items()
        for pattern in patterns
        for file in Path(ROOT, *package.split(".")[1:]).glob(pattern)
    }


def test_the_wheel_is_told_of_every_package_and_data_file():
    [folders] = (
        ast.literal_eval(node.value)
        for node in ast.parse((ROOT / "setup.py").read_text()).body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "FOLDERS"
    )
    assert sorted(folders) == PACKAGES
    assert {file for file in installed_files() if file.suffix != ".py"} - package_data() == set()


def test_the_sdist_is_told_of_every_file_that_only_the_build_reads():
    lines = [line.split() for line in (ROOT / "MANIFEST.in").read_text().splitlines()]
    patterns = [pattern for line in lines if line[:1] == ["include"] for pattern in line[1:]]
    included = {file.relative_to(ROOT) for pattern in patterns for file in ROOT.glob(pattern)}
    assert set(tracked(*PACKAGES)) - installed_files() - included == set()


def test_the_image_is_built_from_all_the_source_and_no_key():
    """Docker anchors each pattern at the top, and the last one that matches decides."""
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    patterns = [
        (line.startswith("!"), pathspec.GitIgnoreSpec.from_lines([f"/{line.removeprefix('!')}"]))
        for line in lines
        if line and not line.startswith("#")
    ]

    def enters(file):
        matches = [kept for kept, spec in patterns if spec.match_file(file)]
        return not matches or matches[-1]

    needed = tracked(*PACKAGES, "enclave-loader", "setup.py", "pyproject.toml", "MANIFEST.in")
    assert [file for file in [*needed, "LICENSE"] if not enters(file)] == []
    assert [file for file in ("release.key", "api/release.key", ".env") if enters(file)] == []
