"""What the project installs is pinned, and what it tells people to install exists."""

import re
import tomllib
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.project.sources import ROOT, tracked


def listed(file):
    lines = (line.partition("#")[0].strip() for line in (ROOT / file).read_text().splitlines())
    return [Requirement(line) for line in lines if line]


def test_constraints_pin_all_that_the_tests_install_at_versions_that_it_accepts():
    pins = {
        canonicalize_name(pin.name): str(pin.specifier).removeprefix("==")
        for pin in listed("constraints.txt")
    }
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lists = [project["dependencies"], *project["optional-dependencies"].values()]
    wanted = [Requirement(line) for lines in lists for line in lines]
    pending = [(each, "") for each in wanted + listed("tests/requirements.txt")]
    seen, wrong = set(), set()
    while pending:
        need, extra = pending.pop()
        name = canonicalize_name(need.name)
        if name == "setuptools" or (need.marker and not need.marker.evaluate({"extra": extra})):
            continue
        if name not in pins or not need.specifier.contains(pins[name]):
            wrong.add(str(need))
        for part in {(name, each) for each in ("", *need.extras)} - seen:
            seen.add(part)
            pending += [(Requirement(line), part[1]) for line in metadata.requires(name) or ()]
    assert wrong == set() and ("markupsafe", "") in seen


def test_nothing_says_to_install_this_package_by_name():
    """It is not published, so anyone could publish under its name."""
    by_name = re.compile(rb"""\bpipx?3?["']? install (-\S+ )*["']?occlum[-_]verify\b""")
    assert by_name.search(b"pip install -U 'occlum" + b"-verify[angr]'")
    assert not by_name.search(b"pip install './vendor/occlum-verify[cc]'")
    files = [file for file in tracked() if (ROOT / file).is_file()]
    assert [file for file in files if by_name.search((ROOT / file).read_bytes())] == []


def test_the_oldest_cargo_is_the_same_wherever_it_is_named():
    crates = [ROOT / "disasm/zydis/Cargo.toml", ROOT / "explain/gimli/Cargo.toml"]
    [oldest] = {tomllib.loads(each.read_text())["package"]["rust-version"] for each in crates}
    for file in ("README.md", "Makefile"):
        assert set(re.findall(r"cargo\s+(1\.\d+)", (ROOT / file).read_text())) == {oldest}
