"""Whichever of the host's limits stops something, the loader names it."""

import errno
import os
import subprocess

import pytest

pytestmark = pytest.mark.parametrize("profile", ["gs"])


def run(sandbox, prefix, *args, stderr=subprocess.PIPE, **how):
    words = [*prefix, *sandbox.command(*args, **how)]
    return subprocess.run(words, stdout=subprocess.PIPE, stderr=stderr, text=True, timeout=600)


def with_mappings(sandbox, count):
    """Shows the loader a smaller vm.max_map_count than the machine has."""
    (setting := sandbox.folder / "max_map_count").write_text(f"{count}\n")
    return ["bwrap", "--dev-bind", "/", "/", "--ro-bind", setting, "/proc/sys/vm/max_map_count"]


@pytest.mark.parametrize(
    ("limit", "values", "setting"),
    [
        ("as", [n << 20 for n in (16, 512, 1030, 1100, 4096, 5125, 9220, 9300, 12288)], "-v"),
        ("data", [n << 20 for n in (2, 4, 8, 10, 12, 16, 64)], "-d"),
        ("nofile", range(4, 20), "ulimit -n"),
    ],
)
def test_the_program_runs_or_the_loader_says_why_not(sandbox, limit, values, setting):
    results = [run(sandbox, ["prlimit", f"--{limit}={value}"], "print", "ran") for value in values]
    for result in results:
        if result.returncode:
            assert (result.returncode, result.stdout) == (125, ""), result
            assert result.stderr.startswith("occlum-load: ")
            assert setting in result.stderr
    assert results[0].returncode == 125
    assert results[-1].stdout == "ran"


def test_a_mapping_that_slides_over_itself_grows_by_zeros_under_any_limit_on_data(sandbox):
    limits = [["prlimit", f"--data={size << 20}"] for size in range(24, 42, 2)]
    results = [run(sandbox, limit, "slide_down", options=["--memory=17M"]) for limit in limits]
    assert {result.returncode for result in results} <= {0, 1}
    assert results[-1].returncode == 0


def test_a_limit_on_file_size_stops_only_a_write_beyond_it(sandbox):
    small = ["prlimit", "--fsize=4096"]
    assert run(sandbox, small, "exit_statuses_reach_the_parent").returncode == 0
    assert run(sandbox, [], "write_a_mebibyte").returncode == 0
    result = run(sandbox, small, "write_a_mebibyte")
    assert result.returncode == errno.EFBIG
    assert "ulimit -f" in result.stderr


def test_a_message_that_does_not_fit_leaves_the_exit_status_alone(sandbox):
    with open(sandbox.folder / "log", "w") as log:
        none = ["prlimit", "--fsize=0"]
        assert run(sandbox, none, "trap", stderr=log).returncode == 132
        assert run(sandbox, none, program="untrusted", stderr=log).returncode == 126
        assert run(sandbox, none, options=["--nonsense"], stderr=log).returncode == 125


@pytest.mark.parametrize("setting", ["vm.max_map_count", "ulimit -v"])
def test_spawning_that_stops_short_of_max_processes_says_why(sandbox, setting):
    prefix = ["prlimit", f"--as={64 << 30}"] if "-v" in setting else with_mappings(sandbox, 500)
    result = run(sandbox, prefix, "spawn_to_the_limit", options=["--max-processes", "100"])
    count, error = map(int, result.stdout.split())
    assert 5 < count < 40
    assert error in (errno.ENOMEM, errno.EAGAIN)
    assert result.stderr.count(setting) == 1


def test_a_limit_that_an_option_set_needs_no_message(sandbox):
    result = run(sandbox, [], "spawn_to_the_limit", options=["--max-processes", "10"])
    assert (result.stdout, result.stderr) == (f"9 {errno.EAGAIN}", "")


def test_the_machines_memory_is_named_when_it_is_the_limit(sandbox):
    """The children map memory but never touch it."""
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    options = ["--memory", "3G", "--total-memory", str(2 * size)]
    result = run(sandbox, [], "above_hogs", "memory", options=options)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("the machine's memory") == 1


@pytest.mark.parametrize(("resource", "setting"), [("mappings", "max_map"), ("files", "ulimit -n")])
def test_greedy_children_leave_their_parent_a_share_of_the_host(sandbox, resource, setting):
    prefix = ["prlimit", "--nofile=400"] if resource == "files" else with_mappings(sandbox, 3000)
    result = run(sandbox, prefix, "above_hogs", resource)
    assert result.returncode == 0, result.stderr
    assert setting in result.stderr


@pytest.mark.parametrize("role", ["accept_with_few_host_files", "spawn_with_no_host_files"])
def test_running_out_of_host_files_loses_no_data(sandbox, role):
    result = run(sandbox, ["prlimit", "--nofile=256"], role)
    assert result.returncode == 0, result.stderr


def test_reservations_side_by_side_count_as_one_mapping(sandbox):
    result = run(sandbox, with_mappings(sandbox, 500), "reserve_side_by_side")
    assert result.returncode == 0, result.stderr
