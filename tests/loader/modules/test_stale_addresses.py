"""Duty 17, against approved but hostile programs: no address outlives the code that it was in."""

import signal

import pytest

from tests.loader.modules import campaign, variants
from tests.loader.modules.modules import ESCAPED, SHUFFLED

UNLOADED = "a thread was to resume in a module that has been unloaded"
NO_RETURN = "there is no return address on its control stack"
TRAP = "a trap, such as that of a jump or return to what is not a label"

# The roles of stale_cases.c, and how each must end. Linux has no such rule, so none runs there.
BOTH = {
    "running": UNLOADED,
    "running_in_a_vfork_child": UNLOADED,
    "unloading_itself": UNLOADED,
    "blocked": UNLOADED,
    "interrupted": UNLOADED,
    "interrupted_at_the_gate": UNLOADED,
    "edited_at_the_gate": UNLOADED,
    "handler": "its signal handler is not a label",
}
ENDS = {
    "gs1": BOTH | {"returning": TRAP, "kept_by_vfork": TRAP},
    "gs2": BOTH
    | dict.fromkeys(["returning", "kept_by_vfork", "dead_word"], NO_RETURN)
    | {"interrupted_before_a_fork": UNLOADED},
}
ROLES = [(profile, role) for profile, ends in ENDS.items() for role in ends]
ROLES += [pytest.param(SHUFFLED, role, marks=pytest.mark.slow) for role in ENDS["gs2"]]


def check_end(result, reason):
    assert result.stderr.decode().endswith(f": {reason}\n"), result.stderr
    assert result.returncode == 128 + (signal.SIGILL if reason == TRAP else signal.SIGSEGV)


@pytest.mark.parametrize("sanitized", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("profile", "role"), ROLES)
def test_an_address_in_a_replaced_module_ends_the_process(folder, profile, role, sanitized):
    twin = folder.run(role, sanitized=sanitized)
    assert (twin.returncode, twin.stderr) == (0, b"")
    result = folder.run(role, "sled", sanitized=sanitized)
    check_end(result, ENDS[profile[:3]][role])
    assert result.stdout == twin.stdout


@pytest.mark.parametrize("successor", ["good", "labelled"])
def test_neither_the_same_file_nor_a_label_revives_an_interrupted_context(folder, successor):
    check_end(folder.run("interrupted", successor), UNLOADED)


def test_a_handler_may_send_such_a_context_to_a_label(folder):
    assert folder.run("edited_to_a_label", "sled").returncode == 0


def test_a_return_of_the_gate_in_one_module_lets_no_edit_resume_in_the_next(folder):
    """The role `edited_at_the_gate` is the twin."""
    result = folder.run("where_the_gate_once_returned", "looping")
    check_end(result, "a signal handler edited its context to resume at what is not a label")


def in_a_guard(folder, program, *successor):
    with folder.start("in_a_guard", *successor, program=program) as process:
        assert process.stdout.read(1) == b"!"
        _, errors = process.communicate(b"!", timeout=600)
    return process.returncode, errors.decode()


@pytest.mark.parametrize("profile", ["gs2"])
def test_a_load_waits_for_a_guard_that_has_passed_on_data(folder, tmp_path):
    program = variants.build(tmp_path, slow_commit=True)
    assert in_a_guard(folder, program) == (0, "")
    status, errors = in_a_guard(folder, program, "sled")
    assert "a label forged outside the code: a cfi_guard stopped" in errors
    assert status == 128 + signal.SIGSEGV


def test_a_short_race(folder):
    problem, summary = campaign.race(folder, 200)
    assert problem is None, summary


# ---- With a fault planted in the loader, the same programs do escape


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["gs2"])
def test_without_the_stop_a_guard_escapes(folder, tmp_path):
    program = variants.build(tmp_path, "stop", slow_commit=True)
    assert in_a_guard(folder, program, "sled")[0] == ESCAPED


@pytest.mark.slow
@pytest.mark.parametrize(
    ("profile", "planted", "roles"),
    [
        ("gs2", "scrub", "returning dead_word"),
        ("gs2", "serial", "interrupted edited_at_the_gate kept_by_vfork interrupted_before_a_fork"),
        ("gs1", "serial", "blocked interrupted interrupted_at_the_gate edited_at_the_gate"),
    ],
)
def test_without_one_step_stale_addresses_escape(folder, tmp_path, planted, roles):
    program = variants.build(tmp_path, planted)
    for role in roles.split():
        assert folder.run(role, "sled", program=program).returncode == ESCAPED, role


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["gs2"])
@pytest.mark.parametrize("planted", variants.RACED)
def test_the_race_finds_a_planted_fault(folder, tmp_path, planted):
    problem, summary = campaign.race(folder, 200_000, program=variants.build(tmp_path, planted))
    assert problem, summary


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["gs2"])
def test_a_spare_window_that_kept_a_module_is_noticed(folder, tmp_path):
    program = variants.build(tmp_path, "spare")
    result = folder.run("no_fork_finds_the_code_of_an_earlier_one", program=program)
    assert b"!readable(start)" in result.stderr
