"""A short run of the mutation campaign, and of its parts."""

import subprocess
import sys

import pytest

from tests.assurance.mutation import run, survivors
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


ENTRY = "a fits: if size and «size < LIMIT → size <= LIMIT»:"


def followed(source, path="a"):
    return survivors.match([ENTRY], [mutant.key for mutant in mutants_of(path, source)]).get(ENTRY)


@pytest.mark.parametrize(
    ("path", "old", "new", "expected"),
    [
        ("a", "def", "import os\n\ndef", ENTRY),
        ("a", "LIMIT", "MAX_LIMIT", ENTRY.replace("LIMIT", "MAX_LIMIT")),
        ("a", "if size", "if log and size", ENTRY.replace("if size", "if log and size")),
        ("a", "fits", "is_small", ENTRY.replace("fits", "is_small")),
        ("b", "", "", "b" + ENTRY[1:]),
    ],
)
def test_a_reason_follows_its_mutant_through_an_edit(path, old, new, expected):
    assert followed(SOURCE.replace(old, new), path) == expected


@pytest.mark.parametrize("condition", ["size and size > LIMIT", "len(log) < 3"])
def test_a_reason_does_not_pass_to_another_check(condition):
    assert followed(SOURCE.replace("size and size < LIMIT", condition)) is None


def test_a_reason_covers_one_mutant_only():
    keys = [ENTRY.replace("LIMIT", name) for name in ("LIMITS", "LIMIT_2")]
    assert survivors.match([ENTRY], keys) == {ENTRY: keys[0]}
    assert survivors.match([ENTRY, keys[0]], keys[:1]) == {keys[0]: keys[0]}


def test_tidying_respells_entries_and_drops_idle_reasons():
    text = "# head\n\nOne.\n  a\n  b\n\nTwo.\n  c\n"
    assert survivors.entries(text) == {"a": "One.", "b": "One.", "c": "Two."}
    assert survivors.rewritten(text, {"b": "B"}) == "# head\n\nOne.\n  B\n"


def test_every_listed_survivor_is_a_mutant_of_todays_code():
    written = survivors.entries(survivors.FILE.read_text())
    matched = survivors.match(written, [mutant.key for mutant in run.every_mutant()])
    assert written.keys() - matched.keys() == set()


def campaign(*options):
    command = [sys.executable, "-m", "tests.assurance.mutation.run", *options]
    return subprocess.run(command, cwd=run.ROOT, capture_output=True, text=True)


@pytest.mark.slow
def test_a_seeded_sample_of_mutants_is_killed_or_explained():
    result = campaign("--sample", "20", "--seed", "1")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "20 mutants of" in result.stdout
    assert ": 0 killed" not in result.stdout
