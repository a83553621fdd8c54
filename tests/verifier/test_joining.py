"""The hot modules are compiled as one, which must mean what they mean apart."""

import importlib
import subprocess
import sys

import pytest

from occlum_verify.rangeanalysis import joining


def test_each_hot_module_is_the_compiled_joined_one():
    joined = importlib.import_module(joining.JOINED)
    assert joined.__file__.endswith(".so")
    for module in joining.HOT:
        assert importlib.import_module(joining.module_name(module)) is joined


@pytest.mark.parametrize("module", joining.HOT)
def test_any_hot_module_may_be_the_first_import(module):
    probe = f"from {joining.module_name(module)} import Analysis, Shape"
    subprocess.run([sys.executable, "-c", probe], check=True)


@pytest.mark.parametrize(
    "second",
    [
        "_GUARD = 4096",
        "_PAGE, _GUARD = 1, 2",
        "def _GUARD(): pass",
        "class _GUARD: pass",
        "from os.path import sep",
        "def min(a, b): pass",
        "import sep",
    ],
)
def test_two_globals_of_one_name_stop_the_build(second):
    first = {"disasm/program": "from os import sep\n_GUARD = 16\n"}
    with pytest.raises(ValueError, match="comes from both"):
        joining.joined_source({**first, "rangeanalysis/state": second + "\n"})
    joining.joined_source({**first, "rangeanalysis/state": "from os import sep\n_PAGE = 1\n"})


@pytest.mark.parametrize("text", ["from os import *", "import os as o", "def f():\n global x"])
def test_what_would_hide_a_global_stops_the_build(text):
    with pytest.raises(ValueError, match="disasm/program has a"):
        joining.joined_source({"disasm/program": text})


def test_only_imports_of_hot_modules_change():
    text = (
        "from occlum_verify.disasm KEYWORD guards, policy\n"
        "from occlum_verify.disasm.shapes KEYWORD Shape\n"
        "from occlum_verify.disasm.flat KEYWORD zeros\n"
    )
    source = joining.joined_source({"disasm/program": text.replace("KEYWORD", "import") + "x = 1"})
    assert source.splitlines()[1:] == [
        "from occlum_verify.disasm import policy",
        "from occlum_verify.disasm.flat import zeros",
        "x = 1",
    ]
    types = joining.joined_types({"disasm/program": text.replace("KEYWORD", "cimport")})
    assert types.splitlines()[0] == f"cimport {joining.JOINED} as guards"
