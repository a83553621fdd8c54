"""A short run of the mutation campaign, and of its parts."""

import subprocess
import sys

from tests.assurance.mutation import run
from tests.assurance.mutation.mutants import mutants_of

SOURCE = """
def fits(size: int | None, log):
    log.append(size)
    if size and size < LIMIT:
        return None
"""


def test_each_kind_of_check_is_weakened_and_annotations_are_left_alone():
    edits = [mutant.key.partition("«")[2].partition("»")[0] for mutant in mutants_of("a", SOURCE)]
    assert sorted(edits) == [
        "and → or",
        "log.append(size) → pass",
        "size < LIMIT → True",
        "size < LIMIT → size <= LIMIT",
        "size and size < LIMIT → False",
        "size → True",
    ]


def test_a_mutants_key_survives_a_shift_of_lines():
    before, after = mutants_of("a", SOURCE), mutants_of("a", "import os\n\n" + SOURCE)
    assert [mutant.key for mutant in before] == [mutant.key for mutant in after]


def campaign(*options):
    command = [sys.executable, "-m", "tests.assurance.mutation.run", *options]
    return subprocess.run(command, cwd=run.ROOT, capture_output=True, text=True)


def test_a_seeded_sample_of_mutants_is_killed_or_explained():
    result = campaign("--sample", "20", "--seed", "1")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "20 mutants of" in result.stdout
    assert ": 0 killed" not in result.stdout
