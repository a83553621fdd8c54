"""fork and exec at the limits, across profiles, and on hosts that offer less."""

import errno
import subprocess
import time
from pathlib import Path

import pytest

from tests.loader.test_limits import spawn, usage

forking = pytest.mark.parametrize("profile", ["gs2"])
COPYING = [
    "private_memory_is_copied_and_stays_private",
    "protections_and_holes_are_copied",
    "mapped_files_are_inherited_after_their_descriptors_close",
]


@forking
@pytest.mark.parametrize(
    ("option", "error"),
    [("--max-processes=64", errno.EAGAIN), ("--total-memory=64M", errno.ENOMEM)],
)
def test_a_fork_bomb_stops_at_its_limit_and_leaves_its_parent_room(sandbox, option, error):
    result = sandbox.run("above_a_bomb", options=[option])
    assert (result.returncode, result.stderr) == (0, b"")
    count, reported = map(int, result.stdout.split())
    assert 10 < count < 64
    assert reported == error


@forking
@pytest.mark.parametrize("sanitized", [False, True])
def test_a_fork_that_fails_leaves_nothing_behind(sandbox, sanitized):
    options = ["--total-memory=64M", "--max-processes=8"]
    result = sandbox.run("fail_to_fork", options=options, sanitized=sanitized)
    assert (result.returncode, result.stderr) == (0, b"")


@forking
def test_10000_forks_leak_nothing(sandbox):
    def mappings():
        return Path(f"/proc/{process.pid}/maps").read_text().count("\n")

    def settled():
        """Six warm windows are kept and four wiped ones, and the threads of a few children."""
        now = usage(process.pid)
        return now[0] == descriptors and now[1] <= size + 82 and mappings() < count + 300

    with sandbox.start("fork_on_request", options=["--total-memory=32M"]) as process:
        assert spawn(process, 500) == 500
        descriptors, size, memory = usage(process.pid)
        count = mappings()
        assert spawn(process, 10_000) == 10_000
        deadline = time.monotonic() + 120
        while not settled() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert settled()
        assert usage(process.pid)[2] < memory + (32 << 10)  # a page a fork would be more


@forking
def test_forks_leak_no_allocation(sandbox):
    result = sandbox.run("fork_on_request", input=b"300", sanitized=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"300\n", b"")


@forking
def test_a_child_takes_memory_for_what_was_written_and_not_for_what_is_mapped(sandbox):
    with sandbox.start("fork_with_a_sparse_heap") as process:
        assert process.stdout.read(1) == b"!"
        assert usage(process.pid)[2] < 64 << 10
        process.communicate()


@pytest.mark.parametrize(
    ("profile", "role"),
    [
        ("gs2", "shared_zeros_stay_charged"),
        ("gs2", "segments_stay_charged"),
        ("gs1", "segments_stay_charged"),
    ],
)
def test_shared_memory_is_charged_once_and_while_it_exists(sandbox, role):
    result = sandbox.run(role, options=["--total-memory=64M"])
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize(("profile", "advice"), [("gs1", "--policy=2"), ("mpx", "--profile=gs")])
def test_where_there_is_no_fork_the_loader_says_once_what_to_rebuild_with(sandbox, advice):
    result = sandbox.run("has_no_fork")
    assert result.returncode == 0, result.stderr
    (line,) = result.stderr.decode().splitlines()
    assert "fork needs policy 2" in line
    assert line.endswith(f"occlum-cc {advice}")


@pytest.mark.parametrize("profile", ["mpx"])
def test_each_kind_of_program_execs_each_other(sandbox, programs):
    chain = ["gs1", "gs2", "gs2", "mpx", "gs2", "gs1", "mpx"]
    options = [f"--dir={programs(kind)[0]}:/{kind}:ro" for kind in set(chain)]
    paths = "".join(f"/{kind}/cases," for kind in chain)
    result = sandbox.run("exec_a_chain", paths, options=options)
    assert (result.returncode, result.stdout) == (0, b"11221211"), result.stderr


@pytest.fixture(scope="module")
def older_linux(tmp_path_factory):
    library = tmp_path_factory.mktemp("older") / "older_linux.so"
    source = Path(__file__).with_name("older_linux.c")
    subprocess.run(
        ["gcc", "-Wall", "-Werror", "-shared", "-fPIC", source, "-o", library], check=True
    )
    return library


@forking
@pytest.mark.parametrize(
    ("lack", "case"),
    [("PAGEMAP_SCAN", case) for case in [*COPYING, "each_child_follows_a_model"]]
    + [("PAGEMAP", case) for case in COPYING[:2]],
)
def test_fork_works_on_a_host_that_tells_less_of_its_pages(sandbox, older_linux, lack, case):
    words = sandbox.command(case, options=["--stack=256K"])
    environment = {"LD_PRELOAD": str(older_linux), "LACK": lack}
    result = subprocess.run(words, env=environment, capture_output=True, timeout=600)
    assert (result.returncode, result.stderr) == (0, b"refused\n")


@forking
@pytest.mark.parametrize("limit", ["--fsize=65536", f"--as={40 << 30}"])
@pytest.mark.parametrize("case", COPYING)
def test_fork_works_under_the_hosts_limits(sandbox, limit, case):
    result = subprocess.run(["prlimit", limit, *sandbox.command(case)], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


@forking
def test_a_fork_does_not_count_locked_shared_memory_twice(sandbox):
    """In a user namespace, where the host's limit binds root too."""
    words = ["bwrap", "--unshare-user", "--dev-bind", "/", "/", "prlimit", f"--memlock={1 << 20}"]
    words += sandbox.command("fork_with_shared_memory_locked")
    result = subprocess.run(words, capture_output=True, timeout=600)
    assert (result.returncode, result.stderr) == (0, b"")
