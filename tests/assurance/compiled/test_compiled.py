"""The compiled modules give the answers of their source, which is what proofs and mutants run."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from occlum_verify.rangeanalysis import intervals
from tests.assurance.compiled import answers
from tests.corpus import cases
from tests.support import programs
from tests.support.toolchain import compile_files

ROOT = Path(__file__).resolve().parents[3]
UNCOMPILED = """
import pickle, sys
from tests.support import uncompiled
uncompiled.use_source()
question, arguments, edit = pickle.load(sys.stdin.buffer)
if edit:
    uncompiled.use_edited_source(edit[0], lambda text: text.replace(*edit[1:]))
from tests.assurance.compiled import answers
assert answers.intervals.__file__.endswith(".py")
pickle.dump(list(getattr(answers, question)(*arguments)), sys.stdout.buffer)
"""


def first_difference(question, *arguments, edit=None):
    assert intervals.__file__.endswith(".so")
    command, sent = [sys.executable, "-c", UNCOMPILED], pickle.dumps((question, arguments, edit))
    source = pickle.loads(subprocess.check_output(command, input=sent, cwd=ROOT))
    assert len(source) > 100
    pairs = zip(getattr(answers, question)(*arguments), source, strict=True)
    return next((pair for pair in pairs if pair[0] != pair[1]), None)


def test_interval_operations():
    assert first_difference("on_intervals", 1, 5000) is None


@pytest.mark.parametrize("count", [600, pytest.param(20_000, marks=pytest.mark.slow)])
def test_generated_programs(count):
    assert first_difference("on_generated", 1, count) is None


@pytest.mark.parametrize("stride", [8, pytest.param(1, marks=pytest.mark.slow)])
def test_the_corpus(stride):
    files = [each.file for family in cases.families()[::stride] for each in cases.programs(family)]
    assert first_difference("on_files", files) is None


@pytest.mark.parametrize("profile", ["gs2", "gs1", "mpx"])
def test_a_compiled_program(profile, tmp_path):
    program = compile_files([ROOT / "samples/hello.c"], tmp_path / "hello", profile)
    assert first_difference("on_files", [program.read_bytes()]) is None


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["gs2", "gs1", "mpx"])
def test_a_real_program(profile):
    assert first_difference("on_files", [programs.program("lua", profile).read_bytes()]) is None


def test_a_difference_that_changes_no_verdict_is_noticed():
    edit = "occlum_verify.rangeanalysis.fixpoint", "self.steps = 0", "self.steps = 1"
    assert first_difference("on_generated", 1, 20, edit=edit) is not None
