"""Paths and descriptors: against Linux on random calls, and against a host that moves things."""

import contextlib
import errno
import fcntl
import re
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support import loader

HERE = Path(__file__).parent
gs_only = pytest.mark.parametrize("profile", ["gs"])


@pytest.fixture(scope="session")
def refuse_openat2(tmp_path_factory):
    program = tmp_path_factory.mktemp("seccomp") / "refuse_openat2"
    subprocess.run(["gcc", HERE / "refuse_openat2.c", "-o", program], check=True)
    return lambda error: [program, str(error)]


@pytest.fixture(params=["one_step", "name_by_name"])
def route(request, refuse_openat2):
    """What to put before the loader's command so that it opens paths in this way."""
    return [] if request.param == "one_step" else refuse_openat2(errno.ENOSYS)


def output(words, **how):
    done = subprocess.run(words, capture_output=True, text=True, timeout=1200, **how)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


ARGUMENT_ERRORS = {"Bad file descriptor", "Invalid argument", "Filename too long"}


def is_another_fault(line, wanted):
    """Both fail, on a call with room for two faults, of which either may be found first."""
    (call, _, got), (same, _, expected) = line.rpartition(" = "), wanted.rpartition(" = ")
    two = ARGUMENT_ERRORS & {got, expected} or re.match(r'rename|link|open.*/"', call)
    return call == same and got[:1].isalpha() and expected[:1].isalpha() and bool(two)


def compare_with_linux(sandbox, linux, first, count, before=(), sanitized=False):
    arguments = ["random_calls", f"{first},{count}"]
    ours, theirs = sandbox.folder / "root", linux.folder / "root"
    for root in (ours, theirs):
        root.mkdir(exist_ok=True)
    shutil.copy(linux.bin / "cases", theirs / "program")
    expected = output(["bwrap", "--bind", theirs, "/", "/program", *arguments])
    options = ["--dir", f"{ours}:/", "--memory", "64M"]
    words = loader.command(
        sandbox.bin / "cases", *arguments, options=options, store=sandbox.store, sanitized=sanitized
    )
    compare_outputs(output([*before, *words]), expected, count)


def compare_outputs(ours, theirs, count):
    got, expected = ours.splitlines(), theirs.splitlines()
    start = 0
    for at, (line, wanted) in enumerate(zip(got, expected, strict=False)):
        start = at if wanted.startswith("seed") else start
        assert line == wanted or is_another_fault(line, wanted), "\n".join(expected[start:at])
    assert len(got) == len(expected) > 250 * count
    assert sum(map(str.__ne__, got, expected)) < len(got) / 100


def test_random_calls_give_what_linux_gives(sandbox, linux, route):
    compare_with_linux(sandbox, linux, 0, 100 if sandbox.profile == "gs" else 10, route)


@gs_only
def test_random_calls_under_sanitizers(sandbox, linux):
    compare_with_linux(sandbox, linux, 100, 40, sanitized=True)


@pytest.mark.slow
@gs_only
def test_many_random_calls_give_what_linux_gives(sandbox, linux, route):
    for first in range(1000, 6000, 500):
        compare_with_linux(sandbox, linux, first, 500, route)


PATH_CASES = re.findall(r"^CASE\((\w+)", (HERE / "cases/paths.c").read_text(), re.MULTILINE)
CONFINEMENT = ["dots_and_links_do_not_leave_a_grant", "races_do_not_leave_a_grant"]


@gs_only
@pytest.mark.parametrize("name", PATH_CASES + CONFINEMENT)
def test_case_name_by_name(sandbox, refuse_openat2, name):
    output([*refuse_openat2(errno.ENOSYS), *sandbox.command(name)])
    assert (sandbox.folder / "secret").read_text() == "secret"


@gs_only
def test_a_path_is_opened_in_one_step_unless_the_host_refuses(sandbox, refuse_openat2):
    (sandbox.folder / "work/a/b").mkdir(parents=True)
    (sandbox.folder / "work/a/b/file").write_text("found")
    cat = sandbox.command("cat", "/work/a/b/file")
    for refusal in (errno.ENOSYS, errno.EPERM):
        assert output([*refuse_openat2(refusal), *cat]) == "found"
    believed = subprocess.run([*refuse_openat2(errno.ENOENT), *cat], timeout=600)
    assert believed.returncode == errno.ENOENT


@contextlib.contextmanager
def waiting_in_b(sandbox, route, role):
    """Runs a role that holds /work/a/b, and goes on once it is sent a byte."""
    (sandbox.folder / "work/a/b").mkdir(parents=True)
    (sandbox.folder / "work/a/b/inside").write_text("inside")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*route, *sandbox.command(role)], bufsize=0, **pipes) as program:
        try:
            assert program.stdout.read(1) == b"!"
            yield program
            _, errors = program.communicate(b"!", timeout=600)
        finally:
            program.kill()
    assert program.returncode == 0, errors.decode()
    assert (sandbox.folder / "secret").read_text() == "secret"


@gs_only
@pytest.mark.parametrize(
    ("role", "moved", "to"),
    [
        ("moved_within", "work/a/b", "work/b"),
        ("moved_to_read_only", "work/a/b", "ro/b"),
        ("moved_out", "work/a/b", "b"),
        ("moved_out", "work/a", "a"),
        ("moved_out", "work/a", "work-beside"),
    ],
)
def test_a_directory_has_the_rights_of_where_it_is_now(sandbox, route, role, moved, to):
    with waiting_in_b(sandbox, route, role):
        (sandbox.folder / moved).rename(sandbox.folder / to)


@gs_only
@pytest.mark.parametrize("afterwards", ["link", "new_directory", "removal"])
def test_a_directory_that_left_its_grant_stays_lost(sandbox, route, afterwards):
    old, new = sandbox.folder / "work/a", sandbox.folder / "a"
    with waiting_in_b(sandbox, route, "moved_out"):
        old.rename(new)
        if afterwards == "link":
            old.symlink_to("../a")
        elif afterwards == "new_directory":
            shutil.copytree(new, old)
        else:
            shutil.rmtree(new)


@gs_only
def test_a_directory_that_keeps_moving_in_and_out_leads_nowhere(sandbox, route):
    inside, outside = sandbox.folder / "work/a/b", sandbox.folder / "b"
    done = threading.Event()

    def move():
        while not done.is_set():
            inside.rename(outside)
            outside.rename(inside)

    mover = threading.Thread(target=move)
    try:
        with waiting_in_b(sandbox, route, "moving"):
            mover.start()
    finally:
        done.set()
    mover.join()


@gs_only
def test_a_read_only_grant_inside_a_writable_one_cannot_be_uncovered(sandbox, route):
    fixed = sandbox.folder / "work/sub/fixed"
    fixed.mkdir(parents=True)
    (fixed / "text").write_text("fixed")
    options = [f"--dir={fixed}:/work/sub/fixed:ro"]
    output([*route, *sandbox.command("around_an_inner_grant", options=options)])
    assert (fixed / "text").read_text() == "fixed"


@gs_only
def test_the_hosts_umask_is_only_where_a_program_starts(sandbox):
    output(sandbox.command("only_the_programs_own_umask_applies"), umask=0o077)
    output(sandbox.command("create_open_to_all", "/work/private"), umask=0o077)
    assert (sandbox.folder / "work/private").stat().st_mode & 0o777 == 0o600


@gs_only
def test_a_file_cannot_be_given_a_new_directorys_mode(sandbox):
    (sandbox.folder / "work").chmod(0o2755)
    output(sandbox.command("race_with_mkdir"), umask=0o022)


@gs_only
def test_a_read_lock_does_not_wait_for_a_lease(sandbox):
    (sandbox.folder / "work/leased").touch()
    with open(sandbox.folder / "work/leased") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        output(sandbox.command("read_lock", "/work/leased"))
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)  # fails if the lease ran out


@gs_only
def test_a_timer_loses_no_output_to_a_file_of_the_host(sandbox):
    with open(sandbox.folder / "output", "w") as file:
        subprocess.run(sandbox.command("print_under_a_timer"), stdout=file, check=True, timeout=600)
    *lines, last = (sandbox.folder / "output").read_text().splitlines()
    assert (lines, last) == ([str(number) for number in range(len(lines))], "end")


def test_no_system_call_asks_what_kind_a_file_is():
    sources = sorted((loader.SOURCE / "runtime/syscalls").rglob("*.c"))
    question = re.compile(r"\bS_IS[A-Z]+\(|\bS_IFMT\b|->ops [!=]=|host_file")
    assert sources
    assert [path.name for path in sources if question.search(path.read_text())] == []
