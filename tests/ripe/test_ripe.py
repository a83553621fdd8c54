"""A sample of what `python -m tests.ripe` tries in full."""

import random
import re
import subprocess

import pytest

from tests.ripe import forms, tables, trials
from tests.support.loader import ROOT

POLICY_2 = "gs, policy 2"


@pytest.fixture(scope="module")
def victims(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ripe")
    return {column: trials.Victim(column, folder) for column in trials.COLUMNS}


def sample(*fields):
    """One possible form for each combination of these fields."""
    shuffled = random.Random(1).sample(forms.POSSIBLE, len(forms.POSSIBLE))
    return list({tuple(getattr(f, name) for name in fields): f for f in shuffled}.values())


@pytest.mark.parametrize("column", trials.COLUMNS)
def test_the_forms_end_as_documented(victims, column):
    finer = () if column == "mpx" else ("technique", "target_place")  # the emulator is slow
    chosen = sample("target", "payload", *finer)
    found = {form: victims[column].succeeds(form) for form in chosen}
    assert found == {form: trials.expected(column, form) for form in chosen}


@pytest.mark.parametrize("column", trials.COLUMNS)
def test_an_overflow_that_changes_no_code_pointer_is_not_stopped(victims, column):
    chosen = sample("target") + ([] if column == "mpx" else sample("function", "place"))
    assert {victims[column].run(form, "harmless") for form in chosen} == {"ignored"}


def test_under_policy_2_no_form_injects_code_or_changes_a_return_address(victims):
    chosen = sample("target", "technique", "payload", "function")
    chosen = [f for f in chosen if f.payload == "injected" or f.target.endswith("return")]
    assert len(chosen) == 280
    assert [form for form in chosen if victims[POLICY_2].succeeds(form)] == []


def test_under_policy_2_longjmp_reaches_a_return_site_only_by_its_control_pointer(victims):
    form = forms.Form("bss", "longjmp", "bss", "direct", "strcpy", "return-site")
    ends = [victims[POLICY_2].run(form, aim) for aim in ("plain", "control")]
    assert ends == ["stopped", "succeeded"]


@pytest.mark.parametrize("column", trials.COLUMNS)
def test_the_middle_is_an_instruction_on_the_way_to_the_marker(victims, column):
    """Otherwise that payload would fail for no merit of the sandbox."""
    command = ["objdump", "--disassemble=landing", "--no-show-raw-insn", victims[column].path]
    listing = subprocess.check_output(command, text=True)
    rows = re.findall(r"^ *(\w+):\t(\w+)", listing, re.MULTILINE)
    after_call = [name for _, name in rows].index("call") + 1
    assert (f"{int(rows[after_call][0], 16) + 48:x}", "nop") in rows


@pytest.mark.slow
def test_shuffling_stops_only_the_calls_of_functions_that_lose_their_labels(tmp_path):
    """Each other form uses only what stays in place, or what a shuffle moves for it."""
    victim = trials.Victim(POLICY_2, tmp_path, ["--shuffle", "-DSHUFFLED"])
    found = [form for form in forms.POSSIBLE if victim.succeeds(form)]
    usual = [form for form in forms.POSSIBLE if trials.expected(POLICY_2, form)]
    assert found == [form for form in usual if form.payload != "untaken"] and len(found) == 1000


def test_the_page_has_the_tables_that_the_whole_run_is_held_to():
    page = (ROOT / "docs/attacks.md").read_text()
    assert [table for table in tables.both(trials.expected) if table not in page] == []
