"""Limits, many processes, leaks, and the trust store changing under a running loader."""

import errno
import os
import time
from pathlib import Path

import pytest

from occlum_verify import signing
from tests.support import loader


@pytest.mark.parametrize(
    ("resource", "options", "counts", "error"),
    [
        ("processes", ["--max-processes", "16"], [13], errno.EAGAIN),
        ("threads", ["--max-threads", "10"], [9], errno.EAGAIN),
        ("threads", ["--max-processes", "16"], [13], errno.EAGAIN),
        ("descriptors", ["--max-descriptors", "23"], [20], errno.EMFILE),
        ("memory", ["--memory", "32M"], range(24, 32), errno.ENOMEM),
        ("memory", ["--memory=1G", "--total-memory=256M"], range(200, 224), errno.ENOMEM),
    ],
)
def test_a_process_at_its_limit_does_not_starve_its_parent(
    sandbox, resource, options, counts, error
):
    result = sandbox.run("beside_a_hog", resource, options=options)
    assert result.returncode == 0, result.stderr
    count, reported = map(int, result.stdout.split())
    assert count in counts
    assert reported == error


@pytest.mark.parametrize("profile", ["gs"])
@pytest.mark.parametrize(
    ("resource", "options"),
    [
        ("processes", ["--max-processes", "64"]),
        ("threads", ["--max-processes", "64"]),
        ("memory", ["--total-memory", "256M"]),
    ],
)
def test_several_greedy_children_do_not_starve_their_parent(sandbox, resource, options):
    result = sandbox.run("above_hogs", resource, options=options)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("profile", ["gs"])
@pytest.mark.parametrize("way", ["keep", "unmap", "protect", "shrink", "move", "replace"])
def test_the_stack_cannot_be_traded_for_memory(sandbox, way):
    options = ["--total-memory", "32M", "--stack", "256M"]
    result = sandbox.run("map_after_giving_up_stack", way, options=options)
    assert (result.returncode, result.stdout) == (0, b"31"), result.stderr


@pytest.mark.parametrize("option", ["--memory", "--total-memory"])
def test_sysinfo_reports_the_limit_and_what_is_left_of_it(sandbox, option):
    result = sandbox.run("print_memory", options=[option, "32M"])
    assert result.stdout.split() == [b"32", b"31", b"32", b"23"]


@pytest.mark.parametrize("profile", ["gs"])
@pytest.mark.parametrize("way", ["mappings", "touched"])
def test_a_process_cannot_use_up_the_hosts_mappings(sandbox, way):
    result = sandbox.run("beside_a_hog", way)
    assert result.returncode == 0, result.stderr
    count, reported = map(int, result.stdout.split())
    share = int(Path("/proc/sys/vm/max_map_count").read_text()) * 7 * 7 // (8 * 8)
    assert 30_000 < count <= share and reported == errno.ENOMEM


def test_a_full_log_does_not_keep_a_process_from_ending(sandbox):
    with sandbox.start("fault_with_a_full_log") as process:
        assert process.wait(600) == 132


def test_flags_set_the_memory_and_stack_sizes(sandbox):
    def status(role, size, *options):
        return sandbox.run(role, size << 20, options=options).returncode

    assert status("allocate", 100, "--memory", "128M") == 0
    assert status("allocate", 100, "--memory", "64M") == 1
    assert status("use_stack", 10, "--stack", "12M") == 0
    assert status("use_stack", 1, "--stack", "512K") == 139


@pytest.mark.parametrize(("profile", "count"), [("gs", 1000), ("mpx", 30)])
def test_many_processes_live_at_once(sandbox, count):
    result = sandbox.run("crowd", count)
    assert result.returncode == 0, result.stderr


def spawn(process, count):
    process.stdin.write(b"%d\n" % count)
    return int(process.stdout.readline())


def usage(pid):
    """Descriptors, GiB of address space, and KiB of anonymous memory."""
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    size, memory = (int(status[name].split()[0]) for name in ("VmSize", "RssAnon"))
    return len(os.listdir(f"/proc/{pid}/fd")), size >> 20, memory


@pytest.mark.parametrize("profile", ["gs"])
def test_10000_spawns_leak_nothing(sandbox):
    with sandbox.start("spawn_on_request", "/bin/cases") as process:
        assert spawn(process, 500) == 500
        descriptors, size, memory = usage(process.pid)
        assert spawn(process, 10_000) == 10_000
        # A child's window goes shortly after its parent hears. Four wiped ones are kept.
        deadline = time.monotonic() + 120
        while usage(process.pid)[1] > size + 18 and time.monotonic() < deadline:
            time.sleep(0.05)
        after = usage(process.pid)
        assert after[0] == descriptors
        assert after[1] <= size + 18
        assert after[2] < memory + 2048


@pytest.mark.parametrize("profile", ["gs"])
def test_spawns_leak_no_allocation(sandbox):
    result = sandbox.run("spawn_on_request", "/bin/cases", input=b"300", sanitized=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"300\n", b"")


def test_a_revocation_beats_the_cache(sandbox):
    trusted = sandbox.store.read_text()
    stranger = (sandbox.bin / "stranger.id").read_bytes().hex()
    sandbox.store = sandbox.folder / "store"
    sandbox.store.write_text(trusted)
    with sandbox.start("spawn_on_request", "/bin/stranger") as process:
        assert spawn(process, 2) == 2
        for text in (f"{trusted}revoked-key {stranger}\n", f"{trusted}min-revision 999\n", "junk"):
            sandbox.store.write_text(text)
            assert spawn(process, 1) == 0
            sandbox.store.write_text(trusted)
            assert spawn(process, 1) == 1
        assert process.communicate()[1].count(b"cannot spawn /bin/stranger") == 3


def test_a_key_added_while_programs_run_is_not_trusted(sandbox):
    """One of them may have added it."""
    key, trusted = signing.generate_signer(), sandbox.store.read_text()
    loader.sign(sandbox.bin / "unsigned", sandbox.folder / "work/new", key=key)
    sandbox.store = sandbox.folder / "store"
    sandbox.store.write_text(trusted)
    with sandbox.start("spawn_on_request", "/work/new") as process:
        assert spawn(process, 0) == 0
        sandbox.store.write_text(f"{trusted}key {key.public_key.hex()}\n")
        assert spawn(process, 1) == 0
    assert sandbox.run("spawn_on_request", "/work/new", input=b"1").stdout == b"1\n"
